"""A benchmark as tables."""

from collections.abc import Iterator, Sequence
from math import exp, log

from oqc.records.benchmark import Benchmark, BenchmarkEntry, Speed
from oqc.records.metric import METRICS
from oqc.records.migrate import OLD_ORDER, is_by_chunk
from oqc.report.formats import fixed, machine, scaled
from oqc.report.markup import Table
from oqc.report.protocol import with_shape
from oqc.report.stats import Contrast, contrast


def benchmark_text(benchmark: Benchmark) -> str:
    """Format the tables for the terminal."""
    return "\n".join(table.text() for table in benchmark_tables(benchmark))


def benchmark_tables(benchmark: Benchmark) -> list[Table]:
    unit = f"{METRICS[benchmark.task].examples}/s"
    header = ["Entry", "Precision", "Compiled", "Parameters", "Multiply-adds", f"Training {unit}"]
    header += ["Range", f"Inference {unit}", "Peak memory", "Share of peak"]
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
    identity = next((entry.model_identity for entry in benchmark.entries if entry.model_identity), {})
    windows = f" of {identity['dataset.context']} bytes each" if "dataset.context" in identity else ""
    facts = [f"batch {benchmark.batch_size}{windows}", benchmark.optimizer, *versions]
    notes = [f"Medians over interleaved rounds; {', '.join(facts)}."]
    notes += [f"Matrix products peak at {peaks}."] if peaks else []
    notes += [f"{entry.name}: {entry.note}" for entry in benchmark.entries if entry.note]
    title = f"Speed of {with_shape(benchmark.model, identity)} for {benchmark.dataset} on {machine(benchmark.hardware)}"
    title += order_flag(benchmark)
    tables = [Table(title, header, rows, notes, text_columns=3).trimmed()]

    ratios = [
        [f"{a.name} / {b.name}", _ratio(a.train, b.train), _ratio(a.inference, b.inference)]
        for a, b in compared(benchmark.entries)
        if (a.train and b.train) or (a.inference and b.inference)
    ]
    if ratios:
        method = ["Geometric means of the ratios within each round, with 95% intervals."]
        tables.append(
            Table(
                f"Ratios of {unit}" + order_flag(benchmark), ["Ratio", "Training", "Inference"], ratios, method
            ).trimmed()
        )
    return tables


def order_flag(benchmark: Benchmark) -> str:
    return f", {OLD_ORDER}" * any(is_by_chunk(entry.model_identity or {}) for entry in benchmark.entries)


def log_ratio(a: Speed, b: Speed) -> Contrast:
    """Take the ratio within each round, which removes the machine's drift. In logs, a / b is the inverse of b / a."""
    return contrast([log(x / y) for x, y in zip(a.rounds, b.rounds, strict=False)])


def as_ratio(logs: Contrast) -> str:
    bounds = f" [{', '.join(fixed(exp(bound)) for bound in logs.interval)}]" if logs.interval else ""
    return fixed(exp(logs.mean)) + bounds


def _ratio(a: Speed | None, b: Speed | None) -> str:
    return as_ratio(log_ratio(a, b)) if a and b else ""


def compared(entries: Sequence[BenchmarkEntry]) -> Iterator[tuple[BenchmarkEntry, BenchmarkEntry]]:
    """Pair ours with the peer, each layer with its base layer, rank with hidden space, and the loop with its step."""
    ours = [entry for entry in entries if entry.kind == "ours"]
    yield from ((a, b) for a in ours for b in entries if b.kind not in ("ours", "loop") and a.variant == b.variant)
    alike = [(a, b) for a in ours for b in ours if a.variant != b.variant and _alike(a, b)]
    yield from ((a, b) for a, b in alike if b.variant == (_ffn(a, "host") if _ffn(a, "space") else "mlp"))
    spaces = [(a, b) for a, b in alike if (_ffn(a, "space"), _ffn(b, "space")) == ("rank", "hidden")]
    yield from ((a, b) for a, b in spaces if _ffn(a, "gate") == _ffn(b, "gate"))
    loops = [entry for entry in entries if entry.kind == "loop"]
    yield from ((a, b) for a in loops for b in ours if a.variant == b.variant and _alike(a, b))


def _ffn(entry: BenchmarkEntry, key: str) -> object:
    return (entry.model_identity or {}).get(f"ffn.{key}")


def _alike(a: BenchmarkEntry, b: BenchmarkEntry) -> bool:
    same_form = a.factored == b.factored or None in (a.factored, b.factored)
    ranks = {_ffn(entry, "rank") for entry in (a, b)} - {None}
    return same_form and len(ranks) < 2 and (a.precision, a.compiled) == (b.precision, b.compiled)
