"""`oqc compare`, with a leaderboard that is made from tiny real runs as the shipped one is."""

import json
import logging
import re
import shlex
import shutil
from pathlib import Path

import pytest

from oqc.cli import main
from oqc.compare import plan as planning
from oqc.compare.request import read_request
from oqc.config.overrides import choices
from oqc.errors import OQCError
from oqc.records import leaderboard
from oqc.records.folder import find_runs
from oqc.records.leaderboard import Leaderboard
from oqc.records.result import read_stored
from oqc.records.study import find_studies, read_plan
from oqc.sweep.studies import read_study
from oqc.tasks.images.task import ImageTask
from tests.sweep.conftest import quick_collections, working_folder  # noqa: F401

SMALL = ["dataset=digits", "augment=none", "model.depth=1", "epochs=1", "batch_size=20", "train_subset=100"]
SMALL += ["study.seeds=[0,1]", "study.search.extend=0", "study.search.grid={optimizer.lr:[0.002,0.008]}"]
LAYER = """from torch import nn

class Layer(nn.Sequential):
    def __init__(self, width, hidden, idle=False, order=2):
        super().__init__(nn.Linear(width, hidden), nn.Tanh(), nn.Linear(hidden, width))
        if idle:
            self.idle = nn.Parameter(self[0].bias.detach().clone())
"""


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    runs = tmp_path_factory.mktemp("ours")
    assert main(["sweep", "leaderboard", *SMALL, f"output_dir={runs}", "--rows", "mlp,afbo"]) == 0
    assert main(["tables", str(runs)]) == 0
    (path,) = runs.glob("tables/leaderboard-*.json")
    return path


@pytest.fixture
def shipped(board, monkeypatch):
    monkeypatch.setitem(leaderboard.SHIPPED, "images", board)
    return read_stored(board, Leaderboard)


@pytest.fixture(autouse=True)
def mine(tmp_path):
    (tmp_path / "configs/ffn").mkdir(parents=True)
    (tmp_path / "configs/ffn/mine.yaml").write_text(
        "name: mine\n_target_: compared_layer.Layer\nidle: false\norder: 2\nlabel: Ω", encoding="utf-8"
    )
    (tmp_path / "compared_layer.py").write_text(LAYER)


def plan(overrides, against, tune=()):
    return planning.plan(read_request(overrides, against, tune))


def trained(*changes, against=("mlp",)):
    return [tuner.name for tuner in plan(["ffn=mine", *SMALL, *changes], against).sweep.studies[0].tuners]


@pytest.mark.slow
def test_the_table_is_the_records_and_is_checked_like_the_others(board, shipped):
    results = [run.read_result() for run in find_runs(board.parents[1])]
    assert {entry.name: entry.by_seed for entry in shipped.entries} == {
        name: {r.seed: r.top1 for r in results if (r.variant, r.split) == (name, "test")} for name in ("mlp", "afbo")
    }
    check = ["tables", str(board.parents[1]), "--check"]
    assert main(check) == 0
    text = board.read_text()
    board.write_text(text.replace('"params": ', '"params": 1'))
    code = main(check)
    board.write_text(text)
    assert code == 1


@pytest.mark.slow
def test_only_what_the_leaderboard_lacks_is_trained_and_the_same_command_resumes(tmp_path, shipped, capsys):
    words = ["compare", "ffn=mine", *SMALL, "--against", "mlp,swiglu"]
    assert main([*words, "--max-minutes", "1e-9"]) == 0
    assert "expect about" in capsys.readouterr().err and not (tmp_path / "runs/compare").exists()
    (study,) = plan(["ffn=mine", *SMALL], ["mlp", "swiglu"]).sweep.studies
    assert main(shlex.split(study.command)[1:]) == 0
    results = {run.path: run.read_result() for run in find_runs(tmp_path / "runs")}
    assert {result.variant for result in results.values()} == {"mine", "swiglu"} and len(results) == 8

    own = sum(r.top1 for r in results.values() if (r.variant, r.split) == ("mine", "test")) / 2
    (afbo,) = (entry for entry in shipped.entries if entry.name == "afbo")
    lead = own - sum(afbo.by_seed.values()) / 2
    (line,) = (line for line in capsys.readouterr().out.splitlines() if line.startswith("AFBO "))
    assert f"{lead:+.2f} [".replace("-", "−") in line
    assert {path.suffix for path in (tmp_path / "runs/compare").iterdir()} == {".md", ".tex", ".pdf", ".png"}

    assert main(words) == 0 and {run.path: run.read_result() for run in find_runs(tmp_path / "runs")} == results
    assert main(["tables"]) == 0
    assert "paper" not in capsys.readouterr().out.lower()


