"""The dynamic gate, drawn over sample images."""

from collections.abc import Sequence

import matplotlib
import numpy as np
import torch
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from torch import Tensor, nn

from oqc.analysis.gate_use import gate_values
from oqc.analysis.observe import Step, evaluating, observe
from oqc.errors import OQCError
from oqc.layers.grid import fit_grid
from oqc.tasks.images.analysis.pictures import STYLE, shortened
from oqc.tasks.images.data.dataset import Split

SAMPLES = 6
CELL_INCHES = 0.75  # an image and eight layers then fill the width of a page
CELL = {"extent": (0, 1, 0, 1), "interpolation": "nearest"}


def gate_maps(model: nn.Module, images: Tensor) -> dict[int, Tensor]:
    """g on the patch grid, [images, rows, columns], by the depth of each layer that has a token gate."""
    maps = {}

    def on_step(step: Step) -> None:
        if step.layer.complement is not None and step.layer.complement.gate.kind == "token":
            g = gate_values(step)[..., 0].cpu()
            grid = fit_grid(g.shape[1], step.layer.grid, step.layer.prefix_tokens)
            maps[step.depth] = g[:, grid.prefix :].unflatten(1, (grid.height, grid.width))

    with evaluating(model):
        observe(model, images, len(images), on_step)
    if not maps:
        raise OQCError("This model has no gate that varies by token. Gate maps need ffn=oqc_dynamic.")
    return maps


def draw_gate_maps(model: nn.Module, split: Split, classes: Sequence[str]) -> Figure:
    """A row for each sample and a column for each layer. The samples are the first of their classes."""
    firsts: dict[int, int] = {}
    for index, label in enumerate(split.labels.tolist()):
        firsts.setdefault(label, index)
    samples = dict(list(firsts.items())[:SAMPLES])
    images = split.images[torch.tensor(list(samples.values()))].cpu()
    maps = gate_maps(model, images)
    pixels = images.permute(0, 2, 3, 1).numpy()

    with matplotlib.rc_context(STYLE):
        # The cells fill the figure. Saving adds the room that the labels need.
        figure = Figure(figsize=(CELL_INCHES * (len(maps) + 1), CELL_INCHES * len(images)))
        axes = figure.subplots(
            len(images),
            len(maps) + 1,
            squeeze=False,
            subplot_kw={"xticks": [], "yticks": []},
            gridspec_kw={"left": 0, "right": 1, "bottom": 0, "top": 1, "wspace": 0.05, "hspace": 0.05},
        )
        axes[0, 0].set_title("Image", pad=3)
        axes[-1, 0].set_xlabel("Gate $g$", labelpad=3)
        for ax, image, label in zip(axes[:, 0], pixels, samples, strict=True):
            ax.imshow(image, **CELL)
            ax.set_ylabel(shortened(classes[label].replace("_", " "), 13), labelpad=2, parse_math=False)
        for column, (depth, gates) in zip(axes.T[1:], maps.items(), strict=True):
            column[0].set_title(f"Layer {depth + 1}", pad=3)
            _draw_layer(figure, column, pixels, gates.numpy())
    return figure


def _draw_layer(figure: Figure, column: np.ndarray, pixels: np.ndarray, gates: np.ndarray) -> None:
    """Each layer has its own colour scale, or the differences between layers would hide those within one."""
    middle = float(gates.min() + gates.max()) / 2
    span = max(float(np.ptp(gates)), 0.01)  # a gate that hardly varies must look flat
    scale = Normalize(middle - span / 2, middle + span / 2)
    for ax, image, gate in zip(column, pixels, gates, strict=True):
        ax.imshow(image.mean(-1), cmap="gray", vmin=0, vmax=255, **CELL)
        heat = ax.imshow(gate, cmap="viridis", norm=scale, alpha=0.7, **CELL)
    digits = 2 if span >= 0.1 else 3
    bar = figure.colorbar(
        heat,
        cax=column[-1].inset_axes((0, -0.14, 1, 0.08)),
        orientation="horizontal",
        ticks=[round(middle + side * span, digits) for side in (-0.3, 0.3)],
        format=f"%.{digits}f",
    )
    bar.ax.tick_params(labelsize=6, length=1.5, width=0.4, pad=1.5)
