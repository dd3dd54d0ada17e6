"""The claims as tables: a line for each, and then each with all its comparisons."""

from collections.abc import Iterator

from oqc.paper.claims import Evidence, judge
from oqc.paper.published import Claim, paper
from oqc.records.migrate import OLD_ORDER
from oqc.report.collection import Collection
from oqc.report.markup import Strong, Table
from oqc.report.tables import INTERVAL_NOTE

RULES = (
    "Each line shows the comparison that speaks most against its claim. It comes from the source that is closest to "
    "the paper's setup, once that has enough seeds for an interval.",
    "A comparison is supported when its whole interval lies on the claimed side, and contradicted when it lies on the "
    "other. A claim is supported when all its comparisons are, and contradicted when any one is.",
    INTERVAL_NOTE,
    f"Studies in the {OLD_ORDER} give no verdict on accuracy. They had a mistake in AFBO, which may favour OQC.",
    "A verdict holds for the study that gave it. The training recipe is ours, also at the paper's size. So are the "
    "definitions of measures such as the effective rank, which docs/analyses.md gives.",
)


def claim_tables(collection: Collection) -> list[Table]:
    """Return an overview and a table for each claim, or nothing if no run tests any claim."""
    judged = [(claim, judge(claim, collection)) for claim in paper().claims]
    if not any(evidence for _, evidence in judged):
        return []
    header = ["Claim", "Verdict", "Comparison", "Ours", "The paper's", "Source"]
    overview = Table("The paper's claims", header, [_line(*each) for each in judged], RULES, len(header))
    return [overview, *(_details(claim, evidence) for claim, evidence in judged)]


def _title(claim: Claim) -> str:
    return f"{claim.number}. {claim.statement}"


def _line(claim: Claim, evidence: list[Evidence]) -> list[str]:
    if not evidence:
        return [_title(claim), "not run", "", "", "", " or ".join(claim.studies) or "oqc bench"]
    shown = max(evidence, key=lambda each: each.decisive.is_outcome)
    finding, run = shown.decisive, sum(each.verdict != "not run" for each in shown.findings)
    verdict = shown.verdict if shown.verdict == "inconclusive" else Strong(shown.verdict)
    label = finding.label + f" ({run} of {len(shown.findings)} comparisons run)" * (run < len(shown.findings))
    source = (
        shown.source + " (the paper's size)" * shown.at_paper_size + f", seeds: {finding.seeds}" * bool(finding.seeds)
    )
    return [_title(claim), verdict, label, finding.ours, finding.theirs, source]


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
