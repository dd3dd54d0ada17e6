"""Which figures a study has, with their captions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from oqc.records.benchmark import Benchmark
from oqc.report.collection import Collection
from oqc.report.figures.series import paired, rank_series
from oqc.report.output import Content, signature
from oqc.report.rows import Row
from oqc.report.speed import machine, run_speeds
from oqc.report.studies import Study
from oqc.report.study_tables import study_speeds

_BANDS = "Lines are means, and bands run from the lowest seed to the highest."
_BARS = "Bars are one standard deviation over seeds."

# By the name of the function in plots.py that draws it.
KINDS = {
    "differences": ("Paired differences", "Means with their intervals, and a dot for each seed."),
    "curves": ("Learning curves", _BANDS),
    "ranks": ("Accuracy against rank", _BANDS),
    "trainable": ("Accuracy against trainable parameters", _BARS),
    "frontier": ("Accuracy against speed", "Bars are one standard deviation of top-1, and the range of the speeds."),
    "overlap": ("Overlap before and after the projection", _BANDS),
    "geometry": ("Effective rank against class separation", _BARS),
    "gates": ("Gate use", _BANDS),
}


@dataclass(frozen=True)
class Picture:
    study: Study
    kind: str
    arguments: Sequence[Any]

    @property
    def name(self) -> str:
        return f"{self.study.key}-{self.kind}"

    @property
    def title(self) -> str:
        return KINDS[self.kind][0]

    @property
    def caption(self) -> str:
        return ". ".join(KINDS[self.kind])

    def content(self, suffix: str) -> bytes:
        return self._rendered[suffix]

    @cached_property
    def _rendered(self) -> dict[str, bytes]:
        from oqc.report.figures import plots, style  # a check of the text needs no matplotlib

        # A figure travels without its page, so it names its own protocol.
        size = self.study.standing
        title = f"{self.title}: {self.study.title} ({size}{', partial data' * self.study.partial})"
        marks = {suffix: signature(f"{self.name}.{suffix}") for suffix in ("pdf", "png")}
        return style.render(lambda figure: getattr(plots, self.kind)(figure, *self.arguments), title, marks)


def pictures(study: Study, benchmarks: Sequence[Benchmark]) -> Iterator[Picture]:
    rows = [row for row in study.rows if row.finished]
    speeds, source = _comparable_speeds(study, rows, benchmarks)
    frozen = any(result.trainable_params < result.params for row in rows for result in row.results)
    content: dict[str, Sequence[Any]] = {
        "differences": [paired(study)],
        "curves": [[row for row in rows if any(row.runs[seed].folder.metrics.exists() for seed in row.top1)]],
        "ranks": [rank_series(rows), study.baseline],
        "trainable": [rows if frozen else []],
        "frontier": [speeds if len(speeds) > 1 else {}, source],
        "overlap": [[row for row in rows if row.layers("overlap", "after")]],
        "geometry": [[row for row in rows if row.measure("effective_rank") and row.measure("separation")]],
        "gates": [[row for row in rows if row.layers("gate", "mean")]],
    }
    return (Picture(study, kind, arguments) for kind, arguments in content.items() if study.started and arguments[0])


def figure_files(collection: Collection) -> dict[str, Content]:
    return {
        f"{picture.name}.{suffix}": partial(picture.content, suffix)
        for study in collection.studies
        for picture in pictures(study, collection.benchmarks)
        for suffix in ("pdf", "png")
    }


def _comparable_speeds(
    study: Study, rows: Sequence[Row], benchmarks: Sequence[Benchmark]
) -> tuple[dict[Row, list[float]], str]:
    """One axis takes speeds from one source: a benchmark or, in a folder with none, runs on the same hardware."""
    if benchmarks:
        bench = study_speeds(study, benchmarks)
        return {row: bench.speeds[row].rounds for row in rows if row in bench.speeds}, bench.source
    machines = {machine(result.hardware) for row in rows for result in row.finished}
    if len(machines) != 1:
        return {}, ""
    return {row: speeds for row in rows if (speeds := run_speeds(row))}, machines.pop()
