"""Code is known by what it computes: a record keeps a few numbers from fixed trials of it, called probes.

A probe's key is the part of the code, followed by whatever else its numbers depend on: `layer @ 3fa94c01`. Two
records are compared on the keys that both have, so a record without probes never counts as changed.
"""

import hashlib
import json
from typing import Any

Probes = dict[str, list[float]]  # numbers of about unit size

# Rounding to float32 moves a probe by 1e-7, and GELU's tanh form by 2e-4.
TOLERANCE = 1e-5


def probe_key(part: str, *conditions: Any) -> str:
    return f"{part} @ {hashlib.sha256(json.dumps(conditions, sort_keys=True).encode()).hexdigest()[:8]}"


def changed_parts(a: Probes, b: Probes) -> list[str]:
    """The parts of the code that compute something else in `a` than in `b`, such as "layer" or "optimizer"."""
    keys = (key for key in a if key in b and a[key] != b[key] and not _agree(a[key], b[key]))
    parts = dict.fromkeys(key.partition(" @ ")[0].replace("start", "initialization") for key in keys)
    # If the layer itself changed, it is needless to name the layer's gradient too.
    return [part for part in parts if not any(part.startswith(f"{whole}'s ") for whole in parts)]


def _agree(a: list[float], b: list[float]) -> bool:
    return len(a) == len(b) and all(abs(x - y) <= TOLERANCE for x, y in zip(a, b, strict=True))
