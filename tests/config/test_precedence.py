"""Which file wins, and what happens when a user's file has the name of a bundled one."""

import pytest

import oqc
from oqc.cli import main
from oqc.config.compose import compose_settings
from oqc.errors import OQCError
from oqc.files import bundled
from tests.config.conftest import settings_of

QUICK = "defaults: [override /%s: mlp]\nepochs: 3\noptimizer: {lr: 0.005}\n"


def chosen(words):
    (run,) = settings_of(words)
    return run.variant, run.epochs, run.optimizer.lr, run.batch_size


@pytest.mark.parametrize("in_experiment", ["ffn", "model/ffn"])
@pytest.mark.parametrize("in_base", ["ffn", "model/ffn"])
def test_the_experiment_wins_over_the_base_config_and_the_command_line_over_both(write, in_base, in_experiment):
    values = "epochs: 7\nbatch_size: 9\noptimizer: {lr: 0.01}"
    write("lab", f"defaults: [config, override {in_base}: afbo, _self_]\n{values}")
    write("experiment/quick", QUICK % in_experiment)
    assert chosen("config_name=lab") == ("afbo", 7, 0.01, 9)
    assert chosen("config_name=lab experiment=quick") == ("mlp", 3, 0.005, 9)
    assert chosen("config_name=lab experiment=quick ffn=geglu epochs=2") == ("geglu", 2, 0.005, 9)


def test_included_files_rank_with_the_file_that_includes_them(write):
    write("site/ours", "# @package _global_\nepochs: 8\nbatch_size: 9")
    write("extra/long", "# @package _global_\ndefaults: [override /ffn: geglu]\nepochs: 20")
    write("lab", "defaults: [config, site: ours, _self_, override ffn: afbo]\noptimizer: {lr: 0.01}")
    write("me", "defaults: [lab, _self_, override ffn: swiglu, override experiment: child]")
    write("experiment/quick", QUICK % "ffn")
    write("experiment/child", "defaults: [quick, _self_]")
    assert chosen("config_name=me") == ("mlp", 3, 0.005, 9)
    assert chosen("config_name=me +extra=long") == ("geglu", 20, 0.005, 9)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("ffn/swiglu", "ffn=swiglu"),
        ("model/ffn/swiglu", "model/ffn=swiglu"),
        ("ffn/oqc_lr", "ffn=afbo"),
        ("model/deep_vit", ""),
        ("dataset/digits", "dataset=digits"),
        ("optimizer/adamw", ""),
        ("augment/none", "augment=none"),
        ("adapter/lora", "adapter=lora"),
        ("logger/none", ""),
        ("experiment/demo", "experiment=demo"),
        ("config", ""),
    ],
)
def test_a_users_file_is_never_replaced_by_a_bundled_one(write, capsys, tmp_path, name, words):
    write(name, "name: mine")
    assert main(["train", *words.split(), "--cfg"]) == 1
    assert str(tmp_path / "configs" / f"{name}.yaml") in capsys.readouterr().err


def test_a_collision_is_noticed_with_either_suffix_and_after_a_composition(write, tmp_path):
    write("ffn/other", "")
    assert compose_settings(["ffn=swiglu"]).variant == "swiglu"
    (tmp_path / "configs/ffn/swiglu.yml").write_text("name: mine")
    with pytest.raises(oqc.OQCError, match=r"swiglu\.yml"):
        compose_settings(["ffn=swiglu"])
    assert compose_settings(["ffn=geglu"]).variant == "geglu"


def test_a_copy_that_says_the_same_is_harmless(write):
    expected = settings_of("experiment=demo")
    for file in bundled("configs").rglob("*.yaml"):
        text = file.read_text(encoding="utf-8").replace("\n", "\r\n") + "# My note.\r\n"
        write(file.relative_to(bundled("configs")).with_suffix(""), text)
    assert settings_of("experiment=demo") == expected and main(["train", "--cfg"]) == 0


def test_commands_work_inside_the_repository(write, monkeypatch):
    monkeypatch.chdir(bundled("configs").parent)
    assert main(["train", "ffn=swiglu", "--cfg"]) == 0


def test_a_program_that_imports_oqc_may_have_a_config_of_its_own(write):
    write("config", "answer: 42")
    assert compose_settings(["ffn=mlp"]).variant == "mlp"


def test_an_edit_is_read_and_an_override_does_not_outlast_its_run(write):
    write("experiment/x", "epochs: 3")
    assert [compose_settings(["experiment=x", *more]).epochs for more in (["epochs=5"], [])] == [5, 3]
    write("experiment/x", "epochs: 4")
    assert compose_settings(["experiment=x"]).epochs == 4


@pytest.mark.parametrize("line", ["dataset: digits", "model: tiny", "ffn: mlp"])
def test_a_choice_written_as_a_value_is_refused_with_its_right_form(write, line):
    write("experiment/quick", line)
    with pytest.raises(OQCError, match=f"override /{line}"):
        compose_settings(["experiment=quick"])
