"""The committed records, against the configs that they came from."""

from pathlib import Path

import pytest

from oqc.config.compose import stored_settings
from oqc.config.overrides import choices
from oqc.models.seeding import seeded
from oqc.records.code import changed_parts
from oqc.records.folder import find_runs
from oqc.records.identity import run_name
from oqc.records.leaderboard import SHIPPED, STUDIES, Leaderboard
from oqc.records.result import read_stored
from oqc.records.study import read_plan
from oqc.report.collection import collect
from oqc.report.leaderboard import entries
from oqc.sweep.jobs import read_sweep
from oqc.sweep.rows import compose_row
from oqc.sweep.studies import read_study
from oqc.sweep.survey import Survey
from oqc.tasks import task_for
from oqc.training.probe import probe_run

RUNS = Path(__file__).parents[1] / "results" / "runs"


def test_every_committed_run_opens_keeps_its_name_and_had_the_official_data():
    runs = find_runs(RUNS)
    assert runs
    for run in runs:
        settings, result = stored_settings(run.read_config()), run.read_result()
        assert run_name(settings) == run.path.name
        assert result.data.fingerprint == task_for(settings).official_fingerprint
        assert result.status == "diverged" or len(run.read_metrics()) == settings.epochs


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in choices("experiment") if name != "demo"])
def test_the_committed_plan_is_the_experiment_file(name):
    stored = read_plan(RUNS / "studies" / f"{name}.json")
    words = [f"experiment={name}", *stored.overrides, f"output_dir='{RUNS}'"]
    (now,) = Survey(read_sweep(words, multirun=True)).studies()
    since_format_1 = {"format_version", "seeds", "added_seeds", "named_before"}
    assert stored.model_dump(exclude=since_format_1) == now.model_dump(exclude=since_format_1)
    assert all(now.is_primary(a, b) for a, b in now.contrasts if now.hashes(a, b))  # once a search has decided both
    if now.paper_protocol:
        assert {len(row.seeds) for row in now.rows if any(row.name in pair for pair in now.contrasts)} == {5}


@pytest.mark.slow
@pytest.mark.parametrize(("task", "study"), STUDIES.items())
def test_the_shipped_leaderboard_is_the_records_and_stands_for_todays_code(task, study):
    shipped = read_stored(SHIPPED[task], Leaderboard).entries
    assert shipped == [entry for view in collect(RUNS).views if view.key == study for entry in entries(view)]
    assert not any(entry.old_order for entry in shipped)
    overrides = {row.name: row.overrides for row in read_study(study, []).rows}
    for entry in shipped:
        row = compose_row([f"experiment={study}", *overrides[entry.name], entry.setting])
        with seeded(0):
            probes = probe_run(task_for(row.settings), task_for(row.settings).build())
        assert row.hash == entry.hash and not changed_parts(entry.probes, probes)
