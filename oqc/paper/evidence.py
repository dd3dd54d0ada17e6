"""The comparisons that each kind of claim asks of an arm."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from oqc.paper.arms import Arm, Source
from oqc.paper.published import FAMILY, departures, has_papers_shape, is_plain, paper_gain, paper_speedup
from oqc.paper.verdicts import Exceeds, Part, Vanishes, Verdict, combine
from oqc.records.benchmark import Benchmark, BenchmarkEntry
from oqc.report.formats import machine
from oqc.report.speed import compared
from oqc.report.stats import BySeed, minus
from oqc.report.views import TO_DO, RowView, changed_code, differences

KEPT = 0.75  # "nearly all" of a gain; the rest is the equivalence margin
GATE_VARIATION = 1.0  # percent of its mean, below which a gate counts as constant

Side = RowView | str  # a row, or the name of one that the arm lacks


@dataclass(frozen=True)
class Evidence:
    source: Source
    parts: Sequence[Part]

    @property
    def verdict(self) -> Verdict:
        return combine(self.parts)

    @property
    def made(self) -> list[Part]:
        """The comparisons that could be made."""
        return [part for part in self.parts if part.verdict != "not run"]

    @property
    def rows(self) -> list[RowView]:
        """Those behind the verdict."""
        return list(dict.fromkeys(row for part in self.made for row in part.rows if row))

    @property
    def exploratory(self) -> bool:
        """Whether the verdict rests on a comparison that was not named beforehand."""
        tested = [part for part in self.made if isinstance(part, Exceeds)]
        if against := [part for part in tested if part.verdict == "contradicted"]:
            return not any(part.primary for part in against)
        return not all(part.primary for part in tested)

    @property
    def changed_code(self) -> list[str]:
        """What kept comparisons from being made although their rows have runs."""
        rows = ([row for row in part.rows if row] for part in self.parts)
        return sorted({name for each in rows for name in changed_code(each)})

    @property
    def unmeasured(self) -> bool:
        """Whether the runs are all there and only the measurement is missing, so that a sweep would add nothing."""
        rows = [row for part in self.parts for row in part.rows if row]
        done = all(len(row.ended) and not awaits_seeds(row) for row in rows)
        return not self.made and bool(rows) and done and not self.changed_code


def awaits_seeds(row: RowView) -> bool:
    return bool(set(row.planned).intersection(row.seeds("damaged", *TO_DO)))


def above(arm: Arm, pairs: Sequence[tuple[Side, Side]], measure: str = "top1", digits: int = 2) -> Iterator[Evidence]:
    """In each pair the first is above the second."""
    study = arm.view.study
    parts = []
    for a, b in pairs:
        label = " − ".join(side if isinstance(side, str) else side.name for side in (a, b))
        if isinstance(a, str) or isinstance(b, str):
            parts.append(Exceeds(label, {}, [None]))
            continue
        primary = measure == "top1" and study.is_primary(a.name, b.name)
        # An exploratory comparison never passes more easily than a primary one.
        family = study.family if primary else max(study.family, len(pairs))
        known = measure == "top1" and is_plain(a) and is_plain(b)
        theirs = paper_gain(arm.dataset, a.variant, b.variant) if known else None
        parts.append(Exceeds(label, differences(a, b, measure), (a, b), family, primary, paper=theirs, digits=digits))
    if any(all(part.rows) for part in parts):
        yield Evidence(arm.source, parts)


def variants_above(
    arm: Arm, winners: Sequence[str], losers: Sequence[str], measure: str = "top1", digits: int = 2
) -> Iterator[Evidence]:
    pairs = [(arm.plain(a) or a, arm.plain(b) or b) for a in winners for b in losers if a != b]
    return above(arm, pairs, measure, digits)


def keeps_the_gain(arm: Arm) -> Iterator[Evidence]:
    lr, full, afbo = (arm.plain(variant) for variant in ("oqc_lr", "oqc_full", "afbo"))
    if not (lr and afbo):
        return
    gain = next(above(arm, [(lr, afbo)])).parts[0]
    whole = differences(full, afbo) if full and not changed_code([full, lr]) else {}
    values = minus(gain.values, {seed: KEPT * value for seed, value in whole.items()})
    theirs = [paper_gain(arm.dataset, variant, "afbo") or 0 for variant in ("oqc_lr", "oqc_full")]
    label, family = "gain of oqc_lr − ¾ gain of oqc_full", max(arm.view.study.family, 2)
    kept = Exceeds(label, values, (lr, full, afbo), family, paper=theirs[0] - KEPT * theirs[1])
    yield Evidence(arm.source, [gain, kept])


def rises_with_rank(arm: Arm) -> Iterator[Evidence]:
    rows = arm.by_rank("oqc_full")
    if len(rows) >= 3:
        # The last pair catches a steady fall whose single steps are too small to show.
        yield from above(arm, [*((high, low) for low, high in pairwise(rows)), (rows[-1], rows[0])])


def peaks_at_rank(arm: Arm) -> Iterator[Evidence]:
    rows = arm.by_rank("oqc_lr")
    if peak := next((row for row in rows if is_plain(row)), None):
        others: list[Side] = [row for row in rows if row is not peak]
        others += ["a lower rank"] * (peak is rows[0]) + ["a higher rank"] * (peak is rows[-1])
        yield from above(arm, [(peak, other) for other in others])


def overlap_vanishes(arm: Arm) -> Iterator[Evidence]:
    parts = []
    for row in arm.rows:
        if row.identity.get("ffn.project") and row.identity.get("ffn.space"):
            after = {seed: max(layers) for seed, layers in row.layers("analyses.overlap.after").items()}
            parts.append(Vanishes(row.name, after, row.measure("analyses.overlap.before"), [row]))
    if parts:
        yield Evidence(arm.source, [part for part in parts if part.values] or parts)


def gate_varies(arm: Arm) -> Iterator[Evidence]:
    if row := arm.plain("oqc_dynamic"):
        mean, std = row.measure("analyses.gate.mean"), row.measure("analyses.gate.std")
        values = {seed: 100 * std[seed] / mean[seed] for seed in std if mean.get(seed)}
        label, family = f"spread / mean of {row.name}'s gate", arm.view.study.family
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
    gains, theirs = differences(lr, full, "images_per_second"), full.measure("images_per_second")
    values = {seed: 100 * gain / theirs[seed] for seed, gain in gains.items() if lr.setups[seed] == full.setups[seed]}
    yield Evidence(arm.source, [_faster(values, arm.dataset, (lr, full), arm.view.study.family)])


def faster_in_benchmark(benchmark: Benchmark) -> Iterator[Evidence]:
    """The direct form comes first: it is the formula as the paper gives it."""
    for full, lr in sorted(compared(benchmark.entries), key=lambda pair: bool(pair[0].factored)):
        if _is(full, "oqc_full") and _is(lr, "oqc_lr") and full.train and lr.train:
            rounds = zip(lr.train.rounds, full.train.rounds, strict=False)
            values = {number: 100 * (a / b - 1) for number, (a, b) in enumerate(rounds, 1)}
            form = "factored" if lr.factored else "direct"
            mode = "compiled" if lr.compiled else "eager"
            source = Source(
                title=f"{benchmark.dataset} benchmark of {benchmark.model} on {benchmark.hardware.name}, {form} form",
                at_paper_size=has_papers_shape(lr.model_identity or {}),
                gist=f"{machine(benchmark.hardware)}, {lr.precision}, {mode}, batch {benchmark.batch_size}",
                protocol=f"training steps for {benchmark.dataset}",
                work=max(entry.macs for entry in benchmark.entries),
            )
            yield Evidence(source, [_faster(values, benchmark.dataset)])


def _faster(values: BySeed, dataset: str, rows: Sequence[RowView] = (), family: int = 1) -> Exceeds:
    theirs = paper_speedup() if dataset == "cifar100" else None
    return Exceeds("oqc_lr's speed over oqc_full's", values, rows, family, paper=theirs, digits=1, unit="%")


def _is(entry: BenchmarkEntry, variant: str) -> bool:
    return entry.variant == variant and not departures(variant, entry.model_identity or {})
