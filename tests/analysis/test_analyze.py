"""`analyze` and `overlap` on real models, against the definitions worked out apart from them."""

import json
import math
from copy import deepcopy

import numpy as np
import pytest
import torch
from scipy.linalg import svdvals
from scipy.stats import entropy
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.metrics.pairwise import paired_cosine_distances
from torch import nn

from oqc.analysis.cosines import DeliveredOverlap
from oqc.analysis.features import separation
from oqc.analysis.measure import overlap
from oqc.tasks.images.analysis import measure
from oqc.tasks.images.analysis.measure import analyze
from oqc.tasks.images.data.dataset import Split

FEATURES = {"images", "effective_rank", "participation_ratio", "separation"}
EVERYTHING = FEATURES | {"overlap", "delivered_overlap", "gate", "redundancy", "knockout"}


@torch.no_grad()
def by_hand(model, images):
    """Each layer with its b and its trace, from the input that it gets in an ordinary forward pass."""
    inputs = {}
    layers = [block.mlp for block in model.blocks]
    hooks = [m.register_forward_pre_hook(lambda m, args: inputs.update({m: args[0]})) for m in layers]
    model(images)
    for hook in hooks:
        hook.remove()
    return [(m, b := m.main(x), m.complement(x, b)) for m, x in inputs.items()]


def rows(tensor):
    return tensor.detach().flatten(0, 1).double().numpy()


def cosine(a, b):
    return np.abs(1 - paired_cosine_distances(rows(a), rows(b))).mean()


@pytest.mark.parametrize("ffn", ["oqc_full", "oqc_lr", "oqc_static", "oqc_dynamic"])
def test_projection_removes_the_overlap_and_its_twin_keeps_it(small_model, split, ffn):
    projected = analyze(small_model(ffn), split, 16)
    twin = analyze(small_model(ffn, "ffn.project=false"), split, 16)
    assert projected.keys() == twin.keys() == EVERYTHING
    assert min(projected["overlap"]["before"]) > 0.05
    assert max(projected["overlap"]["after"]) < 1e-5
    assert twin["overlap"]["after"] == twin["overlap"]["before"]
    assert min(twin["overlap"]["after"]) > 0.05


@pytest.mark.parametrize(
    ("variant", "dim"), [(["oqc_full"], 32), (["oqc_static"], 6), (["oqc_lr", "ffn.project=false"], 32)]
)
def test_overlaps_follow_their_definitions(small_model, split, variant, dim):
    model = small_model(*variant)
    found = analyze(model, split, 16)
    for depth, (layer, b, trace) in enumerate(by_hand(model, split.images)):
        if trace.reference is None:
            before = cosine(layer.complement.lift(trace.auxiliary), b)
        else:
            before = cosine(trace.auxiliary, trace.reference)
        weight = layer.down.weight
        output = cosine((trace.gate * trace.delta) @ weight.T, b @ weight.T)
        assert found["overlap"]["before"][depth] == pytest.approx(before, abs=1e-5)
        assert found["delivered_overlap"]["hidden"][depth] == pytest.approx(cosine(trace.delta, b), abs=1e-5)
        assert found["delivered_overlap"]["output"][depth] == pytest.approx(output, abs=1e-5)
    chances = [
        found["overlap"]["chance"],
        *map(found["delivered_overlap"].get, ["hidden_chance", "output_chance"]),
    ]
    assert chances == pytest.approx([math.sqrt(2 / math.pi / n) for n in (dim, 32, 16)], rel=1e-5)
    means = {f"overlap_{when}": np.mean(found["overlap"][when]) for when in ("before", "after")}
    assert overlap(model, split.images) == pytest.approx(means, abs=1e-5)


@pytest.mark.parametrize("gate", ["fixed", "scalar", "channel", "token"])
def test_gate_use_follows_its_definition(small_model, split, gate):
    model = small_model("oqc_lr", f"ffn.gate={gate}")
    found = analyze(model, split, 16)["gate"]
    for depth, (_, b, trace) in enumerate(by_hand(model, split.images)):
        g = trace.gate.expand_as(b).double().numpy()
        expected = {
            "mean": g.mean(),
            "std": g.std(),
            "std_tokens": np.sqrt(g.var(axis=1).mean()),
            "std_images": g.mean(axis=(1, 2)).std(),
        }
        assert {key: values[depth] for key, values in found.items()} == pytest.approx(expected, abs=1e-5)
    assert (min(found["std"]) > 0) == (gate in ("channel", "token"))
    assert (max(found["std_tokens"]) > 0) == (max(found["std_images"]) > 0) == (gate == "token")


def test_redundancy_holds_out_the_last_fifth_of_the_subsets_images(small_model, split, monkeypatch):
    monkeypatch.setattr(measure, "SUBSET", 30)
    model = small_model("oqc_lr")
    expected = []
    for _, b, trace in by_hand(model, split.images):
        x, y = rows(b[:24]), rows(trace.delta[:24])
        predicted = Ridge(1e-3 * len(x) * x.var(0).mean()).fit(x, y).predict(rows(b[24:30]))
        expected.append(r2_score(rows(trace.delta[24:30]), predicted, multioutput="variance_weighted"))
    assert analyze(model, split, 16)["redundancy"] == pytest.approx(expected, abs=1e-4)


