"""Runs that belong to no study get one table for each protocol."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import pandas as pd

from oqc.records.study import Row, Study
from oqc.report.formats import file_name
from oqc.report.protocol import as_key, as_overrides, protocol_of, telling_apart
from oqc.report.runs import OUTCOMES
from oqc.report.views import RowView, StudyView

DEFAULT_BASELINES = ("afbo", "mlp", "linear_probe")


def unplanned_views(runs: pd.DataFrame, planned: set[str], view_of: Callable[[Row], RowView]) -> list[StudyView]:
    """Rows of studies join the table of their protocol. Rows that are alone in their protocol share one table."""
    stored: dict[str, Row] = {}
    by_protocol = defaultdict(list)
    for hash, lines in runs[runs["state"].isin(OUTCOMES)].groupby("hash"):
        first = lines.iloc[0]
        facts = {name: first[name] for name in ("task", "variant", "dataset", "hash", "identity")}
        stored[str(hash)] = row = Row(name=first["variant"], seeds=list(lines["seed"]), **facts)
        by_protocol[row.task, row.dataset, first["split"], as_key(protocol_of(row.identity))].append(row)
    groups: dict[tuple[str, str, str, str], list[RowView]] = defaultdict(list)
    for (task, dataset, split, protocol), found in by_protocol.items():
        if any(row.hash not in planned for row in found):
            groups[task, dataset, split, protocol if len(found) > 1 else ""] += map(view_of, found)

    views = []
    for (_, dataset, split, protocol), group in sorted(groups.items()):
        peers = [protocol_of(g[0].identity) for (_, d, s, p), g in groups.items() if p and (d, s) == (dataset, split)]
        detail = as_overrides(group[0].identity, telling_apart(peers)) if protocol else "other protocols" * bool(peers)
        key = f"runs-{file_name(dataset)}-{hashlib.sha256(f'{split}{protocol}'.encode()).hexdigest()[:6]}"
        rows = _named(group)
        study = Study(name=key, key=key, rows=[stored[row.hash].model_copy(update={"name": row.name}) for row in rows])
        view = StudyView(study, key, f"runs on {dataset}" + f" ({detail})" * bool(detail), rows, None)
        baselines = (view.find(name) for name in DEFAULT_BASELINES if protocol)
        views.append(replace(view, baseline=next(filter(None, baselines), None)))
    return views


def _named(rows: Sequence[RowView]) -> list[RowView]:
    """Name each row by its variant and the settings that set it apart, and put the usual baselines first."""
    protocol_keys = telling_apart([protocol_of(row.identity) for row in rows])
    named = []
    for variant in {row.variant for row in rows}:
        alike = [row for row in rows if row.variant == variant]
        known = [*protocol_keys, *(key for row in alike for key in row.departures)]
        further = telling_apart([row.identity for row in alike], known)
        for row in alike:
            keys = dict.fromkeys([*protocol_keys, *row.departures, *further])
            named.append(replace(row, name=f"{variant} {as_overrides(row.identity, keys)}".strip()))
    return sorted(named, key=lambda row: (row.variant not in DEFAULT_BASELINES, _naturally(row.name)))


def _naturally(name: str) -> list[str | float]:
    """Sorts rank 8 before rank 16."""
    return [float(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+(?:\.\d+)?)", name))]
