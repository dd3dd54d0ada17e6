"""What the analyses' figures share."""

import io
from typing import Any

import matplotlib
from matplotlib.figure import Figure

FORMATS = ("png", "pdf")
STYLE: dict[Any, Any] = {"font.size": 7, "axes.titlesize": 7, "axes.linewidth": 0.4, "pdf.fonttype": 42}


def shortened(name: str, most: int) -> str:
    return name if len(name) <= most else f"{name[: most - 1]}…"


def rendered(figure: Figure, kind: str) -> bytes:
    """Render the figure with room for its labels, and without a date."""
    file, undated = io.BytesIO(), {"CreationDate": None} if kind == "pdf" else {}
    with matplotlib.rc_context(STYLE):
        figure.savefig(file, format=kind, dpi=300, bbox_inches="tight", pad_inches=0.03, metadata=undated)
    return file.getvalue()
