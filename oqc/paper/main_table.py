"""The paper's five figures beside ours, each with its gain over AFBO."""

from collections.abc import Iterator, Sequence

from oqc.paper.published import BASELINE, DATASETS, paper, paper_note, study_named
from oqc.records.labels import PUBLISHED
from oqc.records.metric import METRICS
from oqc.report.footnotes import coverage, mismatch_notes, mixed
from oqc.report.formats import mean_and_std, signed
from oqc.report.markup import Table
from oqc.report.tables import INTERVAL_NOTE, difference_cell, seed_count
from oqc.report.views import StudyView


def table_studies(views: Sequence[StudyView]) -> list[StudyView]:
    """List the studies of the paper's table that have a test result."""
    named = (study_named(views, name) for studies in paper().table.values() for name in studies.values())
    return [view for view in named if view and any(len(row.ended) for row in view.rows)]


def main_table(views: Sequence[StudyView]) -> Table | None:
    """Build the paper's table. Each of our model sizes gets its columns once it has a result."""
    started = {view.study.name: view for view in table_studies(views)}
    if not started:
        return None
    figures = paper().figures
    header = ["Dataset", "Layer", "The paper's top-1 %", "Gain"]
    rows = [
        [DATASETS[f.dataset], PUBLISHED[f.variant], f.cell, signed(paper().gain(f.dataset, f.variant, BASELINE))]
        for f in figures
    ]
    for size, studies in paper().table.items():
        if started.keys() & set(studies.values()):
            header += [f"Ours, {size}", "Gain", "Seeds"]
            for row, figure in zip(rows, figures, strict=True):
                row += _our_cells(started.get(studies[figure.dataset]), figure.variant)
    notes = [
        paper_note(comparable=True),
        *(note for view in started.values() for note in _notes(view)),
        f"Ours are the mean ± standard deviation over seeds. Gains are over {PUBLISHED[BASELINE]}. {INTERVAL_NOTE}",
    ]
    caption = f"The paper's table. {coverage(METRICS['images'], 'test')}"
    return Table("The paper's table", header, rows, notes, text_columns=2, caption=caption)


def _our_cells(view: StudyView | None, name: str) -> list[str]:
    if not (view and (row := view.ended(name))):
        return ["not run", "", ""]
    gain = difference_cell(view.difference(row, view.ended(BASELINE) or row))
    seeds = seed_count(row) + f" (differ in {' and '.join(mixed(row))})" * bool(mixed(row))
    return [mean_and_std(row.by_seed), gain, seeds]


def _notes(view: StudyView) -> Iterator[str]:
    shares = any(row.tuned_as == BASELINE for row in view.rows)
    yield f"{view.key}: {view.protocol}." + " The OQC layers take the learning rate that was tuned for AFBO." * shares
    shown = (view.ended(figure.variant) for figure in paper().figures if figure.dataset == view.rows[0].dataset)
    yield from mismatch_notes([row for row in shown if row])
