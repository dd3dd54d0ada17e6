"""The speed and memory of a table's layers, measured side by side. Those of their own runs would rank nothing."""

from collections.abc import Mapping
from dataclasses import dataclass

from oqc.records.benchmark import Speed
from oqc.report.formats import fixed
from oqc.report.speed import as_ratio, log_ratio

COST_COLUMNS = {"speed": "Speed / MLP", "memory": "Memory / MLP"}


@dataclass(frozen=True)
class Cost:
    speed: Speed
    peak_bytes: int | None


@dataclass(frozen=True)
class Costs:
    mlp: Cost
    by_hash: Mapping[str, Cost]
    setup: str  # the machine, the precision and the batch size

    def cell(self, column: str, hash: str) -> str:
        if (cost := self.by_hash.get(hash)) is None:
            return ""
        if column == "speed":
            return as_ratio(log_ratio(cost.speed, self.mlp.speed))
        return fixed(cost.peak_bytes / self.mlp.peak_bytes) if cost.peak_bytes and self.mlp.peak_bytes else ""

    @property
    def note(self) -> str:
        memory = f" It peaked at {fixed(self.mlp.peak_bytes / 1e6, 0)} MB." if self.mlp.peak_bytes else ""
        return (
            f"Speed (with its 95% interval) and peak memory are those of a training step of the whole model, measured "
            f"side by side on {self.setup}. The MLP took {fixed(self.mlp.speed.median, 0)} examples/s.{memory}"
        )
