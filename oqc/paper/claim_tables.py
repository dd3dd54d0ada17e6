"""The claims as tables: all at a glance, and each with its comparisons."""

from collections.abc import Iterable, Iterator

from oqc.paper.claims import Evidence, judge
from oqc.paper.published import Claim, paper
from oqc.report.collection import Collection
from oqc.report.markup import Cell, Strong, Table
from oqc.report.tables import INTERVAL_NOTE

RULES = (
    INTERVAL_NOTE,
    "A comparison is supported when its whole interval lies on the claimed side, and contradicted when it lies on the "
    "other. A claim is supported when all its comparisons are, and contradicted when any one is.",
    "A verdict holds for the study that gave it. The training recipe is ours, also at the paper's size.",
)


def claim_tables(collection: Collection) -> list[Table]:
    """Return an overview and a table for each claim, or nothing if no run tests any claim."""
    judged = [(claim, judge(claim, collection)) for claim in paper().claims]
    if not any(evidence for _, evidence in judged):
        return []
    rows = [
        [_title(claim), *(_at_a_glance(e for e in evidence if e.at_paper_size == size) for size in (True, False))]
        for claim, evidence in judged
    ]
    overview = Table("The paper's claims", ["Claim", "At the paper's size", "With a smaller model"], rows, RULES, 3)
    return [overview, *(_details(claim, evidence) for claim, evidence in judged)]


def _title(claim: Claim) -> str:
    return f"{claim.number}. {claim.statement}"


def _at_a_glance(evidence: Iterable[Evidence]) -> Cell:
    """Each verdict stands beside the interval that is the reason for it."""
    lines: list[str] = []
    for each in evidence:
        finding = each.decisive
        theirs = f" (the paper: {finding.theirs})" * bool(finding.theirs)
        seeds = f", seeds: {finding.seeds}" * bool(finding.seeds)
        lines += [Strong(each.verdict), f"{finding.label}: {finding.ours or 'not run'}{theirs}"]
        lines += [f"in {each.source}{seeds}"]
    return tuple(lines) or "not run"


def _details(claim: Claim, evidence: list[Evidence]) -> Table:
    header = ["Source", "Comparison", "Verdict", "Ours", "The paper's", "Seeds"]
    rows = [[e.source, f.label, f.verdict, f.ours, f.theirs, f.seeds] for e in evidence for f in e.findings]
    return Table(_title(claim), header, rows, list(_notes(claim, evidence)), len(header)).trimmed()


def _notes(claim: Claim, evidence: list[Evidence]) -> Iterator[str]:
    if claim.measure != "top1":
        yield f"The measure is {claim.measure}."
    if claim.explanation:
        yield claim.explanation
    if missing := [name for name in claim.studies if all(each.source != name for each in evidence)]:
        yield f"Not run: {', '.join(f'oqc sweep {name}' for name in missing)}."
