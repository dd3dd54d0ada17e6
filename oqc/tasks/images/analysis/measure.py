"""All the analyses of one image model."""

import logging
from typing import Any

import torch
from torch import Tensor

from oqc.analysis.features import effective_rank, participation_ratio, separation
from oqc.analysis.measure import Findings, measure_complements
from oqc.analysis.observe import complement_layers, device_of, evaluating
from oqc.analysis.redundancy import redundancy
from oqc.tasks.images.analysis.knockout import knockout
from oqc.tasks.images.classifier import Classifier
from oqc.tasks.images.data.dataset import Split

log = logging.getLogger(__name__)

SUBSET = 2_000  # images behind the redundancy and the knock-outs of single layers
MOST_IMAGES = 50_000  # whose features are held at once
RESIDENT_BYTES = 2**28  # a split up to this size is sent to the device once, not on every pass


def analyze(model: Classifier, split: Split, batch_size: int) -> dict[str, Any]:
    """Every measure that applies to the model."""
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
    return found.as_record()


def _measure_one_pass(model: Classifier, split: Split, batch_size: int, found: Findings) -> None:
    """The measures that can share a pass over the images."""
    batches: list[Tensor] = []
    # A copy, because a class token is a view that would keep all of its batch's tokens alive.
    with model.head.register_forward_pre_hook(lambda _, inputs: batches.append(inputs[0].flatten(1).clone())):
        measure_complements(model, split.images, batch_size, found)
    found.values["images"] = len(split)
    with found.attempt("features"):
        features = torch.cat(batches).cpu()
        found.take("effective_rank", effective_rank, features)
        found.take("participation_ratio", participation_ratio, features)
        found.take("separation", separation, features, split.labels.cpu())


def _first(split: Split, count: int) -> Split:
    return Split(split.images[:count], split.labels[:count])
