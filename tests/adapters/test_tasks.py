"""Several tasks on one backbone."""

import copy
import pickle

import pytest
import torch
import transformers as hf
from torch import nn

import oqc
from tests.adapters.architectures import ARCHITECTURES, IDS, TEXT, adapters_of, disturb, of

BERT = ARCHITECTURES["bert"]
run = torch.no_grad()(BERT.run)


def two_tasks(model=None):
    model = disturb(oqc.add_adapters(model or BERT.build(), "houlsby", name="a", labels=["x", "y", "z"]))
    return disturb(oqc.add_adapters(model, "lora", name="b"))


@pytest.mark.parametrize("name", ["bert", "llama", "t5", "timm", "torch", "own", "opt"])
@pytest.mark.parametrize("kinds", [("parallel", "lora"), ("lora", "houlsby")])
def test_each_task_keeps_its_outputs_and_none_is_the_backbone(name, kinds, tmp_path, monkeypatch):
    architecture, outputs = ARCHITECTURES[name], {}
    model, plain = architecture.build(), architecture.build().requires_grad_(False)
    monkeypatch.setattr(torch.backends.mha, "get_fastpath_enabled", lambda: False)  # it rounds differently
    for task, kind in zip("ab", kinds, strict=True):
        oqc.add_adapters(model, kind, name=task, size=4)
        torch.testing.assert_close(architecture.run(model), architecture.run(plain))
        outputs[task] = architecture.run(disturb(model))
    served = architecture.build()
    for task in "ab":
        oqc.save_adapters(model, tmp_path / task, task)
        oqc.load_adapters(served, tmp_path / task, task)
    for twin in (model, served, copy.deepcopy(model), pickle.loads(pickle.dumps(served))):
        for task in ("b", "a", None, "b"):
            expected = outputs.get(task, architecture.run(plain))
            assert torch.equal(architecture.run(oqc.use_adapters(twin, task)), expected)

    oqc.remove_adapters(model, "a")
    assert torch.equal(architecture.run(model), outputs["b"])
    oqc.remove_adapters(model, "b")
    assert [type(module) for module in model.modules()] == [type(module) for module in plain.modules()]
    torch.testing.assert_close(model.state_dict(), plain.state_dict(), rtol=0, atol=0)
    assert all(weight.requires_grad for weight in model.parameters())


def test_switching_copies_no_weights_and_leaves_nothing_of_the_other_task():
    model = two_tasks()
    seen = {task: [weight.data_ptr() for weight in oqc.use_adapters(model, task).parameters()] for task in "ab"}
    for task, kinds in (("a", {"houlsby"}), ("b", {"lora"})):
        assert [weight.data_ptr() for weight in oqc.use_adapters(model, task).parameters()] == seen[task]
        assert {adapter.place.kind for adapter in adapters_of(model)} == kinds
    assert (oqc.describe_adapters(model).task, oqc.describe_adapters(model).tasks) == ("b", ["a", "b"])


def test_a_task_has_its_own_labels_and_kind_of_loss(tmp_path):
    model = oqc.use_adapters(two_tasks(), "a")
    model(IDS, labels=torch.rand(3, 3)).loss.backward()
    oqc.save_adapters(model, tmp_path)
    oqc.use_adapters(model, "b")(IDS, labels=torch.tensor([0, 1, 0])).loss.backward()
    assert (model.config.id2label[1], model.config.problem_type) == ("LABEL_1", "single_label_classification")
    for each in (oqc.use_adapters(model, "a"), oqc.load_adapters(BERT.build(), tmp_path, "a")):
        assert (each.config.label2id["z"], each.num_labels, each.classifier.out_features) == (2, 3, 3)
        assert each.config.problem_type == "multi_label_classification"


def test_batch_norm_keeps_statistics_for_each_task():
    model = nn.Sequential(nn.BatchNorm1d(7), ARCHITECTURES["own"].build())
    for task in "ab":
        oqc.add_adapters(model, name=task)
    model.train()(torch.randn(3, 7, 32) + 5)
    assert model[0].running_mean.all() and not oqc.use_adapters(model, "a")[0].running_mean.any()


