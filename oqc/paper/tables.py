"""The report's tables with what the paper adds to them, for the terminal and as files."""

from collections.abc import Iterator
from pathlib import Path
from shlex import quote

from oqc.paper.claim_tables import claim_tables
from oqc.paper.main_table import main_table, table_studies
from oqc.paper.published import has_papers_shape, paper_cell, paper_figure, paper_note
from oqc.records.leaderboard import STUDIES
from oqc.report.collection import Collection
from oqc.report.formats import counted
from oqc.report.leaderboard import leaderboard_files
from oqc.report.markup import Table, table_forms
from oqc.report.output import Content
from oqc.report.speed import benchmark_tables, benchmark_text
from oqc.report.tables import Column, analysis_tables, as_csv, contrast_tables, results_table, summary_lines
from oqc.report.views import StudyView


def main_tables(view: StudyView) -> list[Table]:
    """Accuracy, with the paper's figures where it has any, and the contrasts."""
    # Only a study can say that it has the paper's protocol. Other runs of its shape may well have it.
    comparable = view.at_paper_size or (view.unplanned and all(has_papers_shape(row.identity) for row in view.rows))
    theirs = {"paper": Column("Paper's top-1 %", paper_cell, [paper_note(comparable)])} if view.of_paper else {}
    return [results_table(view, **theirs), *contrast_tables(view)]


def tables_text(collection: Collection) -> str:
    """Format the tables for the terminal. The analyses and the claims are too wide for it, and are left out."""
    views = sorted(collection.views, key=lambda view: not view.started)
    texts = [table.text() for view in views for table in main_tables(view)]
    return "\n".join([*texts, *map(benchmark_text, collection.benchmarks)])


def overview_text(ours: Collection, yours: Collection, both: Collection, out: Path) -> str:
    """The paper's table, the user's own in full, and a line for each of our studies, whose files are in `out`."""
    largest: dict[str, StudyView] = {}  # by dataset. Every size in full would be too long to read
    for view in table_studies(ours.views):
        largest.setdefault(view.rows[0].dataset, view)
    shown = list(largest.values())
    tables = [*filter(None, [main_table(both.views)]), *(table for view in shown for table in main_tables(view))]
    lines = []
    for view in sorted(ours.written, key=lambda view: not view.started):
        runs = sum(len(row.ended) for row in view.rows)
        state = counted(runs, "run") if view.started else "not run"
        lines.append([view.title, state + ", shown above" * (view in shown), f"{out / view.key}.md"])
    notes = [
        f"Verdicts on the paper's claims: {out / 'claims.md'}. Each file has a LaTeX twin; all rows are in summary.csv."
    ]
    notes += [f"Benchmarks: {out / 'benchmarks.md'}."] * bool(ours.benchmarks)
    if others := [view.study.key for view in ours.views if view not in ours.written]:
        command = f"oqc tables {quote(str(ours.root))} --study NAME"
        notes.append(f"For the others, run {command} with one of: {', '.join(dict.fromkeys(others))}.")
    index = Table(f"The studies in {ours.root}", ["Study", "Records", "Tables"], lines, notes, text_columns=3)
    own = [f"Your runs in {yours.root}\n\n{text}" for text in [tables_text(yours)] if text]
    return "\n".join([*(table.text() for table in tables), *own, index.text()])


def table_files(collection: Collection) -> dict[str, Content]:
    groups = {
        "paper": list(filter(None, [main_table(collection.views)])),
        "claims": claim_tables(collection) if collection.of_paper else [],
        "benchmarks": [table for each in collection.benchmarks for table in benchmark_tables(each)],
        **{view.key: [*main_tables(view), *analysis_tables(view)] for view in collection.written},
    }
    # The wheel needs a file for each leaderboard, also before its first run.
    boards = [view for view in collection.views if view in collection.written or view.key in STUDIES.values()]
    files: dict[str, Content] = {
        "summary.csv": as_csv(list(_summary(collection))),
        **leaderboard_files(boards),
    }
    for name, group in groups.items():
        files |= table_forms(name, group) if group else {}
    return files


def _summary(collection: Collection) -> Iterator[dict[str, object]]:
    for view in collection.views:
        for row, line in zip(view.rows, summary_lines(view), strict=True):
            theirs = paper_figure(row) if view.of_paper else None
            yield line | {"paper_top1_mean": theirs and theirs.top1, "paper_top1_std": theirs and theirs.std}
