"""What each layer of a table costs to train, measured now and side by side with the MLP."""

import logging
from collections.abc import Mapping
from dataclasses import replace

from oqc.bench.contender import warm_up
from oqc.bench.meters import repeated, take_turns
from oqc.bench.ours import step_on_noise
from oqc.config.compose import stored_settings, with_mlp
from oqc.config.settings import Settings
from oqc.records.benchmark import Speed
from oqc.records.folder import RunFolder
from oqc.records.result import DataFacts
from oqc.report.costs import Cost, Costs
from oqc.report.formats import counted, machine
from oqc.report.views import StudyView
from oqc.tasks import task_for
from oqc.training.runtime import choose_device, describe_hardware, prepare_device

log = logging.getLogger(__name__)

_ROUNDS, _SECONDS = 7, 0.5


def with_costs(view: StudyView) -> StudyView:
    """Measure the layers of a table as its runs had configured them. Trials and adapters are left out."""
    rows = (row for row in view.rows if len(row.ended) and "ffn.name" in row.identity and not row.trial_of)
    if not (view.started and (runs := {row.hash: RunFolder(row.first("folder")) for row in rows})):
        return view
    here = {"device": "auto", "precision": "auto"}  # they may have run on another machine
    layers = {hash: stored_settings(run.read_config() | here) for hash, run in runs.items()}
    return replace(view, costs=measure_costs(layers, next(iter(runs.values())).read_result().data))


def measure_costs(layers: Mapping[str, Settings], recorded: DataFacts | None = None) -> Costs:
    """`layers` are by hash. All take the batch size, precision and compilation of the MLP in the first one's model."""
    mlp = with_mlp(next(iter(layers.values())))
    prepare_device(device := choose_device(mlp.device))
    log.info("Measuring the cost of %s. Keep the machine idle.", counted(len(layers), "layer"))
    per_epoch = recorded.train // mlp.dataset.example_size if recorded else task_for(mlp).planned_examples()
    batch_size = min(mlp.batch_size, per_epoch)

    def model_of(settings: Settings) -> str:
        parts = {"model", "ffn", "optimizer", "dataset"}
        return settings.model_dump_json(include=parts, exclude={"ffn": {"label"}, "optimizer": {"lr"}})

    tasks = map(task_for, layers.values())
    whole_batch = any(task.examine(task.build(recorded)).needs_whole_batch for task in tasks)
    shared = {"batch_size": batch_size, "micro_batch": batch_size if whole_batch else "auto"}

    runtime, steps, peaks = None, {}, {}
    for key, settings in {model_of(each): each for each in (mlp, *layers.values())}.items():
        sized = settings.model_copy(update=shared)
        trainer, step, _ = step_on_noise(sized, device, mlp.epochs * per_epoch, recorded, runtime)
        runtime = trainer.runtime
        steps[key], peaks[key] = repeated(step, device), warm_up(step, trainer.model, trainer.optimizers, device)
    rates = take_turns({key: (timed, _SECONDS) for key, timed in steps.items()}, _ROUNDS)
    costs = {key: Cost(Speed.of([batch_size * rate for rate in rates[key]]), peaks[key]) for key in steps}
    assert runtime
    how = f"{runtime.precision}{', compiled' * runtime.compiled}, batch {batch_size}"
    setup = f"{machine(describe_hardware(device))}, {how}"
    return Costs(costs[model_of(mlp)], {hash: costs[model_of(each)] for hash, each in layers.items()}, setup)
