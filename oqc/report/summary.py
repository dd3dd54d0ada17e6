"""`summary.csv`: a line for each row of each study."""

import csv
import io
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from oqc.records.benchmark import Benchmark
from oqc.report.collection import Collection
from oqc.report.notes import GAPS, mixed
from oqc.report.rows import Row
from oqc.report.speed import Benchmarked, run_speed
from oqc.report.stats import sample_std
from oqc.report.studies import Study
from oqc.report.study_tables import paper_figure, study_speeds, to_baseline

COLUMNS = (
    *("study", "row", "dataset", "variant", "split", "partial", "paper_protocol", "n", "top1_mean", "top1_std"),
    *("top5_mean", "baseline", "n_paired", "delta_mean", "delta_low", "delta_high", "params", "trainable_params"),
    *("hidden", "macs", "images_per_second", "speed_source", "paper_top1_mean", "paper_top1_std", "seeds"),
    *(f"{state}_seeds" for state in (*GAPS, "duplicate")),
    *("mixed", "hash"),
)


def summary_csv(collection: Collection) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, COLUMNS, lineterminator="\n")
    writer.writeheader()
    for study in collection.studies:
        bench = study_speeds(study, collection.benchmarks)
        for row in study.rows:
            line = _line(study, row, bench, collection.benchmarks)
            writer.writerow({name: _field(value) for name, value in line.items()})
    return text.getvalue()


def _line(study: Study, row: Row, bench: Benchmarked, benchmarks: Sequence[Benchmark]) -> dict[str, Any]:
    top1 = list(row.top1.values())
    top5 = [result.top5 for result in row.finished if result.top5 is not None]
    line: dict[str, Any] = {
        "study": study.key,
        "row": row.name,
        "dataset": row.dataset,
        "variant": row.variant,
        "split": row.split,
        "partial": row.partial,
        "paper_protocol": study.at_paper_size,
        "n": len(top1),
        "top1_mean": fmean(top1) if top1 else None,
        "top1_std": sample_std(top1),
        "top5_mean": fmean(top5) if top5 else None,
        "baseline": study.baseline.name if study.baseline else None,
        "seeds": list(row.top1),
        **{f"{state}_seeds": row.seeds(state) for state in GAPS},
        "duplicate_seeds": [seed for seed, run in row.runs.items() if run.copies],
        "mixed": mixed(row.results),
        "hash": row.hash,
    }
    if difference := to_baseline(study, row):
        line |= {"n_paired": len(difference.values), "delta_mean": difference.mean}
        line["delta_low"], line["delta_high"] = difference.interval or (None, None)
    for first in row.results[:1]:
        line |= {name: getattr(first, name) for name in ("params", "trainable_params", "hidden", "macs")}
    if row in bench.speeds:
        line |= {"images_per_second": bench.speeds[row].median, "speed_source": "benchmark"}
    elif speed := run_speed(row, benchmarks):
        line |= {"images_per_second": speed, "speed_source": "runs"}
    if theirs := paper_figure(row):
        line |= {"paper_top1_mean": theirs.top1, "paper_top1_std": theirs.std}
    return line


def _field(value: Any) -> Any:
    if isinstance(value, float):
        return f"{round(value, 9):z.6f}".rstrip("0").rstrip(".")
    if isinstance(value, list):
        return " ".join(map(str, value))
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
        return f"'{value}"  # a spreadsheet would take it for a formula
    return value