@pytest.mark.slow
def test_records_in_a_subfolder_never_enter_the_table(tmp_path, capsys):
    words = ["compare", "ffn=mine", *SMALL, "--against", "mlp", "--no-check"]
    assert main(words) == 0
    table = capsys.readouterr().out
    shutil.copytree("runs", "backup")
    for run in find_runs(Path("backup")):
        other = {"top1": 99.0, "ended": "2999", "data": run.read_result().data.model_dump() | {"fingerprint": "0"}}
        run.result.write_text(json.dumps(json.loads(run.result.read_text()) | other))
    shutil.move("backup", "runs/backup")
    assert main(words) == 0 and capsys.readouterr().out == table


@pytest.mark.slow
@pytest.mark.parametrize("change", ["epochs=2", "model.width=32", "seed=0,1,2", "study.search.length=1"])
def test_another_protocol_trains_the_baselines(shipped, change):
    assert trained(change) == ["mine", "mlp"]


@pytest.mark.slow
def test_matching_by_multiply_adds_holds_for_the_baselines_too(shipped):
    (study,) = plan(["ffn=mine", *SMALL, "ffn.match=macs"], ["afbo"]).sweep.studies
    assert {(row.trial_of, row.identity["ffn.match"]) for row in study.rows} == {("mine", "macs"), ("afbo", "macs")}


@pytest.mark.slow
def test_with_an_empty_leaderboard_all_baselines_are_trained(tmp_path, monkeypatch):
    monkeypatch.setitem(leaderboard.SHIPPED, "images", tmp_path / "empty.json")
    leaderboard.SHIPPED["images"].write_text(Leaderboard(search=None, entries=[]).model_dump_json())
    assert trained(against=["mlp", "afbo"]) == ["mine", "mlp", "afbo"]


@pytest.mark.slow
def test_other_data_or_code_trains_the_baselines(shipped, board, tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "oqc")
    assert trained("seed=1", "precision=float32", "ffn.hidden=8") == ["mine ffn.hidden=8"]
    with monkeypatch.context() as patch:
        loss = ImageTask.loss
        patch.setattr(ImageTask, "loss", lambda *arguments: 1.01 * loss(*arguments))
        assert trained() == ["mine", "mlp"] and "training step" in caplog.text

    other = json.loads(board.read_text())
    next(entry for entry in other["entries"] if entry["name"] == "mlp")["data"] = "another copy"
    monkeypatch.setitem(leaderboard.SHIPPED, "images", tmp_path / "other.json")
    leaderboard.SHIPPED["images"].write_text(json.dumps(other))
    assert trained(against=["mlp", "afbo"]) == ["mine", "mlp"]


@pytest.mark.slow
def test_a_layer_that_fails_the_check_is_not_trained(tmp_path, capsys):
    assert main(["compare", "ffn=mine", "ffn.idle=true", *SMALL, "--against", "mlp"]) == 1
    assert "--no-check" in capsys.readouterr().err and not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("overrides", "against", "cause"),
    [
        (["epochs=1"], ["mlp"], "ffn=mine"),
        (["ffn=mien"], ["mlp"], "Did you mean mine"),
        (["ffn=mine"], ["mpl"], "Did you mean mlp"),
        (["ffn=mlp", "epochs=1"], ["mlp"], "--against"),
        (["ffn=mine", "optimizer.lr=1"], ["mlp"], "searches optimizer.lr"),
        (["ffn=mine", "holdout=0.2"], ["mlp"], "study.search.holdout"),
        (["ffn=mine", "epochs=1,2"], ["mlp"], "only ffn, model"),
        (["ffn=mine"], ["oqc_lr ffn.rank=8,16"], "starts with its layer"),
        (["ffn=mine"], ["mlp optimizer.lr=1"], "searches optimizer.lr"),
        (["ffn=mine", "experiment=demo"], ["mlp"], "leaderboard"),
    ],
)
def test_bad_input_names_its_cause(overrides, against, cause):
    with pytest.raises(OQCError, match=cause):
        plan(overrides, against)


