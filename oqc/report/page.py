"""The report: claims first, then each study with its tables, figures and commands."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from oqc.report.claims.catalog import judge
from oqc.report.claims.tables import claim_table, glance_table, protocol_table
from oqc.report.collection import Collection
from oqc.report.figures.catalog import Picture, figure_files, pictures
from oqc.report.formats import counted, fixed
from oqc.report.output import Content
from oqc.report.paper import paper
from oqc.report.speed import benchmark_tables
from oqc.report.studies import Study
from oqc.report.study_tables import accuracy_table, analysis_table, contrast_table
from oqc.report.table import Table, code, markdown, paragraph
from oqc.report.tables import table_files

_IN_VIEW = ("differences", "ranks", "trainable")  # the other figures are folded away


def report_files(collection: Collection, out: Path | None = None) -> dict[str, Content]:
    """`out` is the command's --out, which the page repeats unless it is absolute."""
    files: dict[str, Content] = {"README.md": page(collection, out)}
    files |= {f"tables/{name}": content for name, content in table_files(collection).items()}
    return files | {f"figures/{name}": content for name, content in figure_files(collection).items()}


def page(collection: Collection, out: Path | None = None) -> str:
    return "\n\n".join(block.strip("\n") for block in _blocks(collection, out)) + "\n"


def _blocks(collection: Collection, out: Path | None) -> Iterator[str]:
    claims = judge(collection)
    runs = {run.place for s in collection.studies for row in s.rows for run in row.runs.values() if run.result}
    target = ["--out", out.as_posix()] if out and not out.is_absolute() else []
    command = code(shlex.join(["oqc", "report", collection.root, *target, *collection.options]))
    yield "# Results"
    yield (
        f"What the paper ({paper().source}) claims, beside the evidence of {counted(len(runs), 'run')}. "
        f"{command} writes this page, its [tables](tables) and its figures from the records in {code(collection.root)}."
    )
    yield (
        "[Claims](#claims) · [Studies](#studies) · [Speed](#speed) · [Evidence](#evidence) · "
        "[How verdicts are reached](#how-verdicts-are-reached) · [The paper's figures](#the-papers-figures)"
    )
    yield from ("## Claims", glance_table(claims).markdown())

    yield "## Studies"
    for study in collection.studies:
        if study.started:
            yield from _study(study, collection)
    if waiting := [(s, s.plan) for s in collection.studies if s.plan and not s.started]:
        yield "### Not run"
        lines = (
            f"- {code(plan.command)}: {markdown(plan.description)} ({markdown(s.protocol)})" for s, plan in waiting
        )
        yield "\n".join(lines)
    if collection.problems:
        yield from ("### Left out", "\n".join(f"- {paragraph(problem)}" for problem in collection.problems))

    yield "## Speed"
    for benchmark in collection.benchmarks:
        speeds, *ratios = benchmark_tables(benchmark)
        yield from (
            f"### {markdown(speeds.title)}",
            speeds.markdown(),
            *(table.markdown() for table in ratios),
        )
    yield "`oqc bench` measures these." if collection.benchmarks else "Not run: `oqc bench`."

    yield "## Evidence"
    for table in map(claim_table, claims):
        yield from (f"### {markdown(table.title)}", table.markdown())
    yield from ("## How verdicts are reached", protocol_table(claims).markdown())
    yield from ("## The paper's figures", _paper_table().markdown())


def _study(study: Study, collection: Collection) -> Iterator[str]:
    yield f"### {markdown(study.title)}"
    if study.plan:
        yield f"{paragraph(study.plan.description)} Runs: {code(study.plan.command)}."
    else:
        yield "Runs of `oqc train` outside any study. Each one's `config.yaml` has its settings."
    yield accuracy_table(study, collection.benchmarks).markdown()
    if contrasts := contrast_table(study):
        yield contrasts.markdown()

    drawn = list(pictures(study, collection.benchmarks))
    yield from (_picture(picture) for picture in drawn if picture.kind in _IN_VIEW)
    folded = [table.markdown().strip() for table in [analysis_table(study)] if table]
    folded += [_picture(picture) for picture in drawn if picture.kind not in _IN_VIEW]
    if folded:
        yield from ("<details>\n<summary>Analyses and further figures</summary>", *folded, "</details>")

    baseline = ["--baseline", study.baseline.name] if study.baseline and "--baseline" in collection.options else []
    view = shlex.join([collection.root, *baseline, "--study", study.key])
    yield (
        f"Tables: {code(f'oqc tables {view}')} ([LaTeX](tables/{study.key}.tex), [CSV](tables/summary.csv)). "
        f"Figures: {code(f'oqc figures {view}')}."
    )


def _picture(picture: Picture) -> str:
    path = f"figures/{picture.name}"
    return f"![{picture.title}]({path}.png)\n\n{picture.caption} ([PDF]({path}.pdf))"


def _paper_table() -> Table:
    rows = [
        [
            each.dataset,
            each.variant,
            f"{fixed(each.top1)} ± {fixed(each.std)}",
            fixed(each.images_per_second, 0),
        ]
        for each in paper().figures
    ]
    note = f"From {paper().source}, not measured here: {paper().protocol}, on hardware that is not known."
    return Table("The paper's figures", ["Dataset", "Variant", "Paper's top-1 %", "Paper's images/s"], rows, [note], 2)
