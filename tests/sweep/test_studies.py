"""What a study remembers between commands, and how it tells data apart."""

import json
import shlex
import shutil

import numpy as np
import pytest
import yaml
from PIL import Image

from oqc.cli import main
from oqc.config.compose import compose_settings
from oqc.errors import OQCError
from oqc.records.folder import find_runs
from oqc.records.result import read_stored
from oqc.records.study import Study, find_studies
from oqc.sweep.jobs import read_sweep
from oqc.sweep.studies import load_study
from oqc.training.run import train
from tests.resilience.harness import interrupt, only_run

ROWS = {"a": ["ffn=mlp"], "b": ["ffn=swiglu"], "c": ["ffn=mlp", "tag=c"]}
FOLDER = ["dataset=folder", "dataset.image_size=8"]


@pytest.fixture
def write(tmp_path):
    def write(protocol=None, **study):
        file = {
            "defaults": [{"override /model": "tiny"}, {"override /dataset": "digits"}],
            "model": {"depth": 1, "width": 16},
            "ffn": {"hidden": 16},
            **{"epochs": 1, "train_subset": 10, "analyze": False, **(protocol or {})},
            "study": {"seeds": [0], "baseline": "a", "rows": ROWS} | study,
        }
        (tmp_path / "configs/experiment").mkdir(parents=True, exist_ok=True)
        (tmp_path / "configs/experiment/mine.yaml").write_text("# @package _global_\n" + yaml.safe_dump(file))

    write()
    return write


