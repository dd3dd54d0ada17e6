"""The confusion matrix as a picture."""

from collections.abc import Iterable
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font

from oqc.tasks.images.analysis.pictures import STYLE, shortened

MOST_COUNTED = 20  # classes whose cells show their counts
MOST_NAMED = 200


def draw_confusion(matrix: pd.DataFrame, images: pd.Series) -> Figure:
    """`images` counts each true class. Colour is the share of a row, on a root scale so that rare mistakes show."""
    size = len(matrix)
    shares = 100 * matrix.div(images[matrix.index], axis=0).to_numpy()
    cell = min(0.3, max(6, 0.075 * min(size, MOST_NAMED)) / size)  # inches
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(max(cell * size, 1.5),) * 2)
        ax = figure.add_axes((0, 0, 1, 1), xlabel="Predicted class", ylabel="True class")
        heat = ax.imshow(shares, cmap="Blues", norm=PowerNorm(0.5, 0, 100), interpolation="none")
        bar = ax.inset_axes((1 + 0.08 / figure.get_figwidth(), 0, 0.1 / figure.get_figwidth(), 1))
        figure.colorbar(heat, cax=bar, label="% of the true class", ticks=[0, 5, 25, 50, 100])
        names = _labels(matrix.index) if size <= MOST_NAMED else []
        text: dict[str, Any] = {"fontsize": min(7, 60 * cell), "parse_math": False}
        ax.set_xticks(range(len(names)), names, rotation=90 if max(map(len, names), default=0) > 3 else 0, **text)
        ax.set_yticks(range(len(names)), names, **text)
        ax.tick_params(length=0)
        for row, column in np.argwhere(matrix.to_numpy()) if size <= MOST_COUNTED else []:
            colour = "white" if shares[row, column] > 40 else "black"
            ax.text(column, row, str(matrix.iat[row, column]), ha="center", va="center", color=colour, fontsize=6)
    return figure


def _labels(names: Iterable[str]) -> list[str]:
    """A name that the font would draw as empty boxes gives way to its row's number."""
    known = get_font(findfont(FontProperties())).get_charmap()
    return [
        shortened(name, 40) if all(ord(sign) in known for sign in name) else f"#{row}"
        for row, name in enumerate(names, 1)
    ]
