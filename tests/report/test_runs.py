"""Which runs count, in `load_results` and in every view of it."""

import json
import shlex

import pandas as pd
import pytest

import oqc
from oqc.config.overrides import parse
from oqc.report.figures.catalog import pictures
from tests.report import simulated as sim
from tests.report.simulated import code, collect, command, config, write_runs

AFBO, LR, FULL = config("afbo"), config("oqc_lr"), config("oqc_full")


def summary(root):
    assert command("tables", root) == 0
    return pd.read_csv(root / "tables/summary.csv", dtype={"stale_seeds": str}).set_index("row")


def test_load_results_has_each_run_that_counts_once(tmp_path):
    sim.study("one", {"base": AFBO, "lr": LR}).write(tmp_path)
    sim.study("two", {"base": AFBO}, seeds=1).write(tmp_path)
    write_runs(tmp_path, AFBO, [60.0, 62.0], analyses={"gate": {"mean": [0.5]}})
    write_runs(tmp_path / "copy", AFBO, [99.0])
    write_runs(tmp_path, LR, [1.0], **code(ended=1, layer=1))
    write_runs(tmp_path, LR, [70.0, None], first_seed=1, **code(ended=2, layer=2))
    sim.folder(tmp_path, FULL, 0).config.write_text("seed: 0")

    runs = oqc.load_results(str(tmp_path)).set_index(["variant", "seed"]).sort_index()
    assert runs.groupby("variant").top1.mean().to_dict() == {"afbo": 61, "oqc_lr": 70}
    assert runs.state.tolist() == ["finished", "finished", "finished", "diverged"]
    assert runs.studies.tolist() == [("one", "two"), ("one",), ("one",), ("one",)]
    columns = ["dataset", "split", "params", "macs", "identity.epochs", "analyses.gate.mean"]
    assert runs.loc["afbo", 0][columns].tolist() == ["cifar100", "test", 6_400_000, 420_000_000, 50, [0.5]]
    assert (runs.params.dtype, runs.top1.dtype) == ("int64", "float64")
    assert oqc.load_results(tmp_path, study="two")[["row", "top1"]].values.tolist() == [["base", 60]]


def test_load_results_of_an_empty_or_wrong_folder(tmp_path):
    assert oqc.load_results(tmp_path).groupby("variant").top1.mean().empty
    with pytest.raises(oqc.OQCError, match="none"):
        oqc.load_results(tmp_path / "none")
    with pytest.raises(oqc.OQCError, match="demo"):
        oqc.load_results(tmp_path, study="demo")


@pytest.mark.parametrize(
    ("earlier", "cause"),
    [(code(ended=1, layer=1), "layer"), (code(ended=1, layer=2) | {"fingerprint": "other"}, "data")],
)
def test_seeds_that_disagree_with_the_latest_are_stale(tmp_path, capsys, earlier, cause):
    sim.study("study", {"afbo": AFBO}).write(tmp_path)
    write_runs(tmp_path, AFBO, [60.0], **code(ended=2, layer=2))
    write_runs(tmp_path, AFBO, [1.0, 2.0], first_seed=1, **earlier)
    assert summary(tmp_path).loc["afbo", ["n", "top1_mean", "stale_seeds"]].tolist() == [1, 60, "1 2"]
    text = capsys.readouterr().out
    assert any("stale" in line and cause in line for line in text.splitlines()) and "oqc sweep study" in text


def test_records_without_probes_and_last_bits_are_not_stale(tmp_path):
    write_runs(tmp_path, AFBO, [60.0])
    write_runs(tmp_path, AFBO, [61.0], first_seed=1, **code(ended=1, layer=1))
    write_runs(tmp_path, AFBO, [62.0], first_seed=2, **code(ended=2, layer=1 + 1e-7))
    found = summary(tmp_path).loc["afbo"]
    assert found.top1_mean == 61 and pd.isna(found.mixed)


def test_two_seeds_cannot_meet_in_a_mean_through_a_third(tmp_path):
    for seed, fields in enumerate([code(1, start=1), code(2, start=2), code(3, layer=1)]):
        write_runs(tmp_path, AFBO, [60.0], first_seed=seed, **fields)
    assert oqc.load_results(tmp_path).seed.tolist() == [1, 2]


def test_a_current_copy_of_a_seed_goes_before_a_stale_one(tmp_path):
    write_runs(tmp_path / "a", AFBO, [1.0], **code(ended=1, layer=1))
    write_runs(tmp_path / "b", AFBO, [60.0], **code(ended=2, layer=2))
    assert oqc.load_results(tmp_path).top1.tolist() == [60]


@pytest.mark.parametrize("planned", [True, False])
def test_nothing_is_compared_across_unlike_code(tmp_path, capsys, planned):
    if planned:
        sim.study("study", {"afbo": AFBO, "oqc_full": FULL, "oqc_lr": LR}, contrasts=[("oqc_full", "afbo")]).write(
            tmp_path
        )
    write_runs(tmp_path, AFBO, [10.0, 10.1, 10.3], **code(optimizer=1))
    write_runs(tmp_path, LR, [11.0, 11.2, 11.3], images_per_second=lambda seed: 2000.0 + seed, **code(optimizer=1))
    write_runs(tmp_path, FULL, [64.5, 64.7, 64.7], **code(optimizer=2))

    assert summary(tmp_path).delta_mean.dropna().index.tolist() == ["oqc_lr"]
    text, remedy = capsys.readouterr().out, "oqc sweep study" if planned else "oqc train"
    assert "+54" not in text and "optimizer" in text and remedy in text
    found = collect(tmp_path)
    (drawn,) = next(each for each in pictures(found.views[0]) if each.kind == "differences").arguments
    assert [each.a.name for each in drawn] == ["oqc_lr"]


@pytest.mark.parametrize("name", ["runs", "my runs", "é, (2) 'a' \"b\""])
def test_the_printed_command_names_the_folder_as_a_shell_and_hydra_read_it(tmp_path, capsys, name):
    sim.study("study", {"afbo": AFBO}).write(tmp_path / name)
    write_runs(tmp_path / name, AFBO, [60.0])
    command("tables", tmp_path)
    *words, folder = shlex.split(capsys.readouterr().out.partition("To complete the study: ")[2])
    assert words == ["oqc", "sweep", "study"] and parse(folder).value() == str(tmp_path / name)
    assert str(tmp_path) not in (tmp_path / "tables/study.md").read_text()


@pytest.mark.parametrize(("ended", "compared"), [(1, False), (3, True)])
def test_an_edit_that_a_run_noticed_does_not_count_against_later_runs(tmp_path, ended, compared):
    write_runs(tmp_path, LR, [61.0], edited_relatives=code(layer=1)["probes"], **code(ended=2))
    write_runs(tmp_path, AFBO, [60.0], **code(ended=ended, layer=2))
    assert summary(tmp_path).delta_mean.notna().any() == compared


@pytest.mark.parametrize("damage", [{"top5": "high"}, {"top5": 250}, {"images_per_second": "fast"}])
def test_a_record_with_an_impossible_figure_is_left_out(tmp_path, damage):
    first, _ = write_runs(tmp_path, AFBO, [60.0, 61.0])
    first.result.write_text(json.dumps(json.loads(first.result.read_text()) | damage))
    assert oqc.load_results(tmp_path).seed.tolist() == [1]
