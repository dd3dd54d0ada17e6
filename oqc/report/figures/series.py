"""What the figures show, taken from the records without matplotlib."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from oqc.errors import OQCError
from oqc.report.protocol import as_key, spell, telling_apart
from oqc.report.rows import BySeed, Row, differences, is_number
from oqc.report.stats import Estimate
from oqc.report.studies import Study

log = logging.getLogger(__name__)

Curve = dict[int, list[float]]  # epoch or layer -> a value a seed

_FAR = 5  # times the reach of the primary contrasts


@dataclass(frozen=True)
class Difference:
    a: Row
    b: Row
    values: BySeed
    family: int
    primary: bool

    @property
    def estimate(self) -> Estimate:
        return Estimate(tuple(self.values.values()), self.family)


def paired(study: Study) -> list[Difference]:
    """The primary contrasts, then each other row against the baseline."""
    pairs = [(a, b, study.family, True) for a, b in study.contrasts]
    if base := study.baseline:
        pairs += [(row, base, 1, False) for row in study.rows if row is not base and not study.is_primary(row, base)]
    found = [Difference(a, b, differences(a.top1, b.top1), family, primary) for a, b, family, primary in pairs]
    return [difference for difference in found if difference.values]


def dwarfs(difference: Difference, found: Sequence[Difference]) -> bool:
    """Whether every seed lies so far from zero that one axis could not also show the primary contrasts."""
    primaries = [each.estimate for each in found if each.primary]
    reach = max((abs(x) for each in primaries for x in (*each.values, *(each.interval or ()))), default=0)
    values = difference.values.values()
    return 0 < _FAR * reach < max(min(values), -max(values))


def history(row: Row) -> dict[str, Curve]:
    curves: dict[str, Curve] = {"top1": defaultdict(list), "train_loss": defaultdict(list)}
    for seed in row.top1:
        try:
            lines = row.runs[seed].folder.read_metrics()
        except OQCError as error:
            log.warning("Left out of the learning curves: %s", error)
            continue
        for line in lines:
            for key, curve in curves.items():
                if isinstance(line, dict) and is_number(line.get("epoch")) and is_number(line.get(key)):
                    curve[line["epoch"]].append(line[key])
    return curves


def by_layer(row: Row, *path: str) -> Curve:
    curve: Curve = defaultdict(list)
    for values in row.layers(*path).values():
        for layer, value in enumerate(values, 1):
            curve[layer].append(value)
    return curve


def rank_series(rows: Sequence[Row]) -> dict[str, list[Row]]:
    """By label, each set of two or more rows that differ in the rank alone, lowest first."""
    groups = defaultdict(list)
    rest = {
        row: {k: v for k, v in row.identity.items() if k not in ("ffn.rank", "ffn.reduction_factor")} for row in rows
    }
    for row in rows:
        if "ffn.rank" in row.identity:
            groups[as_key(rest[row])].append(row)
    series = [sorted(group, key=lambda row: row.identity["ffn.rank"]) for group in groups.values() if len(group) > 1]
    labelled = {}
    for group in series:
        first = group[0]
        keys = telling_apart([rest[other[0]] for other in series if other[0].variant == first.variant])
        keys += [key for key in first.departures if key not in (*keys, "ffn.rank")]
        labelled[f"{first.variant} {spell(first.identity, keys)}".strip()] = group
    return labelled
