"""The dynamic gate, drawn over sample images."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
import torch
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from torch import Tensor, nn

from oqc.analysis.gate_use import gate_values
from oqc.analysis.observe import Step, complement_layers, evaluating, observe
from oqc.data.dataset import Split
from oqc.errors import OQCError
from oqc.files import replacing
from oqc.layers.grid import fit_grid

SAMPLES = 6
CELL_INCHES = 0.75  # an image and eight layers then fill the width of a page
STYLE = {"font.size": 7, "axes.titlesize": 7, "axes.linewidth": 0.4, "pdf.fonttype": 42}


def gate_maps(model: nn.Module, images: Tensor) -> dict[int, Tensor]:
    """g on the patch grid, [images, rows, columns], by the depth of each layer that has a token gate."""
    gates = {depth: layer.complement.gate for depth, layer in enumerate(complement_layers(model))}  # type: ignore[union-attr]
    if not any(gate.kind == "token" for gate in gates.values()):
        raise OQCError("This model has no gate that varies by token. Gate maps need ffn=oqc_dynamic.")
    maps = {}

    def on_step(step: Step) -> None:
        if gates[step.depth].kind == "token":
            g = gate_values(step)[..., 0].cpu()
            grid = fit_grid(g.shape[1], step.layer.grid, step.layer.prefix_tokens)
            maps[step.depth] = g[:, grid.prefix :].unflatten(1, (grid.height, grid.width))

    with evaluating(model):
        observe(model, images, len(images), on_step)
    return maps


def draw_gate_maps(model: nn.Module, split: Split, classes: Sequence[str]) -> Figure:
    """A row for each sample and a column for each layer. The samples are the first of their classes."""
    firsts: dict[int, int] = {}
    for index, label in enumerate(split.labels.tolist()):
        firsts.setdefault(label, index)
    samples = dict(list(firsts.items())[:SAMPLES])
    images = split.images[torch.tensor(list(samples.values()))].cpu()
    maps = gate_maps(model, images)

    with matplotlib.rc_context(STYLE):
        size = (CELL_INCHES * (len(maps) + 1) + 0.2, CELL_INCHES * len(images) + 0.55)
        figure = Figure(figsize=size, layout="compressed")
        figure.get_layout_engine().set(w_pad=0.015, h_pad=0.015, wspace=0, hspace=0)  # type: ignore[union-attr, call-arg]
        axes = figure.subplots(
            len(images), len(maps) + 1, squeeze=False, subplot_kw={"xticks": [], "yticks": []}
        )
        cell = {"extent": (0, 1, 0, 1), "interpolation": "nearest"}
        axes[0, 0].set_title("Image", pad=3)
        for ax, image, label in zip(axes[:, 0], images.numpy(), samples, strict=True):
            ax.imshow(image.transpose(1, 2, 0), **cell)
            name = classes[label].replace("_", " ")
            ax.set_ylabel(name if len(name) <= 14 else f"{name[:13]}…", labelpad=2, parse_math=False)
        for column, (depth, gates) in zip(axes.T[1:], maps.items(), strict=True):
            column[0].set_title(f"Layer {depth + 1}", pad=3)
            # One scale a layer: layers differ more in their means than tokens do within one.
            low, high = gates.min().item(), gates.max().item()
            margin = max(0, 0.01 * high - (high - low)) / 2  # a gate that hardly varies must look flat
            for ax, image, gate in zip(column, images.numpy(), gates.numpy(), strict=True):
                ax.imshow(image.mean(0), cmap="gray", vmin=0, vmax=255, **cell)
                heat = ax.imshow(
                    gate, cmap="viridis", alpha=0.7, vmin=low - margin, vmax=high + margin, **cell
                )
            bar = figure.colorbar(
                heat, cax=column[-1].inset_axes((0.08, -0.14, 0.84, 0.08)), orientation="horizontal"
            )
            bar.set_ticks(MaxNLocator(2, min_n_ticks=2))
            bar.ax.ticklabel_format(axis="x", useOffset=False, style="plain")
            bar.ax.tick_params(labelsize=5.5, length=1.5, width=0.4, pad=1.5)
        axes[-1, 0].set_xlabel("Gate $g$", labelpad=3)
    return figure


def save_gate_maps(figure: Figure, path: Path) -> list[Path]:
    """As PNG and PDF, side by side."""
    paths = [path.with_suffix(".png"), path.with_suffix(".pdf")]
    for target in paths:
        kind = target.suffix[1:]
        with matplotlib.rc_context(STYLE), replacing(target) as scratch:
            undated = {"CreationDate": None} if kind == "pdf" else {}
            figure.savefig(
                scratch, format=kind, dpi=300, bbox_inches="tight", pad_inches=0.03, metadata=undated
            )
    return paths
