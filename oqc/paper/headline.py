"""The paper's two tables, CIFAR-100 and TinyImageNet, with our figures beside its own."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from oqc.paper.arms import DEFAULT_START, Arm, arms_of
from oqc.paper.published import AXES, DATASETS, FAMILY, PAPER_COLUMN, paper, paper_cell, paper_note
from oqc.report.formats import mean_and_std, scaled, with_leaks
from oqc.report.markup import Table
from oqc.report.notes import mixed, unlike_notes
from oqc.report.protocol import describe
from oqc.report.tables import seed_count, speed_column
from oqc.report.tuning import tuning_notes, untuned_notes
from oqc.report.views import RowView, StudyView


@dataclass(frozen=True)
class Headline:
    table: Table
    keys: Sequence[str]  # of the studies that it shows


def headlines(views: Sequence[StudyView], with_yours: Sequence[StudyView] | None = None) -> list[Headline]:
    """Those at the paper's size come first. To them alone the user's runs can add, in `with_yours`."""
    arms = arms_of(views)
    whole_arms = [arm for arm in (arms_of(with_yours) if with_yours else arms) if arm.source.at_paper_size]
    whole, reduced = [], []
    for dataset in DATASETS:
        best = _best_by_start(arm for arm in whole_arms if arm.dataset == dataset)
        if any(map(_finished, best)):
            whole.append(_headline(best, views))
        # The reduced table stays until each cell of the paper's has our mean ± std at its size.
        settled = {name for arm in best for name, row in _rows(arm).items() if len(row.top1) > 1}
        largest = _largest([arm for arm in arms if arm.dataset == dataset and not arm.source.at_paper_size])
        if largest and any(each.dataset == dataset and each.variant not in settled for each in paper().figures):
            reduced.append(_headline(largest, views))
    return whole + reduced


def _rows(arm: Arm) -> dict[str, RowView]:
    """The paper's variants, and the control for full OQC."""
    rows = {}
    for variant in AXES:
        if row := arm.plain(variant):
            rows[variant] = row
            if variant == "oqc_full" and (twin := arm.unprojected(row)):
                rows["oqc_full_unprojected"] = twin
    return rows


def _finished(arm: Arm) -> int:
    return sum(len(row.top1) for row in _rows(arm).values())


def _best_by_start(arms: Iterable[Arm]) -> list[Arm]:
    """For each start the arm with the most runs, and then the most variants. The default start comes first."""
    best: dict[str, Arm] = {}
    for arm in sorted(arms, key=lambda arm: (-_finished(arm), -len(_rows(arm)), len(arm.view.rows))):
        best.setdefault(arm.source.start, arm)
    return [best[start] for start in sorted(best, key=lambda start: (start != DEFAULT_START, start))]


def _largest(arms: Sequence[Arm]) -> list[Arm]:
    """Of the protocols that set an OQC variant against AFBO. Any study goes before runs that belong to none."""
    done = [(arm, {name for name, row in _rows(arm).items() if row.top1}) for arm in arms]
    comparing = [arm for arm, names in done if "afbo" in names and names.intersection(FAMILY)]
    if not comparing:
        return []
    protocol = max(comparing, key=lambda arm: (not arm.view.loose, arm.source.work, _finished(arm))).protocol
    return _best_by_start(arm for arm in arms if arm.protocol == protocol)


def _top1(row: RowView) -> str:
    return with_leaks(mean_and_std(row.top1), row.leaked) or "not run" * row.ended.empty


def _seeds(row: RowView) -> str:
    """The flag is in this cell, since a variant has a row of seeds under each start."""
    return seed_count(row) + f" (differ in {' and '.join(mixed(row))})" * bool(mixed(row))


def _headline(arms: Sequence[Arm], views: Sequence[StudyView]) -> Headline:
    """One arm for each start, side by side."""
    sides = [_rows(arm) for arm in arms]
    order = list(AXES)
    names = sorted({n for side in sides for n in side}, key=lambda n: (order.index(n.removesuffix("_unprojected")), n))
    alike = [[side[name] for side in sides if name in side] for name in names]
    params = [next(filter(None, (row.first("params") for row in rows)), None) for rows in alike]
    columns = [("Variant", names), ("Parameters", [scaled(count) for count in params])]
    notes = ["Last epoch, mean ± sample standard deviation over the seeds."]

    for arm, side in zip(arms, sides, strict=True):
        start = f"{arm.source.start} start" * (len(arms) > 1 or arm.source.start != DEFAULT_START)
        speed, speed_notes = speed_column(list(side.values()))
        cells = {
            f"Top-1 %, {start}".rstrip(", "): _top1,
            "Seeds": _seeds,
            "Images/s": speed,
        }
        columns += [(head, [cell(side[n]) if n in side else "" for n in names]) for head, cell in cells.items()]
        untuned = untuned_notes(each for each in arm.view.differences if {each.a, each.b} <= set(side.values()))
        remarks = (*speed_notes, *unlike_notes(list(side.values())), *untuned)
        notes += [f"{start}: " * bool(start) + note for note in remarks]
    columns.append((PAPER_COLUMN, [paper_cell(rows[0]) for rows in alike]))

    first = arms[0]
    notes += tuning_notes(first.view)
    notes.append(paper_note(comparable=first.source.at_paper_size))
    if not first.source.at_paper_size:
        # A study that follows this one up may hold a caveat on it.
        mention = re.compile(rf"\b{re.escape(first.view.study.name)}\b")
        followers = (v for v in views if v.started and v is not first.view and mention.search(v.study.description))
        notes += [f"See also {view.key}: {view.study.description}" for view in followers]
    protocol = describe({key: value for key, value in first.protocol.items() if key != "dataset.name"})
    size = "at the paper's size" if first.source.at_paper_size else "not the paper's protocol"
    size += ", partial data" * any(row.partial for arm in arms for row in arm.rows)
    title = (
        f"{DATASETS[first.dataset]}, {size}: {protocol} ({', '.join(dict.fromkeys(arm.view.title for arm in arms))})"
    )
    header, cells_by_column = zip(*columns, strict=True)
    table = Table(title, header, list(zip(*cells_by_column, strict=True)), notes).trimmed()
    return Headline(table, [arm.view.key for arm in arms])
