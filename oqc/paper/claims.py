"""The claims: what each says, its rule in words, and the comparisons that it asks of an arm.

A claim with two halves is judged as two, since one half can hold without the other.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from oqc.paper.arms import BOTH_STARTS, Arm, Source, arms_of
from oqc.paper.evidence import Evidence, Exceeds, Vanishes, above, ranked, variants_above
from oqc.paper.published import (
    FAMILY,
    departures,
    has_papers_shape,
    is_plain,
    paper_gain,
    paper_speedup,
)
from oqc.records.benchmark import Benchmark, BenchmarkEntry
from oqc.report.collection import Collection
from oqc.report.formats import machine, signed
from oqc.report.speed import compared
from oqc.report.stats import BySeed, minus
from oqc.report.views import RowView, changed_code, differences

KEPT = 0.75  # "nearly all" of a gain; the rest is the equivalence margin
GATE_VARIATION = 1.0  # percent of its mean, below which a gate counts as constant

Find = Callable[[Arm], Iterator[Evidence]]


@dataclass(frozen=True)
class Claim:
    number: str
    statement: str
    find: Find  # its docstring is the rule
    dataset: str | None = None
    paper: str = ""  # its figure there
    evidence: Sequence[Evidence] = ()  # the leading one first

    @property
    def rule(self) -> str:
        return " ".join((self.find.__doc__ or "").split())


def judge(collection: Collection) -> list[Claim]:
    arms, judged = arms_of(collection.views), []
    for claim in CLAIMS:
        found = [each for arm in arms if claim.dataset in (None, arm.dataset) for each in claim.find(arm)]
        if claim.find is lr_is_faster and collection.benchmarks:
            found = [each for benchmark in collection.benchmarks for each in _lr_is_faster_in(benchmark)]
        judged.append(replace(claim, evidence=ranked(found)))
    return judged


def full_gains(arm: Arm) -> Iterator[Evidence]:
    """Top-1 is above AFBO's, at matched parameters."""
    return variants_above(arm, ["oqc_full"], ["afbo"])


def lr_keeps_the_gain(arm: Arm) -> Iterator[Evidence]:
    """OQC-LR beats AFBO, and trails full OQC by less than the equivalence margin: a quarter of full OQC's gain over
    AFBO on the same seed. Doing better than full OQC counts in favour.
    """
    lr, full, afbo = map(arm.plain, ("oqc_lr", "oqc_full", "afbo"))
    if lr and afbo:
        gain = next(above(arm, [(lr, afbo)])).parts[0]
        whole = differences(full, afbo) if full and not changed_code([full, lr]) else {}
        values = minus(gain.values, {seed: KEPT * value for seed, value in whole.items()})
        theirs = (paper_gain("cifar100", "oqc_lr") or 0) - KEPT * (paper_gain("cifar100", "oqc_full") or 0)
        label, family = "gain of oqc_lr − ¾ gain of oqc_full", max(arm.view.study.family, 2)
        yield Evidence(arm.source, [gain, Exceeds(label, values, (lr, full, afbo), family, paper=theirs)])


def lr_is_faster(arm: Arm) -> Iterator[Evidence]:
    """Training images/s are higher, paired by the rounds of a benchmark. Only where there is no benchmark at all do
    runs on the same hardware count, paired by seed. The factored form is ours, and removes most of the difference in
    work.
    """
    if (lr := arm.plain("oqc_lr")) and (full := arm.plain("oqc_full")):
        gains, speeds = differences(lr, full, "images_per_second"), full.measure("images_per_second")
        values = {s: 100 * gain / speeds[s] for s, gain in gains.items() if lr.setups[s] == full.setups[s]}
        yield Evidence(arm.source, [_faster(values, arm.dataset, (lr, full), arm.view.study.family)])


