"""The analyses that any task's model can have, as they go into its record. A measure that fails costs only itself."""

import logging
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from statistics import fmean
from typing import Any

from torch import Tensor, nn

from oqc.analysis.cosines import DeliveredOverlap, Overlap
from oqc.analysis.gate_use import GateUse
from oqc.analysis.observe import Step, complement_layers, evaluating, observe

log = logging.getLogger(__name__)


class Findings:
    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self.errors: dict[str, str] = {}

    @contextmanager
    def attempt(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            log.debug("The analysis %s failed.", name, exc_info=True)
            self.errors[name] = _describe(error)

    def take(self, name: str, measure: Callable[..., Any], *arguments: Any) -> None:
        """A measure returns None where it does not apply."""
        if name not in self.errors:
            with self.attempt(name):
                if (value := measure(*arguments)) is not None:
                    self.values[name] = _rounded(value)

    def as_record(self) -> dict[str, Any]:
        """Plain JSON. The measures that failed are named under `errors`."""
        return self.values | ({"errors": self.errors} if self.errors else {})


def overlap(model: nn.Module, inputs: Tensor) -> dict[str, float]:
    """The overlap before and after `reject`, as means over layers. Empty where it does not apply or fails."""
    found, meter = Findings(), Overlap()
    if complement_layers(model):
        with found.attempt("overlap"), evaluating(model):
            observe(model, inputs, len(inputs), meter.add)
            before, after = fmean(meter.before.means()), fmean(meter.after.means())
            return _rounded({"overlap_before": before, "overlap_after": after})
    return {}


def measure_complements(model: nn.Module, inputs: Tensor, batch_size: int, found: Findings) -> None:
    """Overlaps and gate use, from one pass over `inputs`. The pass is made also where the model has no complement."""
    meters: dict[str, Overlap | DeliveredOverlap | GateUse] = {}
    if complement_layers(model):
        meters = {"overlap": Overlap(), "delivered_overlap": DeliveredOverlap(), "gate": GateUse()}

    def on_step(step: Step) -> None:
        for name, meter in meters.items():
            if name not in found.errors:
                with found.attempt(name):
                    meter.add(step)

    observe(model, inputs, batch_size, on_step)
    for name, meter in meters.items():
        found.take(name, meter.result)


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_rounded(item) for item in value]
    if not math.isfinite(value):
        raise ValueError("the result is not finite")
    return float(f"{value:.6g}")


def _describe(error: Exception) -> str:
    """One short line. Records are shared, so a path keeps only its last part."""
    line = f"{type(error).__name__}: {error}".splitlines()[0]
    return re.sub(r"""(?<![\w.])(?:[A-Za-z]:)?[/\\](?:[^\s/\\'"][^/\\'":,]*[/\\])+""", ".../", line)[:200]