def test_tasks_follow_the_models_mode_and_type():
    model = oqc.add_adapters(two_tasks(), "pfeiffer", name="c", dropout=0.5)
    expected = run(disturb(model))
    assert torch.equal(run(model), expected)
    for adapter in adapters_of(model):
        adapter.train()
    assert not torch.equal(run(model), expected)
    oqc.use_adapters(model, "a").double()
    assert run(oqc.use_adapters(model, None)).dtype == torch.float64
    torch.testing.assert_close(run(oqc.use_adapters(model, "c")).float(), expected)


def test_merging_one_task_changes_no_other(tmp_path):
    model = two_tasks()
    before = {task: run(oqc.use_adapters(model, task)) for task in (None, "a", "b")}
    assert not adapters_of(oqc.merge_lora(model))
    oqc.save_adapters(model, tmp_path)
    for task, expected in before.items():
        torch.testing.assert_close(run(oqc.use_adapters(model, task)), expected)
    torch.testing.assert_close(run(oqc.load_adapters(BERT.build(), tmp_path)), before["b"])


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda model: oqc.use_adapters(model, "c"), "a, b"),
        (lambda model: oqc.remove_adapters(model), "a, b"),
        (lambda model: oqc.add_adapters(model, name="c", layers=[5]), "no layer"),
        (lambda model: oqc.add_adapters(model, name="c", freeze=False), "heads="),
        (lambda model: oqc.add_adapters(model, name="c", labels={"x", "y"}), "order"),
        (lambda model: oqc.add_adapters(model, name="c", dropout=1), "dropout"),
        (lambda model: oqc.load_adapters(model, "nowhere", "c"), "nowhere"),
        (lambda model: oqc.load_adapters(model, "nowhere", "a"), "already"),
    ],
)
def test_a_refused_call_leaves_the_active_task(call, cause):
    expected = run(model := two_tasks())
    with pytest.raises(oqc.OQCError, match=cause):
        call(model)
    assert torch.equal(run(model), expected) and oqc.describe_adapters(model).tasks == ["a", "b"]


def test_tasks_cannot_share_what_trains(tmp_path):
    model = two_tasks()
    model.bert.pooler.requires_grad_(True)
    for call in (oqc.use_adapters, lambda model, name: oqc.save_adapters(model, tmp_path, name)):
        with pytest.raises(oqc.OQCError, match="pooler"):
            call(model, "a")
    with pytest.raises(oqc.OQCError, match="pooler"):
        oqc.add_adapters(model, name="c")

    model = BERT.build()
    for task in "ab":  # the head lies outside the part that has the tasks
        oqc.add_adapters(model.bert, name=task)
    with pytest.raises(oqc.OQCError, match="classifier"):
        oqc.use_adapters(model, "a")
    with pytest.raises(oqc.OQCError, match="larger model"):
        oqc.merge_lora(two_tasks().bert)


def test_a_folder_builds_its_own_model_wherever_both_have_moved(tmp_path, monkeypatch):
    of("BertForMaskedLM", **TEXT)().save_pretrained(tmp_path / "here/base")
    monkeypatch.chdir(tmp_path / "here")
    model = two_tasks(hf.BertForSequenceClassification.from_pretrained("base", hidden_act="relu"))
    for task in "ab":
        oqc.save_adapters(model, f"runs/{task}", task)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "here").rename("there")
    served = oqc.load_adapters(oqc.load_adapted_model("there/runs/a", "a"), "there/runs/b", "b")
    for task in "ab":
        assert torch.equal(run(oqc.use_adapters(served, task)), run(oqc.use_adapters(model, task)))
        assert served.config.id2label == model.config.id2label

    (tmp_path / "there/base").rename("moved")
    with pytest.raises(oqc.OQCError, match="backbone="):
        oqc.load_adapted_model("there/runs/b", backbone="./gone")
    assert torch.equal(run(oqc.load_adapted_model("there/runs/b", backbone="moved")), run(model))
    oqc.save_adapters(oqc.add_adapters(ARCHITECTURES["own"].build()), "own")
    with pytest.raises(oqc.OQCError, match="load_adapters"):
        oqc.load_adapted_model("own")
