"""The results page: the paper's tables and claims first, then each study with its tables, figures and commands."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from oqc.paper.claim_tables import claim_table, glance_table, protocol_table
from oqc.paper.claims import judge
from oqc.paper.headline import headlines
from oqc.paper.published import paper
from oqc.paper.tables import main_tables, table_files
from oqc.report.collection import Collection
from oqc.report.figures.catalog import KINDS, Picture, figure_files, pictures
from oqc.report.formats import counted, fixed
from oqc.report.markup import Table, code, markdown, paragraph
from oqc.report.output import Content
from oqc.report.speed import benchmark_tables
from oqc.report.tables import analysis_tables
from oqc.report.views import StudyView

_IN_VIEW = ("differences", "tuning", "ranks", "trainable")  # the other figures are folded away


def report_files(
    collection: Collection, out: Path | None = None, baseline: str | None = None, only: Sequence[str] = ()
) -> dict[str, Content]:
    """The other arguments are the command's options, which the page repeats."""
    words = ["--out", out.as_posix()] if out and not out.is_absolute() else []
    words += (["--baseline", baseline] if baseline else []) + (["--study", *only] if only else [])
    files: dict[str, Content] = {"README.md": "\n\n".join(b.strip("\n") for b in _blocks(collection, words)) + "\n"}
    files |= {f"tables/{name}": content for name, content in table_files(collection).items()}
    return files | {f"figures/{name}": content for name, content in figure_files(collection.views).items()}


def _blocks(collection: Collection, options: Sequence[str]) -> Iterator[str]:
    claims, root = judge(collection), collection.root.as_posix()
    runs = {(row.hash, seed) for view in collection.views for row in view.rows for seed in row.ended.index}
    yield "# Results"
    yield (
        f"What the paper ({paper().source}) claims, beside the evidence of {counted(len(runs), 'run')}. "
        f"{code(shlex.join(['oqc', 'report', root, *options]))} writes this page, its [tables](tables) and its "
        f"figures from the records in {code(root)}."
    )
    yield (
        "[Claims](#claims) · [Studies](#studies) · [Speed](#speed) · [Evidence](#evidence) · "
        "[How verdicts are reached](#how-verdicts-are-reached) · [The paper's figures](#the-papers-figures)"
    )
    if found := headlines(collection.views):
        yield "## The paper's tables"
        yield from _titled(each.table for each in found)
        yield "These tables in [LaTeX](tables/paper.tex)."
    yield from ("## Claims", glance_table(claims).markdown())

    yield "## Studies"
    for view in collection.views:
        if view.started:
            baseline = ["--baseline", view.baseline.name] if view.baseline and "--baseline" in options else []
            yield from _study(view, shlex.join([root, *baseline, "--study", view.key]))
    if waiting := [view for view in collection.views if not view.started]:
        lines = (f"- {code(v.study.command)}: {markdown(f'{v.study.description} ({v.protocol})')}" for v in waiting)
        yield from ("### Not run", "\n".join(lines))
    if collection.problems:
        yield from ("### Left out", "\n".join(f"- {paragraph(problem)}" for problem in collection.problems))

    yield "## Speed"
    for speeds, *ratios in map(benchmark_tables, collection.benchmarks):
        yield from (*_titled([speeds]), *(table.markdown() for table in ratios))
    yield "`oqc bench` measures these." if collection.benchmarks else "Not run: `oqc bench`."

    yield from ("## Evidence", *_titled(map(claim_table, claims)))
    yield from ("## How verdicts are reached", protocol_table(claims).markdown())
    rows = [[f.dataset, f.variant, f.cell, fixed(f.images_per_second, 0)] for f in paper().figures]
    note = f"From {paper().source}, not measured here: {paper().protocol}, on hardware that is not known."
    yield "## The paper's figures"
    yield Table("", ["Dataset", "Variant", "Paper's top-1 %", "Paper's images/s"], rows, [note], 2).markdown()


def _titled(tables: Iterable[Table]) -> Iterator[str]:
    return (f"### {markdown(table.title)}\n\n{table.markdown()}" for table in tables)


def _study(view: StudyView, selection: str) -> Iterator[str]:
    yield f"### {markdown(view.title)}"
    if view.loose:
        yield "Runs of `oqc train` outside any study. Each one's `config.yaml` has its settings."
    else:
        yield f"{paragraph(view.study.description)} Runs: {code(view.study.command)}."
    yield from (table.markdown() for table in main_tables(view))

    drawn = list(pictures(view))
    yield from (_picture(picture) for picture in drawn if picture.kind in _IN_VIEW)
    folded = [table.markdown() for table in analysis_tables(view)]
    folded += [_picture(picture) for picture in drawn if picture.kind not in _IN_VIEW]
    if folded:
        yield from ("<details>\n<summary>Analyses and further figures</summary>", *folded, "</details>")
    yield (
        f"Tables: {code(f'oqc tables {selection}')} ([LaTeX](tables/{view.key}.tex), [CSV](tables/summary.csv)). "
        f"Figures: {code(f'oqc figures {selection}')}."
    )


def _picture(picture: Picture) -> str:
    (title, explanation), path = KINDS[picture.kind], f"figures/{picture.name}"
    return f"![{title}]({path}.png)\n\n{title}. {explanation} ([PDF]({path}.pdf))"
