"""Reads a comparison from the records, once its sweep has ended."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

from oqc.bench.cost import measure_costs
from oqc.compare.plan import Plan
from oqc.compare.shipped import Outcome
from oqc.config.overrides import key_of
from oqc.errors import OQCError
from oqc.models.seeding import seeded
from oqc.records.study import Study
from oqc.report.collection import collect
from oqc.report.comparison import Comparison
from oqc.report.exhibit import Exhibit
from oqc.report.leaderboard import entries
from oqc.report.protocol import shared
from oqc.report.views import StudyView
from oqc.sweep.history import output_dir_of
from oqc.sweep.survey import Survey
from oqc.tasks import task_for


def read_exhibit(plan: Plan, *, with_costs: bool) -> Exhibit:
    views, comparisons, sizes = [], [], plan.request.sizes
    for study, shipped, size in zip(Survey(plan.sweep).studies(), plan.shipped, sizes, strict=True):
        # Only the planned runs are read, because output_dir may hold other comparisons too.
        views.append(view := collect(*(job.folder.path for job in plan.sweep.jobs([study])), studies=[study]).views[0])
        outcomes = {outcome.entry.name: outcome for outcome in (*_trained(study, view), *shipped)}
        subject = outcomes.pop(str(study.baseline))
        costs = None
        if with_costs:
            costs = measure_costs({entry.hash: settings for entry, settings in (subject, *outcomes.values())})
        others, labels = [entry for entry, _ in outcomes.values()], [entry.label for entry, _ in shipped]
        name = _size_name(subject, size) if len(sizes) > 1 else ""
        comparisons.append(Comparison(subject.entry, others, view.metric, name, labels, costs))

    key, first = views[0].key, views[0]
    if len(views) > 1:
        key = f"{plan.request.name}-sizes-{hashlib.sha256(' '.join(v.key for v in views).encode()).hexdigest()[:6]}"
    unvaried = first.study.model_copy(
        update={"overrides": [each for each in first.study.overrides if each not in sizes[0]]}
    )
    protocol = replace(first, study=unvaried, rows=[row for view in views for row in view.rows]).protocol
    return Exhibit(key, comparisons, shared([row.identity for view in views for row in view.trials]), protocol)


def _trained(study: Study, view: StudyView) -> list[Outcome]:
    found = {entry.name: entry for entry in entries(view)}
    if lacking := [tuner.name for tuner in study.tuners if tuner.name not in found]:
        raise OQCError(f"Not all runs of {', '.join(lacking)} count. `oqc tables {output_dir_of(study)}` says why.")
    return [
        _with_kind(Outcome(found[row.name], row.settings)) for row in study.rows if row.name in found and row.settings
    ]


def _with_kind(outcome: Outcome) -> Outcome:
    """Records of older formats do not say whether a user's layer mixes tokens."""
    if outcome.entry.mixes_tokens is not None:
        return outcome
    with seeded(0):
        traits = (task := task_for(outcome.settings)).examine(task.build())
    return outcome._replace(entry=outcome.entry.model_copy(update={"mixes_tokens": traits.mixes_tokens}))


def _size_name(subject: Outcome, overrides: Sequence[str]) -> str:
    model = subject.settings.model
    assert model
    others = (each for each in overrides if key_of(each) not in ("model.depth", "model.width"))
    return ", ".join([f"Depth {model.depth}", f"width {model.width}", *others])