@pytest.fixture
def images(tmp_path):
    for seed, name in enumerate(("clean", "noisy")):
        for number, pixels in enumerate(np.random.default_rng(seed).integers(256, size=(20, 8, 8, 3), dtype=np.uint8)):
            (folder := tmp_path / name / "images" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(folder / f"{number}.png")


def stored(tmp_path):
    return [read_stored(path, Study) for path in find_studies(tmp_path / "runs")]


@pytest.mark.slow
def test_a_contrast_is_primary_only_if_it_was_named_before_its_rows_had_results(tmp_path, write):
    def after_naming(*contrasts, **study):
        write(contrasts=[list(pair) for pair in contrasts], **study)
        assert main(["sweep", "mine"]) == 0
        [now] = stored(tmp_path)
        return [now.is_primary(*pair) for pair in contrasts], now.family

    assert after_naming("ba", "ca") == ([True, True], 2)
    assert after_naming("ab") == ([True], 2), "dropping one narrows no interval"
    assert after_naming("bc") == ([False], 3)
    assert after_naming("ba", rows=ROWS | {"a": ROWS["c"]}) == ([False], 3), "the name now means other runs"
    assert after_naming("ba", "ca") == ([True, True], 2)


def test_added_seeds_stay_with_the_study_so_that_its_command_completes_it(tmp_path, write):
    (tmp_path / "configs").rename(tmp_path / "elsewhere")
    assert main(["sweep", "mine", "seed=3", "--rows", "a", "--config-dir", str(tmp_path / "elsewhere")]) == 0
    [study] = stored(tmp_path)
    assert study.config_dir == "elsewhere" and main(shlex.split(study.command)[1:]) == 0
    assert sorted(run.read_result().seed for run in find_runs(tmp_path / "runs")) == [0, 0, 0, 3, 3, 3]


def test_seeds_that_format_1_added_stay_and_those_dropped_from_the_file_go(tmp_path, write):
    load_study("mine", seeds=[7]).write(tmp_path / "runs")
    path = tmp_path / "runs/studies/mine.json"
    released = {key: value for key, value in json.loads(path.read_text()).items() if "seeds" not in key}
    path.write_text(json.dumps(released | {"format_version": 1, "named_before": None}))
    load_study("mine").write(tmp_path / "runs")
    write(seeds=[1])
    assert [row.seeds for row in load_study("mine").rows] == [[1, 7]] * 3


@pytest.mark.parametrize("key", ["precision=bfloat16", "output_dir=other", "seed=5"])
def test_rows_that_one_run_would_serve_are_refused_unless_tagged(write, key):
    write(rows={"a": [], "b": [key]})
    with pytest.raises(OQCError, match=key.partition("=")[0]):
        read_sweep(["experiment=mine"], multirun=True, rows=["b"])
    write(rows={"a": [], "b": [key, "tag=b"]})
    assert len(read_sweep(["experiment=mine"], multirun=True).jobs()) == 2


@pytest.mark.parametrize(
    ("study", "cause"),
    [
        ({"contrast": []}, "study.contrasts"),
        ({"baseline": "z"}, "z"),
        ({"baseline": None}, "study.baseline"),
        ({"seeds": []}, "seeds"),
        ({"rows": ["a"]}, "study.rows"),
        ({"rows": {"a": "ffn=mlp"}}, "study.rows.a"),
        ({"rows": {"a": {"overrides": [], "sed": [1]}}}, "study.rows.a.seeds"),
        ({"contrasts": [["a", "b"]] * 4}, "3"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(write, study, cause):
    write(**study)
    with pytest.raises(OQCError, match=cause):
        load_study("mine")


def test_the_rows_of_a_grid_are_named_after_what_it_sweeps():
    sweep = read_sweep(["ffn=afbo,mlp", "epochs=1,2", "seed=0,1", "model=tiny"], multirun=True)
    named = {(job.row, job.settings.variant, job.settings.epochs) for job in sweep.jobs()}
    assert named == {(f"{ffn} epochs={n}", ffn, n) for ffn in ("afbo", "mlp") for n in (1, 2)}


def test_data_is_known_by_its_content(tmp_path, images, write):
    def runs(*paths):
        grid = [*FOLDER, f"dataset.path={','.join(f'{path}/images' for path in paths)}"]
        return {job.folder.path for job in read_sweep(grid, multirun=True).jobs()}

    shutil.copytree(tmp_path / "clean", tmp_path / "moved")
    assert len(runs("clean", "noisy")) == 2 and runs("clean") == runs("moved")
    write(rows={name: [*FOLDER, f"dataset.path={path}/images"] for name, path in {"a": "clean", "b": "noisy"}.items()})
    assert main(["sweep", "mine"]) == 0
    assert len({run.read_result().data.fingerprint for run in find_runs(tmp_path / "runs")}) == 2


def test_rows_may_give_a_value_that_the_protocol_lacks(images, write):
    rows = {name: [f"dataset.path={name}/images"] for name in ("clean", "noisy")}
    protocol = {"defaults": [{"override /dataset": "folder"}], "model": {"depth": 1}, "dataset": {"image_size": 8}}
    write(protocol, rows=rows, baseline="clean")
    assert len({row.hash for row in load_study("mine").rows}) == 2


def test_a_study_keeps_a_table_for_each_data(tmp_path, images, write):
    write(rows={"a": []})
    for path in ("clean/images", tmp_path / "noisy/images", tmp_path / "clean/images"):
        assert main(["sweep", "mine", *FOLDER, f"dataset.path={path}"]) == 0
    studies = stored(tmp_path)
    assert {study.overrides[-1] for study in studies} == {"dataset.path=clean/images", "dataset.path=noisy/images"}
    assert sorted(study.rows[0].hash for study in studies) == sorted(
        run.read_result().hash for run in find_runs(tmp_path / "runs")
    )


@pytest.mark.parametrize("finished", [True, False])
def test_a_run_under_the_name_of_format_1_is_found_by_its_data_alone(tmp_path, images, write, monkeypatch, finished):
    run = ["model=tiny", "model.depth=1", "epochs=3", "analyze=false", "checkpoint_minutes=0", *FOLDER]
    released = compose_settings([*run, "dataset.path=clean/images"])
    train(released) if finished else interrupt(monkeypatch, released, step=2)
    for path, found in (("clean", True), ("noisy", False)):
        [job] = read_sweep([*run, f"dataset.path={path}/images"], multirun=False).jobs()
        assert (job.folder.path.name == only_run(tmp_path / "runs").path.name) == found
