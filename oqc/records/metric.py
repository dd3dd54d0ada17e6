"""The figure by which a task's runs are judged. It is all that sweeps, reports and comparisons know of a task."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Metric:
    name: str  # its key in result.json and metrics.jsonl
    noun: str  # what titles call it, such as "accuracy"
    labels: Mapping[str, str]  # the display name of the metric, and of each figure recorded beside it
    unit: str
    difference_unit: str
    digits: int
    higher_is_better: bool
    bounds: tuple[float, float]
    far: float  # a row that is this much worse than the others may leave a figure's scale
    examples: str  # what a run counts, in the plural

    @property
    def label(self) -> str:
        return self.labels[self.name]

    @property
    def speed(self) -> str:
        """The key of a run's training speed."""
        return f"{self.examples}_per_second"

    @property
    def sign(self) -> int:
        """Multiply a value by this, and larger is always better."""
        return 1 if self.higher_is_better else -1

    def best(self, values: Iterable[float]) -> float:
        return max(values, key=lambda value: self.sign * value)

    def header(self, key: str) -> str:
        return f"{self.labels[key].capitalize()} {self.unit}".strip()

    def describe(self, figures: Mapping[str, float], *keys: str) -> str:
        """Format figures as text, such as `top-1 61.20%`."""
        return ", ".join(f"{self.labels[key]} {figures[key]:.{self.digits}f}{self.unit}" for key in keys)


# By task.
METRICS = {
    "images": Metric(
        name="top1",
        noun="accuracy",
        labels={"top1": "top-1", "top5": "top-5"},
        unit="%",
        difference_unit="points",
        digits=2,
        higher_is_better=True,
        bounds=(0, 100),
        far=5,
        examples="images",
    ),
    "text": Metric(
        name="bits_per_byte",
        noun="bits per byte",
        labels={"bits_per_byte": "bits per byte"},
        unit="",
        difference_unit="",
        digits=3,
        higher_is_better=False,
        bounds=(0, math.inf),
        far=0.3,
        examples="bytes",
    ),
}
FIGURES = tuple(key for metric in METRICS.values() for key in metric.labels)