def _lr_is_faster_in(benchmark: Benchmark) -> Iterator[Evidence]:
    def is_the(entry: BenchmarkEntry, variant: str) -> bool:
        return entry.variant == variant and not departures(variant, entry.model_identity or {})

    # The direct form comes first: it is the formula as the paper gives it.
    for full, lr in sorted(compared(benchmark.entries), key=lambda pair: bool(pair[0].factored)):
        if is_the(full, "oqc_full") and is_the(lr, "oqc_lr") and full.train and lr.train:
            rounds = enumerate(zip(lr.train.rounds, full.train.rounds, strict=False), 1)
            form, mode = "factored" if lr.factored else "direct", "compiled" if lr.compiled else "eager"
            source = Source(
                name=f"{benchmark.dataset} benchmark of {benchmark.model} on {benchmark.hardware.name}, {form} form",
                at_paper_size=has_papers_shape(lr.model_identity or {}),
                gist=f"{machine(benchmark.hardware)}, {lr.precision}, {mode}, batch {benchmark.batch_size}",
                protocol=f"training steps for {benchmark.dataset}",
                work=max(entry.macs for entry in benchmark.entries),
            )
            yield Evidence(source, [_faster({n: 100 * (a / b - 1) for n, (a, b) in rounds}, benchmark.dataset)])


def _faster(values: BySeed, dataset: str, rows: Sequence[RowView] = (), family: int = 1) -> Exceeds:
    theirs = paper_speedup() if dataset == "cifar100" else None
    return Exceeds("oqc_lr's speed over oqc_full's", values, rows, family, paper=theirs, digits=1, unit="%")


def dynamic_leads(arm: Arm) -> Iterator[Evidence]:
    """Top-1 is above that of each of afbo, oqc_full and oqc_lr."""
    return variants_above(arm, ["oqc_dynamic"], ["afbo", "oqc_full", "oqc_lr"])


def full_rises_with_rank(arm: Arm) -> Iterator[Evidence]:
    """Of three ranks or more, each beats the one below, and the highest beats the lowest."""
    if len(rows := arm.by_rank("oqc_full")) >= 3:
        # The last pair catches a steady fall whose single steps are too small to show.
        yield from above(arm, [*((high, low) for low, high in pairwise(rows)), (rows[-1], rows[0])])


def lr_peaks(arm: Arm) -> Iterator[Evidence]:
    """The rank at 56/256 of the width beats every other, and there is one on each side."""
    rows = arm.by_rank("oqc_lr")
    if peak := next(filter(is_plain, rows), None):
        lacking = ["a lower rank"] * (peak is rows[0]) + ["a higher rank"] * (peak is rows[-1])
        yield from above(arm, [*((peak, row) for row in rows if row is not peak), *((peak, name) for name in lacking)])


def overlap_vanishes(arm: Arm) -> Iterator[Evidence]:
    """In every layer of every projected run the overlap ends below 1e-05, and it was above that before. This is
    arithmetic and needs no interval.
    """
    parts = []
    for row in arm.rows:
        if row.identity.get("ffn.project") and row.identity.get("ffn.space"):
            after = {seed: max(layers) for seed, layers in row.layers("analyses.overlap.after").items()}
            parts.append(Vanishes(row.name, after, row.measure("analyses.overlap.before"), [row]))
    if parts:
        yield Evidence(arm.source, [part for part in parts if part.values] or parts)


def full_has_the_highest_rank(arm: Arm) -> Iterator[Evidence]:
    """Its effective rank is above that of AFBO and of each other OQC variant."""
    return variants_above(arm, ["oqc_full"], ["afbo", *FAMILY], "analyses.effective_rank")


def dynamic_separates(arm: Arm) -> Iterator[Evidence]:
    """Its separation is above that of AFBO and of each other OQC variant."""
    return variants_above(arm, ["oqc_dynamic"], ["afbo", *FAMILY], "analyses.separation", digits=3)


def gate_is_lowest(arm: Arm) -> Iterator[Evidence]:
    """Averaged over the layers, each other OQC variant's gate is above it."""
    return variants_above(arm, FAMILY, ["oqc_dynamic"], "analyses.gate.mean", digits=4)