@torch.no_grad()
def test_knockout_is_the_accuracy_with_the_gate_at_zero(small_model, split, monkeypatch):
    monkeypatch.setattr(measure, "SUBSET", 40)
    model = small_model("oqc_dynamic")
    labels = model(split.images).argmax(1)

    def top1(depths, count):
        shut = deepcopy(model)
        for depth in depths:
            shut.blocks[depth].mlp.complement.gate.logit.fill_(-math.inf)
        return 100 * (shut(split.images).argmax(1) == labels)[:count].sum().item() / count

    found = analyze(model, Split(split.images, labels), 16)["knockout"]
    assert found == {"all": top1([0, 1], 50), "subset_top1": 100, "layers": [top1([0], 40), top1([1], 40)]}
    assert max(found["all"], *found["layers"]) < 100


@torch.no_grad()
def test_geometry_is_that_of_the_heads_input(small_model, split, monkeypatch):
    monkeypatch.setattr(measure, "MOST_IMAGES", 45)
    model = small_model("oqc_lr")
    features = model.forward_features(split.images[:45]).mean(1).double()
    found = analyze(model, split, 16)
    assert found["images"] == 45
    singular = svdvals(features - features.mean(0))
    assert found["effective_rank"] == pytest.approx(math.exp(entropy(singular)), rel=1e-4)
    assert found["separation"] == pytest.approx(separation(features, split.labels[:45]), rel=1e-4)


def test_cost_is_two_passes_over_the_split_and_few_over_the_subset(small_model, split, monkeypatch):
    """At 10,000 images and eight layers, this count is 40,000 forward passes."""
    monkeypatch.setattr(measure, "SUBSET", 10)
    model, batches = small_model("oqc_lr"), []
    model.register_forward_pre_hook(lambda _, inputs: batches.append(len(inputs[0])))
    analyze(model, split, 16)
    assert max(batches) == 16
    assert sum(batches) == 2 * 50 + (len(model.blocks) + 2) * 10


class Noisy(nn.Module):
    def forward(self, x):
        return x + 0.01 * torch.randn_like(x)


def test_model_and_random_state_are_left_alone(small_model, split):
    model = small_model("oqc_dynamic")
    model.norm = nn.Sequential(Noisy(), nn.BatchNorm1d(16))
    model.train().blocks[0].eval()

    def state():
        modules = [
            (name, m.training, getattr(m, "factored", None), len(m._forward_hooks), len(m._forward_pre_hooks))
            for name, m in model.named_modules()
        ]
        return modules, [t.tolist() for t in model.state_dict().values()], torch.get_rng_state().tolist()

    before = state()
    assert analyze(model, split, 16).keys() == EVERYTHING
    with torch.autocast("cpu", torch.bfloat16):
        assert overlap(model, split.images)["overlap_after"] < 1e-5
    assert state() == before


def test_layers_without_a_complement_get_the_feature_measures(small_model, split):
    model = small_model("oqc_lr")
    model.blocks[0].mlp = nn.Linear(16, 16)
    assert len(analyze(model, split, 16)["redundancy"]) == 1
    model.blocks[1].mlp.complement = None
    assert analyze(model, split, 16).keys() == FEATURES
    assert overlap(model, split.images) == {}


@pytest.mark.parametrize(
    ("labels", "absent"),
    [
        ([0], {"effective_rank", "participation_ratio", "separation", "redundancy"}),
        ([0, 1, 2], {"separation", "redundancy"}),
        ([0] * 5, {"separation"}),
    ],
)
def test_a_handful_of_images_gives_what_it_can(small_model, split, labels, absent):
    few = Split(split.images[: len(labels)], torch.tensor(labels))
    assert analyze(small_model("oqc_lr"), few, 16).keys() == EVERYTHING - absent


@pytest.mark.parametrize("path", ["/home/some one/code/layer.py", r"C:\Users\some one\layer.py"])
def test_a_failing_measure_costs_only_itself(small_model, split, monkeypatch, path):
    def fail(*_):
        raise RuntimeError(f"no a/b in '{path}'\nmore")

    monkeypatch.setattr(DeliveredOverlap, "add", fail)
    found = analyze(small_model("oqc_lr"), split, 16)
    assert found.pop("errors") == {"delivered_overlap": "RuntimeError: no a/b in '.../layer.py'"}
    assert found.keys() == EVERYTHING - {"delivered_overlap"}


def test_a_model_that_cannot_run_gives_only_errors(small_model, split):
    model = small_model("oqc_lr")
    model.norm = nn.LayerNorm(3)
    assert analyze(model, split, 16).keys() == {"errors"}
    assert overlap(model, split.images) == {}
    assert all(block.mlp.complement is not None and block.mlp.factored for block in model.blocks)


def test_numbers_that_are_not_finite_stay_out(small_model, split):
    model = small_model("oqc_dynamic")
    nn.init.constant_(model.pos_embed, math.nan)
    found = analyze(model, split, 16)
    assert json.loads(json.dumps(found, allow_nan=False)) == found
    assert found["errors"].keys() == EVERYTHING - {"images"}
    assert overlap(model, split.images) == {}
