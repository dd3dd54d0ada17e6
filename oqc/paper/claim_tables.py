"""The claims as tables: all at a glance, and each with its evidence."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean

from oqc.paper.arms import DEFAULT_START, Source
from oqc.paper.claims import Claim
from oqc.paper.evidence import Evidence, Exceeds, Part, Vanishes, awaits_seeds, seeds_to_settle
from oqc.report.formats import counted, fixed, level, per_seed, signed, with_interval
from oqc.report.markup import Cell, Strong, Table
from oqc.report.notes import mixed, mixed_across, to_do_notes
from oqc.report.stats import ALPHA, MOST_SEEDS, POWER

RULES = (
    "A comparison is the mean of the differences by seed, with a two-sided t interval. It is supported when "
    "the interval lies above zero, contradicted when it lies below, and otherwise inconclusive.",
    "A claim is supported when all its comparisons are, and contradicted when any one is. A comparison that "
    "was not run keeps a claim from being supported.",
    f"A study's m primary contrasts share {ALPHA:.0%} (Bonferroni), so each has the level 1 − {ALPHA}/m. Any "
    "other comparison is exploratory, is marked †, and uses the larger of m and the number of comparisons "
    "in its claim.",
    f"In one study, a false claim is supported at most {ALPHA / 2:.1%} of the time, and a true one is "
    f"contradicted at most {ALPHA:.0%}, if the differences are close to normal and the seeds were fixed "
    "beforehand.",
    "One seed, the same difference on every seed, a diverged run or runs on different data make a "
    "comparison inconclusive. Rows of unlike code, or with different starts of the weights, are not compared.",
    f"The seeds that a claim needs give {POWER:.0%} power if the observed mean and spread are the true ones. "
    "From few seeds that is a rough guess.",
    "Studies are never pooled, and holdout runs are no evidence. The outcome has no say in which study "
    "leads: it is one that has all the comparisons, then the one with more of them primary, then the larger.",
)


def glance_table(claims: Sequence[Claim]) -> Table:
    rows = []
    for claim in claims:
        sides = ([e for e in _run(claim) if e.source.at_paper_size == size] for size in (True, False))
        ours = (_glance(evidence, with_figure=bool(claim.paper)) for evidence in sides)
        rows.append([f"{claim.number}. {claim.statement}", claim.paper or "no figure", *ours])
    notes = [
        "Accuracy differences are in points of top-1. † marks a verdict that rests on exploratory comparisons.",
        "The paper's size means its backbone and datasets. The training recipe is ours throughout.",
        "A verdict under another protocol is about that protocol, not about the paper's.",
    ]
    header = ["Claim", "Paper", "Ours, at the paper's size", "Ours, reduced or other protocols"]
    return Table("The paper's claims", header, rows, notes, text_columns=4)


def claim_table(claim: Claim) -> Table:
    rows: list[list[Cell]] = []
    notes = [f"Rule: {claim.rule}"]
    for each in _run(claim):
        source = each.source
        study = (source.title, _size(source), source.gist)
        lead: list[Cell] = [study, (Strong(each.verdict + " †" * each.exploratory), *_reasons(each))]
        for part in each.made:
            rows.append([*lead, *_part_cells(part)])
            lead = ["", ""]
        notes += [f"{source.title}: {remark}." for remark in _remarks(each)]
    for each in claim.evidence:
        if each.changed_code and each.source.view:
            why = f"{each.source.title}: not compared, since the code changed ({', '.join(each.changed_code)})."
            notes.append(" ".join([why, *to_do_notes(each.source.view)]))
    if unmeasured := [each.source.title for each in claim.evidence if each.unmeasured]:
        notes.append(f"Run, but without this measurement: {'; '.join(unmeasured)}.")
    to_run = [each.source.view for each in claim.evidence if not (each.made or each.unmeasured or each.changed_code)]
    waiting = [view.study.command for view in to_run if view and not view.loose]
    if waiting or not (rows or notes[1:]):
        notes.append(f"Not run: {'; '.join(dict.fromkeys(waiting)) or 'no study here bears on it'}.")
    header = ["Study", "Verdict", "Comparison", "Paper", "Ours", "Level", "By seed"]
    return Table(f"{claim.number}. {claim.statement}", header, rows, notes, len(header)).trimmed()


def protocol_table(claims: Sequence[Claim]) -> Table:
    sources = {each.source.title: each.source for claim in claims for each in _run(claim)}
    rows = [[source.title, _size(source), source.protocol] for source in sources.values()]
    return Table("How verdicts are reached", ["Study", "Size", "Protocol"], rows, RULES, text_columns=3)


def _run(claim: Claim) -> list[Evidence]:
    return [each for each in claim.evidence if each.made]


def _size(source: Source) -> str:
    return "paper's size" if source.at_paper_size else "not the paper's protocol"


def _glance(evidence: Sequence[Evidence], with_figure: bool) -> Cell:
    """Each start of the weights has its own verdict."""
    lines: list[str] = []
    for start in sorted({each.source.start for each in evidence}, key=lambda start: (start != DEFAULT_START, start)):
        lead, *others = (each for each in evidence if each.source.start == start)
        lines += [Strong(lead.verdict + " †" * lead.exploratory), *_in_brief(lead, with_figure)]
        lines += [f"in {lead.source.title}"]
        lines += [f"elsewhere: {_tally(others)}"] * bool(others)
    return tuple(lines) or "not run"


def _tally(judged: Sequence[Evidence | Part]) -> str:
    return ", ".join(f"{n} {verdict}" for verdict, n in sorted(Counter(each.verdict for each in judged).items()))


def _in_brief(lead: Evidence, with_figure: bool) -> list[str]:
    first = lead.parts[0]
    if isinstance(first, Vanishes):
        ours = [f"at most {max(value for part in lead.parts for value in part.values.values()):.0e}"]
    elif len(lead.parts) == 1:
        ours = [_ours(first)]
    else:
        ours = [f"{_ours(first)} to afbo"] if with_figure and first.values else []
        if ours and first.verdict != "contradicted":  # or that figure would seem to be the reason for the verdict
            ours += [f"{part.label}: {_ours(part)}" for part in lead.parts if part.verdict == "contradicted"]
        ours.append(f"comparisons: {_tally(lead.parts)}")
    return ours


def _ours(part: Part) -> str:
    if isinstance(part, Exceeds):
        return with_interval(part.estimate, part.digits, part.unit)
    before = f"{fixed(fmean(part.before.values()), 3)} before, " if part.before else ""
    return f"{before}at most {max(part.values.values()):.0e} after"


def _theirs(part: Exceeds) -> str:
    return "" if part.paper is None else signed(part.paper, part.digits) + part.unit


def _part_cells(part: Part) -> list[Cell]:
    if isinstance(part, Vanishes):
        return [part.label, "", _ours(part), "", ", ".join(f"{s}: {v:.0e}" for s, v in part.values.items())]
    return [
        part.label + " †" * (not part.primary),
        _theirs(part),
        _ours(part),
        level(part.estimate) if part.estimate.interval else "",
        per_seed(part.values, part.digits),
    ]


def _reasons(each: Evidence) -> Iterator[str]:
    """Why a verdict is inconclusive, and what would change that."""
    if each.verdict != "inconclusive":
        return
    unit = each.source.unit
    tested = [part for part in each.parts if isinstance(part, Exceeds) and part.verdict == "inconclusive"]
    if flaws := sorted({part.flaw for part in tested if part.flaw}):
        yield from flaws
    elif any(len(part.values) == 1 for part in tested):
        yield f"one {unit}; five is a good start"
    elif any(part.estimate and part.estimate.interval is None for part in tested):
        yield f"no spread; needs more {unit}s"
    elif seeds := seeds_to_settle(each.parts):
        yield (f"needs over {MOST_SEEDS} {unit}s" if math.isinf(seeds) else f"needs about {counted(int(seeds), unit)}")
    if missing := sum(part.verdict == "not run" for part in each.parts):
        yield f"{counted(missing, 'comparison')} not run"


def _remarks(each: Evidence) -> Iterator[str]:
    if missing := [part.label for part in each.parts if part.verdict == "not run"]:
        yield f"not run: {', '.join(missing)}"
    for part in each.made:
        if isinstance(part, Exceeds) and part.falls_short:
            yield f"the interval of {part.label} lies below the paper's {_theirs(part)}"
    rows = each.rows
    if short := [row.name for row in rows if awaits_seeds(row)]:
        yield f"interim, since planned seeds of {', '.join(short)} are still to come"
    if lost := [row.name for row in rows if row.seeds("diverged")]:
        yield f"runs of {', '.join(lost)} diverged"
    if differs := sorted({name for row in rows for name in mixed(row)} | set(mixed_across(rows))):
        yield f"the runs differ in {' and '.join(differs)}"
    if each.source.unit != "seed":
        yield f"the values by seed are those of its {each.source.unit}s"
