"""The results page: each study with its tables, figures and commands. Around the paper's studies stand its claims."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from oqc.files import bundled
from oqc.paper.claim_tables import claim_table, glance_table, protocol_table
from oqc.paper.claims import Claim, judge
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

_IN_VIEW = ("accuracy", "differences", "curves", "tuning", "ranks", "trainable")  # the other figures are folded away


def report_files(
    collection: Collection,
    out: Path | None = None,
    baseline: str | None = None,
    only: Sequence[str] = (),
    columns: Sequence[str] = (),
) -> dict[str, Content]:
    """The other arguments are the command's options, which the page repeats."""
    words = ["--out", out.as_posix()] if out and not out.is_absolute() else []
    words += (["--baseline", baseline] if baseline else []) + (["--study", *only] if only else [])
    words += ["--columns", ",".join(columns)] if columns else []
    files: dict[str, Content] = {"README.md": "\n\n".join(b.strip("\n") for b in _blocks(collection, words)) + "\n"}
    files |= {f"tables/{name}": content for name, content in table_files(collection).items()}
    return files | {f"figures/{name}": content for name, content in figure_files(collection.views).items()}


def _blocks(collection: Collection, options: Sequence[str]) -> Iterator[str]:
    root, claims = collection.root.as_posix(), judge(collection) if collection.of_paper else []
    runs = {(row.hash, seed) for view in collection.views for row in view.rows for seed in row.ended.index}

    def studies(views: Iterable[StudyView]) -> Iterator[str]:
        for view in views:
            baseline = ["--baseline", view.baseline.name] if view.baseline and "--baseline" in options else []
            yield from _study(view, shlex.join([root, *baseline, "--study", view.key]))

    yield "# Results"
    yield (
        f"{code(shlex.join(['oqc', 'report', root, *options]))} writes this page, its [tables](tables) and its "
        f"figures from the records of {counted(len(runs), 'run')} in {code(root)}."
    )
    started = [view for view in collection.views if view.started]
    if first := [view for view in started if claims and _is_the_users(view)]:
        yield from ("## Your studies", *studies(first))
    if claims:
        yield from _claims(collection, claims)
    yield from ("## Studies", *studies(view for view in started if view not in first))
    if waiting := [view for view in collection.views if not view.started]:
        lines = (f"- {code(v.study.command)}: {markdown(f'{v.study.description} ({v.protocol})')}" for v in waiting)
        yield from ("### Not run", "\n".join(lines))
    if collection.problems:
        yield from ("### Left out", "\n".join(f"- {paragraph(problem)}" for problem in collection.problems))

    if claims or collection.benchmarks:
        yield "## Speed"
        for speeds, *ratios in map(benchmark_tables, collection.benchmarks):
            yield from (*_titled([speeds]), *(table.markdown() for table in ratios))
        yield "`oqc bench` measures these." if collection.benchmarks else "Not run: `oqc bench`."
    if claims:
        yield from _evidence(claims)


def _is_the_users(view: StudyView) -> bool:
    return not view.of_paper and not bundled(f"configs/experiment/{view.study.name}.yaml").exists()


def _claims(collection: Collection, claims: Sequence[Claim]) -> Iterator[str]:
    yield (
        f"What the paper ({paper().source}) claims, beside our evidence: "
        "[Claims](#claims) · [Studies](#studies) · [Speed](#speed) · [Evidence](#evidence) · "
        "[How verdicts are reached](#how-verdicts-are-reached) · [The paper's figures](#the-papers-figures)"
    )
    if found := headlines(collection.views):
        yield "## The paper's tables"
        yield from _titled(each.table for each in found)
        yield "These tables in [LaTeX](tables/paper.tex)."
    yield from ("## Claims", glance_table(claims).markdown())


def _evidence(claims: Sequence[Claim]) -> Iterator[str]:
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
    tables = [table.markdown() for table in main_tables(view)]
    drawn = list(pictures(view))
    # A search's trials are many, and its figure says what they show.
    folded = tables if view.rows[0].trial_of else []
    yield from (table for table in tables if table not in folded)
    yield from (_picture(picture) for picture in drawn if picture.kind in _IN_VIEW)
    folded += [table.markdown() for table in analysis_tables(view)]
    folded += [_picture(picture) for picture in drawn if picture.kind not in _IN_VIEW]
    if folded:
        yield from ("<details>\n<summary>Further tables and figures</summary>", *folded, "</details>")
    yield (
        f"Tables: {code(f'oqc tables {selection}')} ([LaTeX](tables/{view.key}.tex), [CSV](tables/summary.csv)). "
        f"Figures: {code(f'oqc figures {selection}')}."
    )


def _picture(picture: Picture) -> str:
    (title, explanation), path = KINDS[picture.kind], f"figures/{picture.name}"
    return f"![{title}]({path}.png)\n\n{title}. {explanation} ([PDF]({path}.pdf))"