def gate_varies(arm: Arm) -> Iterator[Evidence]:
    """Over tokens and images, its standard deviation is above 1% of its mean."""
    if row := arm.plain("oqc_dynamic"):
        mean, std = row.measure("analyses.gate.mean"), row.measure("analyses.gate.std")
        values = {seed: 100 * std[seed] / mean[seed] for seed in std if mean.get(seed)}
        label, family = f"spread / mean of {row.name}'s gate", arm.view.study.family
        yield Evidence(arm.source, [Exceeds(label, values, [row], family, bound=GATE_VARIATION, digits=1, unit="%")])


def family_gains(arm: Arm) -> Iterator[Evidence]:
    """Top-1 of each of the four OQC variants is above AFBO's."""
    return variants_above(arm, FAMILY, ["afbo"])


def projection_helps(arm: Arm) -> Iterator[Evidence]:
    """Top-1 is above that of the same variant with ffn.project=false. For full OQC the twins have the same parameters
    and starting weights. In rank space the twin's width is matched anew.
    """
    for row in filter(None, map(arm.plain, FAMILY)):
        if twin := arm.unprojected(row):
            yield from above(arm, [(row, twin)])


def small_start_gains_more(arm: Arm) -> Iterator[Evidence]:
    """On the same seed, its lead over AFBO is larger under ffn.init=stock than under fan_in. The complement then makes
    up for a poor start, at least in part.
    """
    full, afbo = map(arm.plain, ("oqc_full", "afbo"))
    for twin in arm.default_twins:
        twin_full, twin_afbo = map(twin.plain, ("oqc_full", "afbo"))
        if not (full and afbo and twin_full and twin_afbo):
            continue
        rows = [full, afbo, twin_full, twin_afbo]
        stock, default = differences(full, afbo), differences(twin_full, twin_afbo)
        values = {} if changed_code(rows) else minus(stock, default)
        family = max(arm.view.study.family, twin.view.study.family)
        behind = arm if len(stock) <= len(default) else twin  # its command gives what is missing
        names = " and ".join(dict.fromkeys([twin.source.name, arm.source.name]))
        source = replace(behind.source, name=names, start=BOTH_STARTS)
        yield Evidence(source, [Exceeds("gain under stock − gain under fan_in", values, rows, family)])


def _gain(dataset: str, variant: str) -> tuple[str, str]:
    return dataset, signed(paper_gain(dataset, variant))


CLAIMS = (
    Claim("1", "Full OQC beats AFBO on CIFAR-100", full_gains, *_gain("cifar100", "oqc_full")),
    Claim("2a", "OQC-LR keeps nearly all of that gain", lr_keeps_the_gain, *_gain("cifar100", "oqc_lr")),
    Claim("2b", "OQC-LR is faster than full OQC", lr_is_faster, paper=f"{signed(paper_speedup(), 0)}%"),
    Claim(
        "3",
        "OQC-dynamic beats AFBO and the ungated variants on TinyImageNet",
        dynamic_leads,
        *_gain("tinyimagenet", "oqc_dynamic"),
    ),
    Claim("4a", "Full OQC improves with every step in rank", full_rises_with_rank),
    Claim("4b", "OQC-LR peaks at rank 56", lr_peaks),
    Claim("5", "The projection takes the overlap to machine zero", overlap_vanishes, paper="machine zero"),
    Claim("6a", "Full OQC has the highest effective rank", full_has_the_highest_rank),
    Claim("6b", "OQC-dynamic separates the classes best", dynamic_separates),
    Claim("7a", "The dynamic gate has the lowest mean", gate_is_lowest),
    Claim("7b", "The dynamic gate varies with the input", gate_varies),
    Claim("8a", "The whole family gains on CIFAR-100", family_gains, "cifar100"),
    Claim("8b", "The whole family gains on TinyImageNet", family_gains, "tinyimagenet"),
    Claim("9", "The projection itself helps", projection_helps, paper="not claimed"),
    Claim("10", "Full OQC gains more where the host starts small", small_start_gains_more, paper="not claimed"),
)
