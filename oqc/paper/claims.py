"""Judging each claim of `results/paper.yaml` in the studies that it names."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from oqc.paper.published import Claim, Side, departures, has_papers_shape, paper, study_named, weights
from oqc.records.benchmark import Benchmark, BenchmarkEntry
from oqc.records.labels import PUBLISHED
from oqc.report.collection import Collection
from oqc.report.formats import fixed, machine, signed, with_interval
from oqc.report.speed import as_ratio, compared, log_ratio, order_flag
from oqc.report.stats import Contrast, weighted_contrast
from oqc.report.tables import seed_count
from oqc.report.views import StudyView, why_not_compared

Verdict = Literal["supported", "contradicted", "inconclusive", "not run"]


@dataclass(frozen=True)
class Finding:
    """One comparison of a claim, as the tables show it."""

    label: str
    verdict: Verdict
    ours: str = ""
    theirs: str = ""  # the paper's figure, where it has one
    seeds: str = ""
    is_outcome: bool = False  # it has an interval, or a reason why it never will
    margin: float = -math.inf  # how far the mean lies on the claimed side


@dataclass(frozen=True)
class Evidence:
    """All comparisons of a claim in one study or benchmark."""

    source: str
    at_paper_size: bool
    findings: Sequence[Finding]

    @property
    def verdict(self) -> Verdict:
        """A claim holds when all its comparisons do, and falls with any one."""
        verdicts = {finding.verdict for finding in self.findings}
        if "contradicted" in verdicts:
            return "contradicted"
        return verdicts.pop() if len(verdicts) == 1 else "inconclusive"

    @property
    def decisive(self) -> Finding:
        """The comparison that speaks most against the claim, among those that were run."""
        order = ("contradicted", "inconclusive", "supported", "not run")
        return min(self.findings, key=lambda finding: (order.index(finding.verdict), finding.margin))


def judge(claim: Claim, collection: Collection) -> list[Evidence]:
    """Collect the evidence from each of the claim's studies or benchmarks that has results for it.

    The sources that are closest to the paper's setup come first.
    """
    found = [
        Evidence(view.key, view.at_paper_size, [_finding(claim, view, sides) for sides in claim.comparisons])
        for name in claim.studies
        if (view := study_named(collection.views, name))
    ]
    for benchmark in sorted(collection.benchmarks, key=lambda b: (b.hardware.device != "cuda", order_flag(b))):
        found += _speeds(claim, benchmark) if benchmark.model == claim.benchmark else []
    return [evidence for evidence in found if evidence.verdict != "not run"]


def _finding(claim: Claim, view: StudyView, sides: Sequence[Side]) -> Finding:
    label = " − ".join(map(_label, sides))
    names = dict.fromkeys(name for side in sides for name in weights(side))
    rows = {name: row for name in names if (row := view.ended(name))}
    theirs = signed(paper().gain(view.rows[0].dataset, *sides)) if claim.measure == "top1" else ""
    if len(rows) < len(names):
        return Finding(label, "not run", theirs=theirs)
    seeds = "; ".join(dict.fromkeys(map(seed_count, rows.values())))
    if obstacle := why_not_compared(list(rows.values())):
        return Finding(label, "inconclusive", f"not compared: {obstacle}", theirs, seeds, is_outcome=True)
    terms = [
        (sign * weight, rows[name].measure(claim.measure).values())
        for sign, side in zip((1, -1), sides, strict=False)
        for name, weight in weights(side).items()
    ]
    if not all(sample for _, sample in terms):
        return Finding(label, "not run", theirs=theirs)
    is_plain_difference = claim.measure == "top1" and len(rows) == len(sides) == 2
    family = view.difference(*rows.values()).family if is_plain_difference else None
    found = weighted_contrast(terms, family or 1)
    ours = with_interval(found, claim.digits)
    return Finding(label, _verdict(claim, found), ours, theirs, seeds, bool(found.interval), claim.margin(found.mean))


def _label(side: Side) -> str:
    if isinstance(side, str):
        return PUBLISHED.get(side, side)
    return "({})".format(" + ".join(f"{weight:g} {_label(name)}" for name, weight in side.items()))


def _verdict(claim: Claim, found: Contrast) -> Verdict:
    if (verdict := found.verdict(claim.bound)) == "inconclusive":
        return "inconclusive"
    return "supported" if verdict == claim.side else "contradicted"


def _speeds(claim: Claim, benchmark: Benchmark) -> Iterator[Evidence]:
    """Yield evidence for each form, factored or direct, in which the benchmark timed both layers."""

    def is_the(entry: BenchmarkEntry, variant: Side) -> bool:
        identity = entry.model_identity or {}
        return entry.variant == variant and has_papers_shape(identity) and not departures(entry.variant, identity)

    ((faster, slower),) = claim.comparisons
    speeds = {figure.variant: figure.images_per_second for figure in paper().figures if figure.images_per_second}
    for a, b in compared(benchmark.entries if benchmark.task == "images" else []):
        if is_the(a, faster) and is_the(b, slower) and a.train and b.train:
            found, theirs = log_ratio(a.train, b.train), fixed(speeds[a.variant] / speeds[b.variant])
            how = [machine(benchmark.hardware), a.precision, f"{'factored' if a.factored else 'direct'} form"]
            source = f"a benchmark for {benchmark.dataset} on {', '.join(how)}{order_flag(benchmark)}"
            label = f"{_label(faster)} / {_label(slower)}, images per second"
            finding = Finding(label, _verdict(claim, found), as_ratio(found), theirs, is_outcome=bool(found.interval))
            yield Evidence(source, True, [finding])
