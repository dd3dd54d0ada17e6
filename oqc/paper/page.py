"""The report's pages. The first has the user's own studies in full, and the paper's claims where runs bear on them."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from oqc.files import bundled
from oqc.paper.claim_tables import claim_tables
from oqc.paper.main_table import main_table
from oqc.paper.published import paper
from oqc.paper.tables import main_tables, table_files
from oqc.report.collection import Collection
from oqc.report.figures.catalog import KINDS, Picture, figure_files, pictures
from oqc.report.formats import counted
from oqc.report.markup import code, markdown, paragraph
from oqc.report.output import Content
from oqc.report.tables import analysis_tables, results_table
from oqc.report.views import StudyView

# The other figures are folded away.
_IN_VIEW = ("scores", "differences", "scaling", "curves", "tuning", "ranks", "trainable")


def report_files(
    collection: Collection,
    out: Path | None = None,
    baseline: str | None = None,
    only: Sequence[str] = (),
    columns: Sequence[str] = (),
) -> dict[str, Content]:
    """Build all files of the report. The command's options are passed in so that the pages can quote the command."""
    root = collection.root.as_posix()
    words = ["--out", out.as_posix()] if out and not out.is_absolute() else []
    words += (["--baseline", baseline] if baseline else []) + (["--study", *only] if only else [])
    words += ["--columns", ",".join(columns)] if columns else []

    def section(view: StudyView, heading: str, home: str = "") -> Iterator[str]:
        chosen = ["--baseline", view.baseline.name] if view.baseline and baseline else []
        return _study(view, shlex.join([root, *chosen, "--study", view.key]), heading, home)

    started = [view for view in collection.views if view.started]
    apart = [view for view in started if collection.of_paper and not _is_the_users(view)]
    runs = {(row.hash, seed) for view in collection.views for row in view.rows for seed in row.ended.index}
    front = [
        "# Results",
        f"{code(shlex.join(['oqc', 'report', root, *words]))} writes this page, its [tables](tables) and its "
        f"figures from the records of {counted(len(runs), 'run')} in {code(root)}.",
        *(block for view in started if view not in apart for block in section(view, "##")),
        *(_claims(collection) if collection.of_paper else []),
        *_leaderboard(apart),
        *_index(apart),
        *_rest(collection),
    ]
    pages = {"README.md": front} | {f"studies/{view.key}.md": list(section(view, "#", "../")) for view in apart}
    files: dict[str, Content] = {
        name: "\n\n".join(block.strip("\n") for block in blocks) + "\n" for name, blocks in pages.items()
    }
    files |= {f"tables/{name}": content for name, content in table_files(collection).items()}
    return files | {f"figures/{name}": content for name, content in figure_files(collection.views).items()}


def _is_the_users(view: StudyView) -> bool:
    return not view.of_paper and not _is_bundled(view)


def _is_bundled(view: StudyView) -> bool:
    return bundled(f"configs/experiment/{view.study.name}.yaml").exists()


def _claims(collection: Collection) -> Iterator[str]:
    if table := main_table(collection.views):
        yield from ("## The paper's table", table.markdown(), "This table in [LaTeX](tables/paper.tex).")
    if tables := claim_tables(collection):
        yield from ("## Claims", f"What the paper ({paper().source}) claims, beside our evidence.")
        yield from (tables[0].markdown(), "[Every comparison behind these verdicts](tables/claims.md).")


def _leaderboard(views: Iterable[StudyView]) -> Iterator[str]:
    for view in views:
        if view.is_leaderboard:
            yield from (f"## {view.key.capitalize().replace('_', ' on ')}", results_table(view).markdown())
            yield from (_picture(picture) for picture in pictures(view) if picture.kind == "scores")


def _index(views: Sequence[StudyView]) -> Iterator[str]:
    if views:
        yield "## Studies"
        yield "\n".join(f"- [{markdown(view.title)}](studies/{view.key}.md): {_gist(view)}" for view in views)


def _gist(view: StudyView) -> str:
    runs = ", ".join([counted(sum(len(row.ended) for row in view.rows), f"{view.split_name} run"), *view.flaws])
    return markdown(f"{view.study.description.partition('. ')[0].rstrip('.') or view.protocol} ({runs})")


def _rest(collection: Collection) -> Iterator[str]:
    if waiting := [view for view in collection.views if not view.started]:
        lines = (f"- {code(v.study.command)}: {markdown(f'{v.study.description} ({v.protocol})')}" for v in waiting)
        yield from ("## Not run", "\n".join(lines))
    if collection.problems:
        yield from ("## Left out", "\n".join(f"- {paragraph(problem)}" for problem in collection.problems))
    if collection.benchmarks:
        yield from ("## Speed", "[The tables of `oqc bench`](tables/benchmarks.md), each with its hardware.")


def _study(view: StudyView, selection: str, heading: str, home: str) -> Iterator[str]:
    """Yield the blocks of a study's section. `home` is the path from its page to the report's folder."""
    yield f"{heading} {markdown(view.title)}"
    if view.unplanned:
        yield "Runs of `oqc train` outside any study. Each one's `config.yaml` has its settings."
    elif view.of_paper and not _is_bundled(view):  # its file has been withdrawn
        yield paragraph(view.study.description)
    else:
        yield f"{paragraph(view.study.description)} Runs: {code(view.study.command)}."
    tables = [table.markdown() for table in main_tables(view)]
    drawn = list(pictures(view))
    # A search's trials are many, and its figure says what they show.
    folded = tables if view.rows[0].trial_of else []
    yield from (table for table in tables if table not in folded)
    yield from (_picture(picture, home) for picture in drawn if picture.kind in _IN_VIEW)
    folded += [table.markdown() for table in analysis_tables(view)]
    folded += [_picture(picture, home) for picture in drawn if picture.kind not in _IN_VIEW]
    if folded:
        yield from ("<details>\n<summary>Further tables and figures</summary>", *folded, "</details>")
    yield (
        f"Tables: {code(f'oqc tables {selection}')} ([LaTeX]({home}tables/{view.key}.tex), "
        f"[CSV]({home}tables/summary.csv)). Figures, also as PDF: {code(f'oqc figures {selection}')}."
    )


def _picture(picture: Picture, home: str = "") -> str:
    title, explanation = picture.title, KINDS[picture.kind][1]
    return f"![{title}]({home}figures/{picture.name}.png)\n\n{title}. {explanation}"
