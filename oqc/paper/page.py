"""The report's pages. The first has the user's own studies in full, and the paper's claims where runs bear on them."""

import shlex
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from oqc.files import bundled
from oqc.paper.answer import answer
from oqc.paper.claim_tables import claim_tables
from oqc.paper.figures import MAIN, Overview, figure_files, gains_figure, leaderboards, leaderboards_figure, pictures_of
from oqc.paper.gains import correction, gains
from oqc.paper.main_table import main_table
from oqc.paper.published import dataset_name, paper
from oqc.paper.tables import main_tables, table_files
from oqc.report.collection import Collection
from oqc.report.figures.catalog import Picture
from oqc.report.formats import counted
from oqc.report.markup import code, markdown, paragraph
from oqc.report.output import Content
from oqc.report.tables import analysis_tables, results_table
from oqc.report.views import StudyView

_TERMS = (
    "AFBO is the paper's baseline layer. OQC adds a quadratic branch to it, and a projection makes that branch "
    "orthogonal to the main one. All layers are compared at the same number of parameters."
)

Views = Sequence[StudyView]  # those of one study: its test runs, and then its validation runs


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
    words += (["--columns", ",".join(columns)] if columns else []) + ["--brief"] * (collection.brief is not None)

    def sections(views: Views, heading: str, home: str = "") -> Iterator[str]:
        yield from _introduction(views[0], heading)
        for view in views:
            chosen = ["--baseline", view.baseline.name] if view.baseline and baseline else []
            yield from [f"{heading}# On the validation split"] * (view is not views[0])
            yield from _study(view, collection, shlex.join([root, *chosen, "--study", view.key]), home)

    started = _by_study([view for view in collection.written if view.started])
    on_the_paper = collection.of_paper and not only  # a choice of studies would make the others look not run
    apart = [views for views in started if on_the_paper and not _is_the_users(views[0])]
    runs = {(row.hash, seed) for view in collection.views for row in view.rows for seed in row.ended.index}
    front = [
        "# Results",
        *(block for views in started if views not in apart for block in sections(views, "##")),
        *(_evidence(collection) if on_the_paper else []),
        *(_leaderboards(collection) if on_the_paper else []),
        *_index(apart),
        *_rest(collection),
        "---",
        f"{code(shlex.join(['oqc', 'report', root, *words]))} writes this page, its [tables](tables) and its "
        f"figures from the records of {counted(len(runs), 'run')} in {code(root)}.",
    ]
    pages = {"README.md": front} | {f"studies/{views[0].key}.md": list(sections(views, "#", "../")) for views in apart}
    files: dict[str, Content] = {
        name: "\n\n".join(block.strip("\n") for block in blocks) + "\n" for name, blocks in pages.items()
    }
    files |= {f"tables/{name}": content for name, content in table_files(collection).items()}
    return files | {f"figures/{name}": content for name, content in figure_files(collection).items()}


def _by_study(views: Sequence[StudyView]) -> list[Views]:
    return [list(group) for _, group in groupby(views, key=lambda view: id(view.study))]


def _is_the_users(view: StudyView) -> bool:
    return not view.of_paper and not _is_bundled(view)


def _is_bundled(view: StudyView) -> bool:
    return bundled(f"configs/experiment/{view.study.name}.yaml").exists()


def _evidence(collection: Collection) -> Iterator[str]:
    if text := answer(collection.views):
        yield from ("## Does OQC work?", _TERMS, text)
    if table := main_table(collection.views):
        yield from ("## The paper's table", table.markdown(), "This table in [LaTeX](tables/paper.tex).")
    if tables := claim_tables(collection):
        yield from ("## Claims", f"What the paper ({paper().source}) claims, beside our evidence.")
        yield from (tables[0].markdown(), "[Every comparison behind these verdicts](tables/claims.md).")
    if figure := gains_figure(collection):
        yield from ("## The gain in every study", _picture(figure))
        yield from filter(None, [" ".join(correction(gains(collection.views)))])


def _leaderboards(collection: Collection) -> Iterator[str]:
    if figure := leaderboards_figure(collection):
        yield from ("## Leaderboard", _picture(figure))
        for view in leaderboards(collection.views):
            yield from (f"### {dataset_name(view.rows[0])}", results_table(view).markdown())


def _index(studies: Sequence[Views]) -> Iterator[str]:
    if studies:
        yield "## Studies"
        yield "\n".join(f"- [{markdown(s[0].title)}](studies/{s[0].key}.md): {_gist(s)}" for s in studies)


def _gist(views: Views) -> str:
    runs = [counted(sum(len(row.ended) for row in view.rows), f"{view.split_name} run") for view in views]
    facts, description = ", ".join([*runs, *views[0].flaws]), views[0].study.description
    return markdown(f"{description.partition('. ')[0].rstrip('.') or views[0].protocol} ({facts})")


def _rest(collection: Collection) -> Iterator[str]:
    if others := _by_study([view for view in collection.views if view.started and view not in collection.written]):
        command = code(shlex.join(["oqc", "report", collection.root.as_posix(), "--study", "NAME"]))
        folder = code((collection.root / "report").as_posix())
        yield "## Other studies"
        yield f"Their means are in [summary.csv](tables/summary.csv). {command} writes the page of one into {folder}."
        yield "\n".join(f"- {code(views[0].key)}: {_gist(views)}" for views in others)
    if waiting := [view for view in collection.views if not view.started]:
        lines = (f"- {code(v.study.command)}: {markdown(f'{v.study.description} ({v.protocol})')}" for v in waiting)
        yield from ("## Not run", "\n".join(lines))
    if collection.problems:
        yield from ("## Left out", "\n".join(f"- {paragraph(problem)}" for problem in collection.problems))
    if collection.benchmarks:
        yield from ("## Speed", "[The tables of `oqc bench`](tables/benchmarks.md), each with its hardware.")


def _introduction(view: StudyView, heading: str) -> Iterator[str]:
    yield f"{heading} {markdown(view.title)}"
    if view.unplanned:
        yield "Runs of `oqc train` outside any study. Each one's `config.yaml` has its settings."
    elif view.of_paper and not _is_bundled(view):  # its file has been withdrawn
        yield paragraph(view.study.description)
    else:
        yield f"{paragraph(view.study.description)} To train it: {code(view.study.command)}."


def _study(view: StudyView, collection: Collection, selection: str, home: str) -> Iterator[str]:
    """Yield a view's tables and figures. `home` is the path from its page to the report's folder."""
    tables = [table.markdown() for table in main_tables(view)]
    drawn = pictures_of(view, collection)
    # A search's trials are many, and its figure says what they show.
    folded = tables if view.rows[0].trial_of else []
    yield from (table for table in tables if table not in folded)
    yield from (_picture(picture, home) for picture in drawn if picture.kind in MAIN)
    folded += [table.markdown() for table in analysis_tables(view)]
    folded += [_picture(picture, home) for picture in drawn if picture.kind not in MAIN]
    if folded:
        yield from ("<details>\n<summary>Further tables and figures</summary>", *folded, "</details>")
    yield (
        f"Tables: {code(f'oqc tables {selection}')} ([LaTeX]({home}tables/{view.key}.tex), "
        f"[CSV]({home}tables/summary.csv)). All figures, also as PDF: {code(f'oqc figures {selection}')}."
    )


def _picture(picture: Picture | Overview, home: str = "") -> str:
    return f"![{picture.title}]({home}figures/{picture.name}.png)\n\n{picture.title}. {picture.explanation}"
