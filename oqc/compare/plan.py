"""What a comparison takes from the shipped leaderboard, and what it has to train."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from oqc.config.compose import compose_template
from oqc.config.dataset import is_text
from oqc.config.overrides import CONFIG_NAME, check, key_of, seeds_of
from oqc.config.settings import Settings
from oqc.errors import OQCError
from oqc.models.seeding import seeded
from oqc.records import leaderboard
from oqc.records.code import changed_parts
from oqc.records.leaderboard import STUDIES, Entry, Leaderboard
from oqc.records.result import read_stored
from oqc.records.search import as_point
from oqc.records.study import Row, Study
from oqc.report.collection import collect
from oqc.report.comparison import Comparison
from oqc.report.formats import file_name
from oqc.report.leaderboard import entries
from oqc.report.protocol import shared as common
from oqc.sweep.history import output_dir_of
from oqc.sweep.jobs import Sweep
from oqc.sweep.launcher import is_hydras, read_launcher
from oqc.sweep.rows import compose_row
from oqc.sweep.studies import compose_study, read_study
from oqc.sweep.survey import Survey
from oqc.tasks import task_for
from oqc.training.probe import probe_run

log = logging.getLogger(__name__)

# Keys of `ffn` that would make the comparison unfair if they held for one layer alone.
_FOR_ALL_LAYERS = ("ffn.match=macs", "ffn.init=stock", "ffn.gccm_order=by_chunk")


@dataclass(frozen=True)
class Plan:
    sweep: Sweep  # it has one study, whose baseline is the user's layer
    overrides: Sequence[str]  # they compose the user's layer under the protocol
    shipped: Sequence[Entry]

    def comparison(self) -> Comparison:
        """Read the comparison from the records, once the sweep has ended."""
        (study,) = Survey(self.sweep).studies()
        # Only the planned runs are read, because output_dir may hold other comparisons too.
        folders = (job.folder.path for job in self.sweep.jobs([study]))
        root, view = output_dir_of(study), collect(*folders, studies=[study]).views[0]
        trained = {entry.name: entry for entry in entries(view)}
        if lacking := [tuner.name for tuner in study.tuners if tuner.name not in trained]:
            raise OQCError(f"Not all runs of {', '.join(lacking)} count. `oqc tables {root}` says why.")
        assert study.baseline
        subject, names = trained.pop(study.baseline), [entry.name for entry in self.shipped]
        baselines, trials = [*trained.values(), *self.shipped], common([row.identity for row in view.trials])
        return Comparison(view.key, subject, baselines, names, trials, view.protocol, view.split, view.metric)


def plan(overrides: Sequence[str], against: Sequence[str]) -> Plan:
    """Overrides of `ffn` make the user's layer. All others change the protocol, for the baselines too."""
    parts = defaultdict(list)
    for override in overrides:
        group = "hydra" if is_hydras(override) else key_of(override).partition(".")[0]
        is_shared = group not in ("hydra", "ffn", "seed", "experiment") or override.lstrip("+") in _FOR_ALL_LAYERS
        parts["shared" if is_shared else group].append(override)
    layer, shared = parts["ffn"], parts["shared"]
    data = compose_template([each for each in shared if key_of(each) in ("dataset", CONFIG_NAME)]).values["dataset"]
    task = "text" if is_text(data) else "images"
    protocol = STUDIES[task]
    if parts["experiment"]:
        raise OQCError(f"A comparison runs under the study {protocol}. Change that with overrides, such as epochs=30.")
    if "holdout" in map(key_of, shared):
        raise OQCError("A comparison makes its own validation split. Set its share with +study.search.holdout=0.2.")
    if not (choices := [check(each).partition("=")[2] for each in layer if key_of(each) == "ffn"]):
        raise OQCError("Name the layer to compare, as in `oqc compare ffn=mine`. docs/compare.md shows how.")
    name = " ".join([choices[-1], *(each for each in layer if key_of(each) != "ffn")])
    baselines = {baseline: [check(f"ffn={baseline}")] for baseline in against if baseline != name}

    study = read_study(protocol, shared)
    seeds = seeds_of(parts["seed"]) or list(dict.fromkeys(study.seeds or []))
    shipped = _shipped(task, study, shared, seeds, but=name)
    trained = {name: layer} | {
        baseline: own for baseline, own in baselines.items() if baseline not in {e.name for e in shipped}
    }
    if len(trained) + len(shipped) < 2:
        raise OQCError(f"{name} has no baseline. Name some with --against.")
    facts = {
        "name": f"compare-{file_name(name)}",
        "description": f"{name} against other feed-forward layers, each with its own learning rate.",
        "rows": [Row(name=row, seeds=seeds, overrides=own) for row, own in trained.items()],
        "baseline": name,
        "compared": [*layer, *parts["seed"], "--against", ",".join(against)],
    }
    study = compose_study(study.model_copy(update=facts), protocol, shared)
    sweep = Sweep([], (), studies=[study], launcher=read_launcher(parts["hydra"], [protocol], multirun=True))
    return Plan(sweep.named(), [f"experiment={protocol}", *shared, *layer], shipped)


def _shipped(task: str, study: Study, shared: Sequence[str], seeds: Sequence[int], but: str) -> list[Entry]:
    """The shipped results that training here would only repeat. It logs why the others do not apply."""
    board = read_stored(leaderboard.SHIPPED[task], Leaderboard)
    valid, changed, own = [], defaultdict(list), {row.name: row.overrides for row in study.rows}
    for entry in (entry for entry in board.entries if entry.name != but):
        chosen = (f"{key}={value}" for key, value in as_point(entry.setting).items())
        row = compose_row([f"experiment={study.name}", *shared, *own.get(entry.name, [f"ffn={entry.name}"]), *chosen])
        assert row.settings
        same_protocol = row.hash == entry.hash and board.search == study.search and set(seeds) <= entry.by_seed.keys()
        if change := _changes(entry, row.settings) if same_protocol else "protocol":
            changed[change].append(entry.name)
        else:
            valid.append(entry.model_copy(update={"by_seed": {seed: entry.by_seed[seed] for seed in seeds}}))
    if not board.entries:
        log.info("This release ships no results of %s.", study.name)
    for change, names in changed.items():
        log.info("The shipped results of %s do not apply: the %s changed.", ", ".join(names), change)
    if valid:
        log.info("Using the shipped results of %s.", ", ".join(entry.name for entry in valid))
    return valid


def _changes(entry: Entry, settings: Settings) -> str:
    task = task_for(settings)
    if task.prepare() != entry.data:
        return "data"
    with seeded(0):
        parts = changed_parts(entry.probes, probe_run(task, task.build()))
    return f"code ({', '.join(parts)})" if parts else ""
