import pytest
import torch
from hydra import compose, initialize_config_dir

import oqc
from oqc.config.compose import compose_settings
from oqc.config.overrides import choices, expand
from oqc.sweep.studies import load_study
from oqc.tasks import task_for


@pytest.mark.parametrize("group", ["model", "ffn", "dataset", "optimizer", "augment", "logger"])
def test_every_choice_composes_under_its_own_name(group):
    assert choices(group)
    for choice in choices(group):
        path = [f"dataset.path=some/{choice}"] if choice in ("folder", "text") else []
        assert getattr(compose_settings([f"{group}={choice}", *path]), group).name == choice


@pytest.mark.slow
@pytest.mark.parametrize("name", choices("experiment"))
def test_every_row_of_every_study_is_a_different_run_that_builds(name):

    rows = load_study(name).rows
    assert len({row.settings.model_dump_json() for row in rows}) == len(rows)
    with torch.device("meta"):
        for row in rows:
            if row.settings.adapter is None:
                assert task_for(row.settings).build().hidden > 0


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("sed=3", "seed"),
        ("+sed=3", "seed"),
        ("lr=0.1", "optimizer.lr"),
        ("ffn.rnak=3", "ffn.rank"),
        ("+ffn.rnak=3", "ffn.rank"),
        ("+model.dpeth=3", "model.depth"),
        ("ffn=oqc_dynamik", "oqc_dynamic"),
        ("ffn.gate=soft", "'fixed', 'scalar', 'channel' or 'token'"),
        ("ffn.rank=0", "256"),
        ("ffn.rank=257", "256"),
        ("ffn.reduction_factor=512", "gives rank 0"),
        ("ffn.rank=8 ffn.reduction_factor=8", "ffn.reduction_factor"),
        ("model.patch_size=5", "1, 2, 4, 8, 16, 32"),
        ("model.heads=3", "model.width=256"),
        ("epochs=0", "greater than 0"),
        ("seed=-1", "greater than or equal to 0"),
        ("seed=0,1", "`oqc train -m`"),
        (f"seed={2**64}", "less than"),
        ("clip_norm=None", "null"),
        ("ffn.space=none", "null"),
        ("adapter=pfeiffer adapter.at=ffn", "[a,b]"),
        ("adapter=linear_probe adapter.reduction_factor=8", "adapter.backbone"),
        ("+optimizer.momentum=0.5", "momentum"),
        ("optimizer=sgd +optimizer.betas=[0.9,0.9]", "betas"),
        ("optimizer.name=lion", "_target_"),
        ("optimizer._target_=torch.optim.Adam", "name"),
        ("+optimizer.beta=1", "optimizer.betas"),
        ("ffn.init=xavier", "stock"),
        ("optimizer.lr=nan", "finite"),
        ("optimizer.lr=fast", "optimizer.lr=fast"),
        ("device=gpu", "auto, cpu, cuda"),
        ("dataset=folder", "dataset.path"),
        ("~epochs", "no epochs"),
        ("epochs", "key=value"),
        ("tag=${nothing}", "nothing"),
    ],
)
def test_bad_input_names_its_cause(overrides, message):
    with pytest.raises(oqc.OQCError) as refusal:
        compose_settings(overrides.split())
    assert message in str(refusal.value)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize("override", ["model/ffn=afbo", "+model/ffn=afbo"])
def test_model_ffn_is_ffn(override):
    assert compose_settings([override, "model=tiny"]) == compose_settings(["ffn=afbo", "model=tiny"])
    assert [compose_settings(each).variant for each in expand([f"{override},mlp"])] == ["afbo", "mlp"]


def test_model_ffn_is_ffn_in_a_defaults_list(tmp_path, monkeypatch):
    files = {
        "ffn/mine.yaml": "name: mine\n_target_: timm.layers.Mlp\n",
        "experiment/a.yaml": "# @package _global_\ndefaults: [{override /model/ffn: mine}]\n",
        "experiment/b.yaml": "# @package _global_\ndefaults: [{override /model/ffn: mine}, {override /ffn: mlp}]\n",
    }
    for name, text in files.items():
        (tmp_path / "my cönfigs" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "my cönfigs" / name).write_text(text)
    monkeypatch.setenv("OQC_CONFIG_DIR", str(tmp_path / "my cönfigs"))
    assert compose_settings(["experiment=a"]) == compose_settings(["ffn=mine"])
    assert [compose_settings(["experiment=a", f"{key}=afbo"]).variant for key in ("ffn", "model/ffn")] == ["afbo"] * 2
    with pytest.raises(oqc.OQCError, match="model/ffn"):
        compose_settings(["experiment=b"])


def test_a_plus_before_a_group_still_chooses():
    assert compose_settings(["+ffn=afbo"]).variant == "afbo"


@pytest.mark.parametrize(
    ("overrides", "rank"), [("", 56), ("model=tiny", 14), ("model=small", 21), ("ffn.reduction_factor=8", 32)]
)
def test_rank_is_resolved(overrides, rank):
    assert compose_settings(overrides.split()).ffn.options["rank"] == rank


def test_data_dir_comes_from_the_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("OQC_DATA_DIR", str(tmp_path))
    assert compose_settings().data_dir == tmp_path


def test_sweeps_expand_as_in_hydra():
    assert expand(["a=1,2", "b=[1,2]", "c=range(2)"]) == [
        [f"a={a}", "b=[1,2]", f"c={c}"] for a in (1, 2) for c in (0, 1)
    ]
    assert expand(["ffn=glob(oqc_*ic)"]) == [["ffn=oqc_dynamic"], ["ffn=oqc_static"]]


def test_the_api_works_inside_a_users_hydra_app(tmp_path):
    (tmp_path / "theirs.yaml").write_text("answer: 42\n")
    with initialize_config_dir(str(tmp_path), version_base="1.3"):
        model = oqc.create_model("oqc_lr", "tiny", "digits", overrides=["ffn.rank=8"])
        assert compose("theirs").answer == 42
    assert model.blocks[0].mlp.complement.lift.in_features == 8
    assert model.head.out_features == 10


@pytest.mark.parametrize("overrides", ["ffn.rank=8", {"ffn.rank": 8}])
def test_the_api_says_how_overrides_are_given(overrides):
    with pytest.raises(oqc.OQCError, match="list"):
        oqc.create_model(overrides=overrides)
    with pytest.raises(oqc.OQCError, match="list"):
        oqc.load_dataset("digits", overrides=overrides)


def test_the_width_of_a_users_layer_can_be_overridden_though_its_file_is_silent(tmp_path, monkeypatch):
    (tmp_path / "ffn").mkdir()
    (tmp_path / "ffn" / "mine.yaml").write_text("name: mine\n_target_: timm.layers.Mlp\n")
    monkeypatch.setenv("OQC_CONFIG_DIR", str(tmp_path))
    ffn = compose_settings(["ffn=mine", "ffn.match=false", "+ffn.hidden=32", "ffn.multiple=8"]).ffn
    assert (ffn.match, ffn.hidden, ffn.multiple, ffn.options) == (False, 32, 8, {})