@pytest.mark.parametrize(
    ("tune", "cause"),
    [("epochs=1,2", "ffn or optimizer"), ("ffn.order=2", "values"), ("ffn.idle=a,b", "searches ffn.idle")],
)
def test_tune_refuses_what_it_cannot_search(tune, cause):
    with pytest.raises(OQCError, match=cause):
        plan(["ffn=mine", "ffn.idle=false", *SMALL], ["mlp"], [tune])


@pytest.mark.parametrize(("values", "subject"), [("1,2,3", 2), ("4,3", 4)])
def test_an_ablation_has_a_row_for_each_value_and_starts_from_the_files(values, subject):
    (study,) = plan(["ffn=mine", f"ffn.order={values}", *SMALL], ["mlp,oqc_lr ffn.rank=8"]).sweep.studies
    rows = {tuner.untuned.label: tuner.untuned.identity for tuner in study.tuners}
    assert list(rows) == [*(f"Ω (order={value})" for value in values.split(",")), "MLP", "OQC-LR (rank=8)"]
    assert rows["Ω (order=3)"]["ffn.order"] == 3 and rows["OQC-LR (rank=8)"]["ffn.rank"] == 8
    assert study.baseline == f"mine ffn.order={subject}"


def test_a_value_that_gives_a_baseline_takes_its_place():
    (study,) = plan(["ffn=mlp", "ffn.activation=relu,gelu", *SMALL], ["mlp,swiglu"]).sweep.studies
    assert [tuner.name for tuner in study.tuners] == ["mlp ffn.activation=relu", "mlp ffn.activation=gelu", "swiglu"]


def test_other_values_to_tune_make_another_study():
    keys = {plan(["ffn=mine", *SMALL], ["mlp"], [f"ffn.order={each}"]).sweep.studies[0].name for each in ("1,2", "3,4")}
    assert len(keys) == 2


@pytest.mark.slow
def test_a_key_of_the_layer_is_tuned_for_it_alone_and_at_each_size(tmp_path, capsys):
    words = ["ffn=mine", *SMALL, "model.width=16,32", "model.match_tolerance=0.1", "--against", "mlp", "--no-check"]
    assert main(["compare", *words, "--tune", "ffn.order=2,3", "--columns", "trials,speed", "--name", "mine"]) == 0
    rows = re.findall(r"^(Ω|MLP) +(\d+) +([\d.]+)", capsys.readouterr().out, re.M)
    assert sorted(row[:2] for row in rows) == [("MLP", "2")] * 2 + [("Ω", "4")] * 2
    assert {speed for name, _, speed in rows if name == "MLP"} == {"1.00"}
    assert {path.name for path in tmp_path.glob("runs/compare/*.pdf")} == {"mine.pdf", "mine-scaling.pdf"}

    # Each size is a study, whose own command finds nothing to train, and `oqc tables` measures costs too.
    runs = len(find_runs(tmp_path / "runs"))
    for path in find_studies(tmp_path / "runs"):
        assert main([*shlex.split(read_plan(path).command)[1:], "--no-check"]) == 0
    capsys.readouterr()
    assert len(find_runs(tmp_path / "runs")) == runs == 20 and main(["tables", "--columns", "speed"]) == 0
    assert len(re.findall(r"^Ω +[\d.]+ \[", capsys.readouterr().out, re.M)) == 2


def test_the_guides_layer_passes_the_check(tmp_path):
    guide = (Path(__file__).parents[2] / "docs/compare.md").read_text(encoding="utf-8")
    for name, content in re.findall(r"^`([\w/.]+)`:\n\n```\w+\n(.*?)```", guide, re.M | re.S):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content, encoding="utf-8")
    assert main(["check", "experiment=leaderboard", "ffn=power", "dataset=digits"]) == 0


def test_the_leaderboard_has_every_bundled_layer():
    rows = read_study("leaderboard", []).rows
    for_images = [f"ffn={name}" for name in choices("ffn") if name not in ("mine", "canon")]
    assert sorted(word for row in rows for word in row.overrides) == for_images
