"""A comparison as a sweep: one study for each size, with a row for each layer that has no shipped result."""

from collections.abc import Sequence
from dataclasses import dataclass

from oqc.compare.request import Request
from oqc.compare.shipped import Outcome, shipped_outcomes
from oqc.config.compose import compose_template
from oqc.config.dataset import is_text
from oqc.config.overrides import CONFIG_NAME, key_of, seeds_of
from oqc.errors import OQCError
from oqc.records.labels import label_of
from oqc.records.leaderboard import STUDIES
from oqc.records.study import Row, Study
from oqc.sweep.jobs import Sweep
from oqc.sweep.launcher import read_launcher
from oqc.sweep.rows import compose_row
from oqc.sweep.studies import check_search, compose_study, read_study


@dataclass(frozen=True)
class Plan:
    request: Request
    experiment: str
    sweep: Sweep  # the baseline of its studies is the user's layer
    shipped: Sequence[Sequence[Outcome]]  # for each study

    @property
    def own_layers(self) -> dict[str, list[str]]:
        """The overrides that compose each of the user's layers, at the first size."""
        shared = [f"experiment={self.experiment}", *self.request.protocol, *self.request.sizes[0]]
        return {name: [*shared, *own] for name, own in self.request.layers.items()}


def plan(request: Request) -> Plan:
    data = compose_template([each for each in request.protocol if key_of(each) in ("dataset", CONFIG_NAME)])
    task = "text" if is_text(data.values["dataset"]) else "images"
    studies, shipped = zip(
        *(_at_size(request, task, [*request.protocol, *size]) for size in request.sizes), strict=True
    )
    launcher = read_launcher(request.launcher, [STUDIES[task]], multirun=True)
    return Plan(request, STUDIES[task], Sweep([], (), studies=list(studies), launcher=launcher).named(), shipped)


def _at_size(request: Request, task: str, overrides: list[str]) -> tuple[Study, list[Outcome]]:
    study = read_study(STUDIES[task], overrides)
    seeds = seeds_of(request.seeds) or list(dict.fromkeys(study.seeds or []))

    assert study.search
    for own in (request.layers | request.baselines).values():  # before the shipped results need the data
        check_search(study.name, study.search, [*overrides, *own])

    def composed(own: Sequence[str]) -> Row:
        return compose_row([f"experiment={study.name}", *overrides, *own])

    plain = {name: composed(own) for name, own in (request.layers | request.baselines).items()}
    # A value of an ablation may give a baseline itself, which must not be compared with itself.
    hashes = {plain[name].hash for name in request.layers}
    baselines = {name: own for name, own in request.baselines.items() if plain[name].hash not in hashes}
    own_choices = {f"ffn={plain[name].variant}" for name in request.layers}
    # Across sizes, only the baselines that were asked for can be followed.
    offered = (row for row in study.rows if len(request.sizes) == 1 or row.name in baselines)
    wanted = {
        row.name for row in offered if row.overrides[0] not in own_choices or composed(row.overrides).hash not in hashes
    } - request.layers.keys()
    shipped = shipped_outcomes(task, study, overrides, seeds, wanted)
    known = {entry.name for entry, _ in shipped}
    layers = request.layers | {name: own for name, own in baselines.items() if name not in known}
    if len(layers) + len(shipped) < 2:
        raise OQCError(f"{next(iter(layers))} has no baseline. Name some with --against.")

    # In an ablation, the differences are taken from the layer as its file has it, or else from the first value.
    as_in_its_file = "ffn" in map(key_of, request.unvaried) and composed(request.unvaried).hash
    subject = min(request.layers, key=lambda name: plain[name].hash != as_in_its_file)
    rows = [
        Row(
            name=name,
            label=label_of(name, name.partition(" ")[0], plain[name].label),
            seeds=seeds,
            overrides=own,
            search=request.search if name in request.layers else None,
        )
        for name, own in layers.items()
    ]
    (label,) = (row.label for row in rows if row.name == subject)
    facts = {
        "name": request.name,
        "description": f"{label} against other feed-forward layers, each with its own learning rate.",
        "rows": rows,
        "baseline": subject,
        "compared": request.words,
    }
    return compose_study(study.model_copy(update=facts), study.name, overrides), shipped
