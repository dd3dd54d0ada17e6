"""The comparisons that each kind of claim asks of an arm."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from oqc.records.benchmark import Benchmark, BenchmarkEntry
from oqc.records.result import Result
from oqc.report.claims.arms import Arm, Source
from oqc.report.claims.verdicts import Exceeds, Part, Vanishes, Verdict, combine
from oqc.report.paper import DEPTH, FAMILY, WIDTH, departures, paper
from oqc.report.rows import BySeed, Row, differences
from oqc.report.speed import compared, conditions

KEPT = 0.75  # "nearly all" of a gain; the rest is the equivalence margin
GATE_VARIATION = 1.0  # percent of its mean, below which a gate counts as constant

Side = Row | str  # a row, or the name of one that the arm lacks


@dataclass(frozen=True)
class Evidence:
    source: Source
    parts: Sequence[Part]

    @property
    def verdict(self) -> Verdict:
        return combine(self.parts)

    @property
    def exploratory(self) -> bool:
        """Whether the verdict rests on a comparison that was not named beforehand."""
        tested = [part for part in self.parts if isinstance(part, Exceeds) and part.verdict != "not run"]
        if against := [part for part in tested if part.verdict == "contradicted"]:
            return not any(part.primary for part in against)
        return not all(part.primary for part in tested)

    @property
    def unmeasured(self) -> bool:
        """Whether the runs are all there and only the measurement is missing, so that a sweep would add nothing."""
        rows = [row for part in self.parts for row in part.rows if row]
        done = all(row.results and not row.awaits_seeds for row in rows)
        return self.verdict == "not run" and bool(rows) and done


def paper_gain(dataset: str, a: str, b: str) -> float | None:
    first, second = paper().figure(dataset, a), paper().figure(dataset, b)
    return first.top1 - second.top1 if first and second else None


def paper_speedup() -> float:
    """In percent: OQC-LR over full OQC."""
    speeds = {f.variant: f.images_per_second for f in paper().figures if f.images_per_second}
    return 100 * (speeds["oqc_lr"] / speeds["oqc_full"] - 1)


def above(arm: Arm, pairs: Sequence[tuple[Side, Side]], *measure: str, digits: int = 2) -> Iterator[Evidence]:
    """In each pair the first is above the second: in top-1, or in the analysis `measure`."""
    parts = []
    for a, b in pairs:
        label = " − ".join(side if isinstance(side, str) else side.name for side in (a, b))
        if isinstance(a, str) or isinstance(b, str):
            parts.append(Exceeds(label, {}, [None]))
            continue
        values = differences(*(row.measure(*measure) if measure else row.top1 for row in (a, b)))
        primary = not measure and arm.study.is_primary(a, b)
        # An exploratory comparison never passes more easily than a primary one.
        family = arm.study.family if primary else max(arm.study.family, len(pairs))
        known = not measure and a.is_plain() and b.is_plain()
        theirs = paper_gain(arm.dataset, a.variant, b.variant) if known else None
        parts.append(Exceeds(label, values, (a, b), family, primary, paper=theirs, digits=digits))
    if any(all(part.rows) for part in parts):
        yield Evidence(arm.source, parts)


def variants_above(
    arm: Arm, winners: Sequence[str], losers: Sequence[str], *measure: str, digits: int = 2
) -> Iterator[Evidence]:
    pairs = [(arm.plain(a) or a, arm.plain(b) or b) for a in winners for b in losers if a != b]
    return above(arm, pairs, *measure, digits=digits)


def keeps_the_gain(arm: Arm) -> Iterator[Evidence]:
    lr, full, afbo = (arm.plain(variant) for variant in ("oqc_lr", "oqc_full", "afbo"))
    if not (lr and afbo):
        return
    gain = next(above(arm, [(lr, afbo)])).parts[0]
    own, whole = differences(lr.top1, afbo.top1), differences(full.top1 if full else {}, afbo.top1)
    values = differences(own, {seed: KEPT * value for seed, value in whole.items()})
    theirs = [paper_gain(arm.dataset, variant, "afbo") or 0 for variant in ("oqc_lr", "oqc_full")]
    label, family = "gain of oqc_lr − ¾ gain of oqc_full", max(arm.study.family, 2)
    kept = Exceeds(label, values, (lr, full, afbo), family, paper=theirs[0] - KEPT * theirs[1])
    yield Evidence(arm.source, [gain, kept])


def rises_with_rank(arm: Arm) -> Iterator[Evidence]:
    rows = arm.by_rank("oqc_full")
    if len(rows) >= 3:
        # The last pair catches a steady fall whose single steps are too small to show.
        yield from above(arm, [*((high, low) for low, high in pairwise(rows)), (rows[-1], rows[0])])


def peaks_at_rank(arm: Arm) -> Iterator[Evidence]:
    rows = arm.by_rank("oqc_lr")
    if peak := next((row for row in rows if row.is_plain()), None):
        others: list[Side] = [row for row in rows if row is not peak]
        others += ["a lower rank"] * (peak is rows[0]) + ["a higher rank"] * (peak is rows[-1])
        yield from above(arm, [(peak, other) for other in others])


def overlap_vanishes(arm: Arm) -> Iterator[Evidence]:
    parts = []
    for row in arm.rows:
        if row.identity.get("ffn.project") and row.identity.get("ffn.space"):
            after = {seed: max(layers) for seed, layers in row.layers("overlap", "after").items()}
            parts.append(Vanishes(row.name, after, row.measure("overlap", "before"), [row]))
    if parts:
        yield Evidence(arm.source, [part for part in parts if part.values] or parts)


def gate_varies(arm: Arm) -> Iterator[Evidence]:
    if row := arm.plain("oqc_dynamic"):
        mean, std = row.measure("gate", "mean"), row.measure("gate", "std")
        values = {seed: 100 * std[seed] / mean[seed] for seed in std if mean.get(seed)}
        label, family = f"spread / mean of {row.name}'s gate", arm.study.family
        part = Exceeds(label, values, [row], family, bound=GATE_VARIATION, digits=1, unit="%")
        yield Evidence(arm.source, [part])


def projection_helps(arm: Arm) -> Iterator[Evidence]:
    for row in filter(None, map(arm.plain, FAMILY)):
        if twin := arm.unprojected(row):
            yield from above(arm, [(row, twin)])


def faster_in_runs(arm: Arm) -> Iterator[Evidence]:
    lr, full = arm.plain("oqc_lr"), arm.plain("oqc_full")
    if not (lr and full):
        return
    theirs = {result.seed: result for result in full.finished}
    values: BySeed = {}
    for ours in lr.finished:
        other = theirs.get(ours.seed)
        if other and ours.images_per_second and other.images_per_second and _setup(ours) == _setup(other):
            values[ours.seed] = 100 * (ours.images_per_second / other.images_per_second - 1)
    yield Evidence(arm.source, [_faster(values, arm.dataset, (lr, full), arm.study.family)])


def faster_in_benchmark(benchmark: Benchmark) -> Iterator[Evidence]:
    """The direct form comes first: it is the formula as the paper gives it."""
    for full, lr in sorted(compared(benchmark.entries), key=lambda pair: bool(pair[0].factored)):
        if _is(full, "oqc_full") and _is(lr, "oqc_lr") and full.train and lr.train:
            rounds = zip(lr.train.rounds, full.train.rounds, strict=False)
            values = {number: 100 * (a / b - 1) for number, (a, b) in enumerate(rounds, 1)}
            form = "factored" if lr.factored else "direct"
            model = lr.model_identity or {}
            source = Source(
                title=f"{benchmark.dataset} benchmark of {benchmark.model} on {benchmark.hardware.name}, {form} form",
                at_paper_size=(model.get("model.depth"), model.get("model.width")) == (DEPTH, WIDTH),
                gist=conditions(benchmark, lr),
                protocol=f"training steps for {benchmark.dataset}",
                work=max(entry.macs for entry in benchmark.entries),
                unit="round",
            )
            yield Evidence(source, [_faster(values, benchmark.dataset)])


def _faster(values: BySeed, dataset: str, rows: Sequence[Row] = (), family: int = 1) -> Exceeds:
    theirs = paper_speedup() if dataset == "cifar100" else None
    return Exceeds("oqc_lr's speed over oqc_full's", values, rows, family, paper=theirs, digits=1, unit="%")


def _is(entry: BenchmarkEntry, variant: str) -> bool:
    return entry.variant == variant and not departures(variant, entry.model_identity or {})


def _setup(result: Result) -> object:
    return result.hardware, result.precision, result.compiled
