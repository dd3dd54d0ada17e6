"""What users of other Hydra apps expect, and config files as editors save them."""

import logging
import shlex

import pytest
import yaml
from hydra.core.hydra_config import HydraConfig

from oqc.cli import main
from oqc.config.compose import compose_settings
from oqc.config.overrides import RUN_GROUPS
from oqc.errors import OQCError
from oqc.files import bundled
from oqc.sweep.jobs import read_sweep

HEADER = "# @package _global_\n"
BODY = "defaults:\n  - override /model: tiny\nepochs: 3\ntag: größe\n"
STUDY = "study: {seeds: [0], baseline: a, rows: {a: [ffn=mlp], b: [ffn=afbo]}}\n"
RATES = "hydra:\n  sweeper:\n    params:\n      optimizer.lr: 0.03,0.01\n"
LAB = "defaults: [config, _self_, {override ffn: afbo}]\nepochs: 7\ntag: e${epochs}\n"


@pytest.fixture(autouse=True)
def undo_hydras_setup(write, monkeypatch):
    """What Hydra's own printing sets up for the process."""
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(HydraConfig.instance(), "cfg", None)
    level = logging.root.level
    yield
    logging.root.setLevel(level)


@pytest.fixture
def printed(capsys):
    def printed(words):
        assert main(["train", *words.split()]) == 0
        return capsys.readouterr().out

    return printed


def runs(words, multirun=False):
    jobs = read_sweep(words.split(), multirun=multirun).jobs()
    return sorted((job.settings.variant, job.settings.optimizer.lr, job.settings.seed) for job in jobs)


@pytest.mark.parametrize("head", [HEADER, f"---\n{HEADER}", f"# Mine.\n\n{HEADER}---\n", f"%YAML 1.1\n--- {HEADER}"])
@pytest.mark.parametrize(
    ("encoding", "mark"), [("utf-8", ""), *((f"utf-{n}", "\ufeff") for n in ("8", "16-le", "16-be"))]
)
def test_a_file_reads_the_same_however_it_was_saved(write, head, encoding, mark):
    write("site/mine", (mark + head + BODY).replace("\n", "\r\n").encode(encoding))
    settings = compose_settings(["+site=mine"])
    assert (settings.model.name, settings.epochs, settings.tag) == ("tiny", 3, "größe")


def test_an_experiment_needs_neither_header_nor_study(write):
    write("experiment/mine", BODY + "hydra:\n  # mode: MULTIRUN\n")
    [job] = read_sweep(["experiment=mine"], multirun=False).jobs()
    assert job.settings == compose_settings(["model=tiny", "epochs=3", "tag='größe'"])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (BODY.encode("cp1252"), "line 4 .*UTF-8"),
        (BODY.encode("utf-16-le"), "UTF-8"),
        ("model:\n\tdepth: 2\n", "line 2"),
        ("epochs: 1\nepochs: 2\n", "line 2.*epochs"),
        ("- epochs\n", "keys"),
        ("3\n", "keys"),
    ],
)
def test_an_unreadable_file_is_named_with_its_cause(write, content, cause):
    write("experiment/mine", content)
    with pytest.raises(OQCError, match=rf"mine\.yaml.*{cause}"):
        runs("experiment=mine")


def test_sweeper_params_are_a_grid_that_the_command_line_overrides(write):
    write("experiment/mine", RATES + "      seed: range(2)\n")
    assert runs("experiment=mine") == [("oqc_lr", lr, seed) for lr in (0.01, 0.03) for seed in (0, 1)]
    assert runs("experiment=mine optimizer.lr=0.5 seed=4") == [("oqc_lr", 0.5, 4)]
    write("experiment/other", "epochs: 1\n")
    with pytest.raises(OQCError, match="seeds"):
        runs("experiment=mine,other", multirun=True)
    assert [lr for _, lr, _ in runs("experiment=mine,other seed=0", multirun=True)] == [0.001, 0.01, 0.03]


def test_each_point_of_a_studys_grid_is_a_study_with_its_own_command(write):
    write("experiment/mine", RATES + STUDY)
    assert runs("experiment=mine") == [(ffn, lr, 0) for ffn in ("afbo", "mlp") for lr in (0.01, 0.03)]
    first, second = read_sweep(["experiment=mine"], multirun=False).studies
    assert first.key != second.key
    assert runs("experiment=" + first.command.removeprefix("oqc sweep ")) == [("afbo", 0.03, 0), ("mlp", 0.03, 0)]


