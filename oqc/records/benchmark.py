"""A benchmark: speeds that were measured side by side on one machine, stored under `benchmarks/`."""

import hashlib
import json
import re
from pathlib import Path
from statistics import median
from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat

from oqc.files import write_atomically
from oqc.records.result import FORMAT_VERSION, Hardware, Stored, Task, find_stored

BENCHMARKS = "benchmarks"

PeerName = Literal["timm", "Llama"]


class Speed(Stored):
    """Images or bytes per second. Entries take turns, so round i of one entry pairs with round i of another."""

    median: PositiveFloat
    rounds: list[PositiveFloat] = Field(min_length=1)

    @classmethod
    def of(cls, rounds: list[float]) -> Self:
        return cls(median=median(rounds), rounds=rounds)


class BenchmarkEntry(Stored):
    name: str
    kind: Literal["ours", "loop"] | PeerName  # our step alone, our loop with its input path, or a peer
    variant: str
    factored: bool | None = None  # None without a complement
    precision: str
    compiled: bool
    params: int
    macs: int
    train: Speed | None = None  # None where not measured; `note` says why
    inference: Speed | None = None
    peak_memory_bytes: int | None = None
    peak_share: float | None = None  # of the matrix-product peak while training, from 0 to 1
    note: str | None = None
    # The values of a run's identity that shape the model.
    model_identity: dict[str, Any] | None = None


class Benchmark(Stored):
    format_version: int = FORMAT_VERSION
    hardware: Hardware
    versions: dict[str, str]
    commit: str | None
    task: Task = "images"
    model: str
    dataset: str
    batch_size: int
    optimizer: str = "adamw"
    matmul_gflops: dict[str, float]  # the machine's peak, by precision
    entries: list[BenchmarkEntry]

    @property
    def key(self) -> str:
        """The file's stem. Measuring the same entries on the same hardware again replaces the record."""
        entries = [(e.kind, e.name, e.precision, e.compiled, e.model_identity) for e in self.entries]
        what = [self.hardware.model_dump(), self.batch_size, self.optimizer, entries]
        digest = hashlib.sha256(json.dumps(what, sort_keys=True).encode()).hexdigest()[:6]
        labels = (self.dataset, self.model, self.hardware.device)
        return "-".join([*(re.sub(r"[^A-Za-z0-9_]+", "_", label)[:40] for label in labels), digest])

    def write(self, output_dir: Path) -> Path:
        path = output_dir / BENCHMARKS / f"{self.key}.json"
        write_atomically(path, self.model_dump_json(indent=1) + "\n")
        return path


def find_benchmarks(root: Path) -> list[Path]:
    """The benchmarks at or below `root`. Read each with `read_stored(path, Benchmark)`."""
    return find_stored(root, BENCHMARKS)
