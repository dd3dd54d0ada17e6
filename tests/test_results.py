"""The committed records, against the configs that they came from."""

from pathlib import Path

import pytest

from oqc.config.compose import stored_settings
from oqc.config.overrides import choices
from oqc.records.folder import find_runs
from oqc.records.identity import run_name
from oqc.records.plan import Plan
from oqc.records.planning import plan_study
from oqc.records.result import read_stored

RUNS = Path(__file__).parents[1] / "results" / "runs"


def test_every_committed_run_opens_and_keeps_its_name():
    runs = find_runs(RUNS)
    assert runs
    for run in runs:
        settings, result = stored_settings(run.read_config()), run.read_result()
        assert run_name(settings) == run.path.name
        assert result.status == "diverged" or len(run.read_metrics()) == settings.epochs


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in choices("experiment") if name != "demo"])
def test_the_committed_plan_is_the_experiment_file(name):
    stored = RUNS / "studies" / f"{name}.json"
    assert read_stored(stored, Plan) == plan_study(name), f"oqc sweep {name} output_dir=results/runs rewrites it"
