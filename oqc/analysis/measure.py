"""All the analyses of one model, as they go into its record. A measure that fails costs only itself."""

import logging
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from oqc.analysis.cosines import DeliveredOverlap, Overlap
from oqc.analysis.features import effective_rank, participation_ratio, separation
from oqc.analysis.gate_use import GateUse
from oqc.analysis.knockout import knockout
from oqc.analysis.observe import Step, complement_layers, device_of, evaluating, observe
from oqc.analysis.redundancy import redundancy
from oqc.data.dataset import Split
from oqc.models.classifier import Classifier

log = logging.getLogger(__name__)

SUBSET = 2_000  # images behind the redundancy and the knock-outs of single layers
MOST_IMAGES = 50_000  # whose features are held at once
RESIDENT_BYTES = 2**28  # a split up to this size is sent to the device once, not on every pass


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


def analyze(model: Classifier, split: Split, batch_size: int) -> dict[str, Any]:
    """Every measure that applies to the model, as plain JSON. Those that failed are named under `errors`."""
    log.info("Analysing the model on %s images.", f"{len(split):,}")  # on a CPU, minutes with nothing else to show
    found = Findings()
    with found.attempt("model"), evaluating(model):
        if split.images.nbytes <= RESIDENT_BYTES:
            split = Split(split.images.to(device_of(model)), split.labels.to(device_of(model)))
        with found.attempt("forward"):
            _measure_one_pass(model, _first(split, MOST_IMAGES), batch_size, found)
        if complement_layers(model):
            subset = _first(split, SUBSET)
            found.take("redundancy", redundancy, model, subset.images, batch_size)
            found.take("knockout", knockout, model, split, subset, batch_size)
    return found.values | ({"errors": found.errors} if found.errors else {})


def overlap(model: Classifier, images: Tensor) -> dict[str, float]:
    """The overlap before and after `reject`, as means over layers. Empty where it does not apply or fails."""
    found, meter = Findings(), Overlap()
    if complement_layers(model):
        with found.attempt("overlap"), evaluating(model):
            observe(model, images, len(images), meter.add)
            means = {
                "overlap_before": fmean(meter.before.means()),
                "overlap_after": fmean(meter.after.means()),
            }
            return _rounded(means)
    return {}


def _measure_one_pass(model: Classifier, split: Split, batch_size: int, found: Findings) -> None:
    """The measures that can share a pass over the images."""
    meters: dict[str, Overlap | DeliveredOverlap | GateUse] = {}
    if complement_layers(model):
        meters = {"overlap": Overlap(), "delivered_overlap": DeliveredOverlap(), "gate": GateUse()}

    def on_step(step: Step) -> None:
        for name, meter in meters.items():
            if name not in found.errors:
                with found.attempt(name):
                    meter.add(step)

    batches: list[Tensor] = []
    # A copy, because a class token is a view that would keep all of its batch's tokens alive.
    with model.head.register_forward_pre_hook(lambda _, inputs: batches.append(inputs[0].flatten(1).clone())):
        observe(model, split.images, batch_size, on_step)
    found.values["images"] = len(split)

    with found.attempt("features"):
        features = torch.cat(batches).cpu()
        found.take("effective_rank", effective_rank, features)
        found.take("participation_ratio", participation_ratio, features)
        found.take("separation", separation, features, split.labels.cpu())
    for name, meter in meters.items():
        found.take(name, meter.result)


def _first(split: Split, count: int) -> Split:
    return Split(split.images[:count], split.labels[:count])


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
