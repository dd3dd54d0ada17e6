"""Choosing the size of the adapters on validation data."""

import logging
import math
from collections.abc import Callable, Iterable
from numbers import Real
from typing import Any, Generic, NamedTuple, TypeVar

import pandas as pd
from torch import nn

from oqc.adapters.calls import add_adapters
from oqc.adapters.choose import towers_for
from oqc.adapters.describe import describe_adapters
from oqc.adapters.recipe import Recipe
from oqc.adapters.tasks import task_names
from oqc.errors import OQCError

log = logging.getLogger(__name__)

M = TypeVar("M", bound=nn.Module)

_SIZES = (4, 16, 64, 256)


class Chosen(NamedTuple, Generic[M]):
    model: M  # trained
    table: pd.DataFrame  # a line for each size that was tried: size, trainable, score and chosen


def choose_bottleneck(
    build: Callable[[], M],
    train_and_score: Callable[[M], float],
    kind: str = "pfeiffer",
    *,
    tolerance: float,
    sizes: Iterable[int] | None = None,
    higher_is_better: bool = True,
    **options: Any,
) -> Chosen[M]:
    """Try bottlenecks from small to large, and keep the last before growing gained less than `tolerance`.

    `build()` returns a new model without adapters. `train_and_score(model)` trains it, and returns its score on
    validation data, in the unit of `tolerance`. `sizes` are 4, 16, 64 and 256, as far as the model is that wide.
    `kind` and `options` go to `add_adapters`.
    """
    if not (isinstance(tolerance, Real) and tolerance >= 0):
        raise OQCError(f"tolerance must be a number from 0 on, not {tolerance!r}.")
    if given := options.keys() & {"size", "reduction_factor"}:
        raise OQCError(f"choose_bottleneck chooses {given.pop()}. List the bottlenecks to try in sizes=.")
    model = build()
    # Before any training, so that a size that is too large cannot end the search and lose its models.
    towers = towers_for(model, Recipe(kind, {}, None, None, places=options.get("places")))
    width = min(layer.width for tower in towers for layer in tower.layers)
    tried = sorted(set(sizes)) if sizes is not None else [size for size in _SIZES if size <= width]
    if not tried or tried[-1] > width:
        raise OQCError(f"sizes must list bottlenecks from 1 to the model's width, {width}.")

    sign, lines, best = 1 if higher_is_better else -1, list[dict[str, Any]](), model
    for size in tried:
        if task_names(model := build() if lines else model):
            raise OQCError("build must return a new model without adapters on each call, with a new backbone too.")
        trainable = describe_adapters(add_adapters(model, kind, size=size, **options)).trainable
        if not isinstance(score := train_and_score(model), int | float) and not hasattr(score, "item"):
            raise OQCError(f"train_and_score must return one number, not {score!r}.")
        lines.append({"size": size, "trainable": trainable, "score": float(score), "chosen": False})
        if len(lines) == 1 and not math.isfinite(score):
            raise OQCError(f"The score at size {size} is {score}. Try a lower learning rate.")
        if len(lines) > 1 and not sign * (lines[-1]["score"] - lines[-2]["score"]) >= tolerance:
            lines[-2]["chosen"] = True
            break
        best = model
    else:
        lines[-1]["chosen"] = True
        if len(lines) > 1:
            log.warning("The largest size, %d, still gained. A larger one may be better.", tried[-1])
    return Chosen(best, pd.DataFrame(lines))