def test_a_files_mode_stands_for_the_flag(write):
    write(
        "experiment/mine", "hydra: {mode: MULTIRUN, job: {chdir: false}}\ndefaults: [override /hydra/launcher: joblib]"
    )
    sweep = read_sweep(["experiment=mine", "ffn=mlp,afbo"], multirun=False)
    assert (len(sweep.jobs()), sweep.launcher.kind) == (2, "joblib")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("experiment/x", "hydra: {run: {dir: out}}", "hydra.run.dir.*output_dir"),
        ("experiment/x", "hydra: {job: {env_set: {A: b}}}", "hydra.job.env_set.A"),
        ("experiment/x", "hydra: {job: {chdir: true}}", "hydra.job.chdir"),
        ("experiment/x", "hydra: {sweeper: {max_batch_size: 2}}", "max_batch_size"),
        ("experiment/x", "defaults: [override /hydra/sweeper: optuna]", "hydra/sweeper"),
        ("experiment/x", "defaults: [override /hydra/job_logging: disabled]", "hydra/job_logging"),
        ("experiment/x", "# @package hydra.sweep\ndir: out", "hydra.sweep.dir"),
        ("experiment/x", RATES + "  mode: RUN", "hydra.mode"),
        ("experiment/x", "hydra: {sweeper: {params: {epoch: '1,2'}}}", "epochs"),
        ("experiment/x", "hydra: {sweeper: {params: {epochs: [1, 2]}}}", "brackets"),
        ("optimizer/x", HEADER + RATES, "hydra.sweeper.params.*experiment"),
        ("x", "defaults: [config, _self_]\nhydra: {verbose: true}", "hydra.verbose"),
        ("x", "defaults: [config, _self_]\n" + STUDY, "experiment"),
        ("x", "epochs: 2", "defaults"),
    ],
)
def test_what_would_be_ignored_is_refused(write, name, content, cause):
    write(name, content)
    with pytest.raises(OQCError, match=cause):
        runs(f"{name.rpartition('/')[0] or 'config_name'}=x")


def test_a_launcher_in_a_primary_config_is_not_ignored(write):
    write("x", "defaults: [config, _self_, override hydra/launcher: submitit_slurm]")
    with pytest.raises(OQCError, match="launcher"):
        runs("config_name=x")


def test_help_lists_the_users_choices_wherever_they_lie(write, printed, tmp_path):
    for name in ("ffn/mine", "ffn/._mine", "site/ours", "lab"):
        write(name, "")
    (tmp_path / "configs").rename(tmp_path / "elsewhere")
    listed = yaml.safe_load(printed("--help -cd elsewhere").rpartition("CHOICE):")[2])
    ours = [file.stem for file in bundled("configs/ffn").iterdir()]
    assert listed["ffn"].split(", ") == sorted([*ours, "mine"])
    assert (listed["site"], listed["--config-name"]) == ("ours", "config, lab")
    assert listed.keys() == {*RUN_GROUPS, "experiment", "site", "--config-name"}


def test_cfg_prints_what_hydra_composes_or_what_the_run_gets(write, printed):
    write("lab", LAB)
    job = yaml.safe_load(printed("-cn lab --cfg job"))
    assert (job["tag"], job["ffn"]["name"], job["model"]["patch_size"]) == ("e${epochs}", "afbo", None)
    assert yaml.safe_load(printed("--config-name lab.yaml --cfg job --resolve")) == job | {"tag": "e7"}
    assert yaml.safe_load(printed("-cn lab --cfg job --package schedule")) == job["schedule"]
    assert yaml.safe_load(printed("-cn lab --cfg")) == compose_settings(["ffn=afbo", "epochs=7", "tag=e7"]).model_dump(
        mode="json"
    )
    assert list(yaml.safe_load_all(printed("-m model=tiny,small --cfg -p ffn.rank"))) == [14, 21]
    assert printed("hydra/launcher=joblib hydra.launcher.n_jobs=3 --cfg hydra -p hydra.launcher.n_jobs") == "3\n"


def test_info_lists_the_files_in_their_order(write, printed):
    write("lab", LAB)
    files = [line.split("|")[1].strip() for line in printed("-cn lab --info defaults").splitlines() if "|" in line]
    assert [name for name in files if name.startswith(("ffn", "lab"))] == ["ffn/oqc_lr", "ffn/afbo", "lab"]


def test_a_study_remembers_its_primary_config_and_is_no_longer_the_papers(write):
    write("lab", "defaults: [config, _self_, override experiment: cifar100]\nclip_norm: 2\n")
    [study] = read_sweep(["config_name=lab"], multirun=False).studies
    assert {row.settings.clip_norm for row in study.rows} == {2} and not study.paper_protocol
    assert shlex.split(study.command) == ["oqc", "sweep", "cifar100", "config_name=lab"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--resolve", "--cfg"),
        ("-cn lob", "lab"),
        ("site=short", "short.yml"),
        ("sed=1 --cfg job", "seed"),
        ("site=ours", "+site=ours"),
        ("--cfg -p modle", "model"),
    ],
)
def test_a_slip_gets_one_line(write, capsys, tmp_path, words, cause):
    for name in ("lab", "site/ours"):
        write(name, "")
    (tmp_path / "configs/site/short.yml").touch()
    assert main(["train", *words.split()]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert cause in line
