"""Where a row's images/s comes from, and a benchmark as tables."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import exp, log
from statistics import median
from typing import Any

from oqc.records.benchmark import Benchmark, BenchmarkEntry, Speed
from oqc.records.result import Hardware
from oqc.report.formats import counted, fixed, scaled
from oqc.report.paper import FAMILY
from oqc.report.protocol import with_shape
from oqc.report.rows import Row
from oqc.report.stats import Estimate
from oqc.report.table import Table

# These change a run's result but not, or hardly, the work in a step.
_SAME_WORK = {"model.drop_path", "model.match_tolerance", "model.readout_init", "ffn.gate_init"}


@dataclass(frozen=True)
class Benchmarked:
    """Training speeds of rows under one benchmark, precision and compile mode, and so comparable."""

    source: str
    speeds: Mapping[Row, Speed]


def machine(hardware: Hardware) -> str:
    name = f"{hardware.name}, {counted(hardware.threads, 'thread')}" if hardware.device == "cpu" else hardware.name
    return name if hardware.world_size == 1 else f"{hardware.world_size} × {name}"


def run_speeds(row: Row) -> list[float]:
    return [result.images_per_second for result in row.finished if result.images_per_second]


def run_speed(row: Row, benchmarks: Sequence[Benchmark]) -> float | None:
    """None for a dataset that has a benchmark. Runs may have shared their device, and their records cannot tell."""
    speeds = [] if any(benchmark.dataset == row.dataset for benchmark in benchmarks) else run_speeds(row)
    return median(speeds) if speeds else None


def conditions(benchmark: Benchmark, entry: BenchmarkEntry) -> str:
    mode = "compiled" if entry.compiled else "eager"
    return f"{machine(benchmark.hardware)}, {entry.precision}, {mode}, batch {benchmark.batch_size}"


def benchmarked(rows: Sequence[Row], benchmarks: Sequence[Benchmark]) -> Benchmarked:
    """The measurement that covers most of `rows`; among equals one on a GPU, then a compiled one."""
    candidates = [((0, True, True), Benchmarked("", {}))]
    for benchmark in benchmarks:
        # Where a row was measured in both forms, the default one comes last and so counts.
        ours = sorted((e for e in benchmark.entries if e.kind == "ours"), key=lambda e: bool(e.factored))
        for source, compiled in dict.fromkeys((conditions(benchmark, e), e.compiled) for e in ours):
            speeds = {
                row: entry.train
                for entry in ours
                if entry.train and conditions(benchmark, entry) == source
                for row in rows
                if _measures(benchmark, entry, row)
            }
            rank = (len(speeds), benchmark.hardware.device != "cpu", compiled)
            candidates.append((rank, Benchmarked(source, speeds)))
    return max(candidates, key=lambda candidate: candidate[0])[1]


def _measures(benchmark: Benchmark, entry: BenchmarkEntry, row: Row) -> bool:
    if (benchmark.dataset, benchmark.optimizer) != (row.dataset, row.identity.get("optimizer.name")):
        return False
    return bool(entry.model_identity) and _work(entry.model_identity or {}) == _work(row.identity)


def _work(identity: Mapping[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in identity.items() if k.startswith(("model.", "ffn.")) and k not in _SAME_WORK}


def benchmark_text(benchmark: Benchmark) -> str:
    """For the terminal."""
    return "\n".join(table.text() for table in benchmark_tables(benchmark))


def benchmark_tables(benchmark: Benchmark) -> list[Table]:
    header = ["Entry", "Precision", "Compiled", "Parameters", "Multiply-adds", "Training images/s"]
    header += ["Range", "Inference images/s", "Peak memory", "Share of peak"]
    rows = [
        [
            entry.name,
            entry.precision,
            "yes" if entry.compiled else "no",
            scaled(entry.params),
            scaled(entry.macs),
            fixed(entry.train.median, 0) if entry.train else "",
            f"{fixed(min(entry.train.rounds), 0)} to {fixed(max(entry.train.rounds), 0)}" if entry.train else "",
            fixed(entry.inference.median, 0) if entry.inference else "",
            f"{fixed(entry.peak_memory_bytes / 1e6, 0)} MB" if entry.peak_memory_bytes else "",
            f"{fixed(100 * entry.peak_share, 0)}%" if entry.peak_share else "",
        ]
        for entry in benchmark.entries
    ]
    peaks = ", ".join(f"{fixed(peak, 0)} GFLOP/s in {name}" for name, peak in benchmark.matmul_gflops.items())
    versions = [f"{name} {benchmark.versions[name]}" for name in ("torch", "timm") if name in benchmark.versions]
    facts = [f"batch {benchmark.batch_size}", benchmark.optimizer, *versions]
    notes = [f"Medians over interleaved rounds; {', '.join(facts)}."]
    notes += [f"Matrix products peak at {peaks}."] if peaks else []
    notes += [f"{entry.name}: {entry.note}" for entry in benchmark.entries if entry.note]
    identity = next((entry.model_identity for entry in benchmark.entries if entry.model_identity), {})
    title = f"Speed of {with_shape(benchmark.model, identity)} for {benchmark.dataset} on {machine(benchmark.hardware)}"
    tables = [Table(title, header, rows, notes, text_columns=3).without_empty_columns()]

    ratios = [
        [f"{a.name} / {b.name}", _ratio(a.train, b.train), _ratio(a.inference, b.inference)]
        for a, b in compared(benchmark.entries)
        if (a.train and b.train) or (a.inference and b.inference)
    ]
    if ratios:
        method = ["Geometric means of the ratios within each round, with 95% intervals."]
        table = Table("Ratios of images/s", ["Ratio", "Training", "Inference"], ratios, method)
        tables.append(table.without_empty_columns())
    return tables


def _ratio(a: Speed | None, b: Speed | None) -> str:
    """Paired by round, which takes out the machine's drift. As a geometric mean, a / b is 1 / (b / a)."""
    if not (a and b):
        return ""
    logs = Estimate(tuple(log(x / y) for x, y in zip(a.rounds, b.rounds, strict=False)))
    bounds = f" [{', '.join(fixed(exp(bound)) for bound in logs.interval)}]" if logs.interval else ""
    return fixed(exp(logs.mean)) + bounds


def compared(entries: Sequence[BenchmarkEntry]) -> Iterator[tuple[BenchmarkEntry, BenchmarkEntry]]:
    """Ours to the peer, each variant to what it builds on, and the whole loop to bare steps."""
    ours = [entry for entry in entries if entry.kind == "ours"]
    yield from ((a, b) for a in ours if a.variant == "mlp" for b in entries if b.kind == "timm")
    others = dict.fromkeys(entry.variant for entry in ours if entry.variant not in ("mlp", *FAMILY))
    pairs = [*((other, "mlp") for other in others), *((variant, "afbo") for variant in FAMILY), ("oqc_full", "oqc_lr")]
    for pair in pairs:
        yield from ((a, b) for a in ours for b in ours if (a.variant, b.variant) == pair and _alike(a, b))
    loops = [entry for entry in entries if entry.kind == "loop"]
    yield from ((a, b) for a in loops for b in ours if a.variant == b.variant and _alike(a, b))


def _alike(a: BenchmarkEntry, b: BenchmarkEntry) -> bool:
    same_form = a.factored == b.factored or None in (a.factored, b.factored)
    ranks = {(entry.model_identity or {}).get("ffn.rank") for entry in (a, b)} - {None}
    return same_form and len(ranks) < 2 and (a.precision, a.compiled) == (b.precision, b.compiled)
