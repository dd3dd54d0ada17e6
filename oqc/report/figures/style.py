"""One look for every figure, and files that are small and the same on every run."""

import io
import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image, PngImagePlugin

from oqc.report.output import signature
from oqc.report.views import RowView

WIDTH = 6.5  # inches: a paper's text block
GUIDE: dict[str, Any] = {"color": "#666666", "linewidth": 0.8}  # lines that are no data

# Okabe and Ito's colours, then Tol's muted ones. Markers repeat the distinction for print in grey.
LOOKS = {
    "mlp": ("#999999", "X"),
    "swiglu": ("#E69F00", "P"),
    "afbo": ("#000000", "s"),
    "oqc_full": ("#D55E00", "o"),
    "oqc_lr": ("#0072B2", "D"),
    "oqc_static": ("#009E73", "v"),
    "oqc_dynamic": ("#CC79A7", "^"),
    "geglu": ("#DDCC77", "<"),
    "bilinear": ("#EE7733", ">"),
    "relu2": ("#555555", "p"),
    "starrelu": ("#BBBBBB", "*"),
    "grn": ("#882255", "h"),
    "mixffn": ("#56B4E9", "d"),
    "convglu": ("#332288", "H"),
    "moe": ("#117733", "8"),
    "xielu": ("#999933", "v"),
    "polynorm": ("#AA4499", "^"),
    "canon": ("#44AA99", "s"),
    "linear_probe": ("#777777", "X"),
    "full": ("#332288", "P"),
    "pfeiffer": ("#56B4E9", "s"),
    "houlsby": ("#117733", "v"),
    "parallel": ("#DDCC77", "^"),
    "lora": ("#882255", "D"),
    "oqc": ("#EE7733", "o"),
}
_SPARE_COLOURS = ("#44AA99", "#999933", "#AA4499", "#CC6677", "#88CCEE", "#661100", "#6699CC")
_MARKERS = "osD^v<>ph*"
_DASHES = ("-", "--", ":", "-.")

_RC: Any = {
    "font.size": 8,
    "axes.titlesize": 8,
    "legend.fontsize": 7,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#E8E8E8",
    "grid.linewidth": 0.6,
    "lines.linewidth": 1.2,
    "lines.markersize": 4.5,
    "errorbar.capsize": 2,
    "text.parse_math": False,  # a $ in a name is text
    "pdf.fonttype": 42,  # publishers refuse Type 3
}


def variant_look(variant: str, place: int = 0) -> dict[str, Any]:
    """Rows of one variant share its colour. Those after the first, by their `place`, get other markers."""
    spare = zlib.crc32(variant.encode())
    colour, marker = LOOKS.get(variant) or (_SPARE_COLOURS[spare % 7], _MARKERS[spare % 10])
    others = _MARKERS.replace(marker, "")
    return {"color": colour, "marker": others[(place - 1) % len(others)] if place else marker}


def look(row: RowView, among: Sequence[RowView]) -> dict[str, Any]:
    """Rows of one variant also differ in their dashes. Unprojected ones are hollow."""
    place = [other for other in among if other.variant == row.variant].index(row)
    style = variant_look(row.variant, place)
    if row.identity.get("ffn.project") is False:
        style["markerfacecolor"] = "white"
    return style | {"linestyle": _DASHES[place % len(_DASHES)]}


def legend(figure: Figure, axes: Iterable[Axes]) -> None:
    """One legend below all panels, in as many columns as fit."""
    entries = {}
    for panel in axes:
        for artist in panel.lines:
            if (label := artist.get_label()) and not str(label).startswith("_child"):
                entries[str(label)] = artist
    columns = max(1, min(4, int(105 / (max(map(len, entries), default=0) + 9))))
    figure.set_figheight(figure.get_figheight() + 0.16 * -(-len(entries) // columns))
    # With a space in front, a name that starts with _ is not skipped.
    figure.legend(entries.values(), [f" {name}" for name in entries], loc="outside lower center", ncols=columns)


def render(draw: Callable[[Figure], None], title: str, name: str) -> dict[str, bytes]:
    """The figure as `pdf` and `png`, signed as the files of that `name`, and with no date."""
    marks = {suffix: signature(f"{name}.{suffix}") for suffix in ("pdf", "png")}
    with matplotlib.style.context(["default", _RC]):
        figure = Figure(figsize=(WIDTH, 2.7), layout="constrained")
        draw(figure)
        if title:
            figure.suptitle(title, fontsize=8, wrap=True)
        pdf, raw, png = io.BytesIO(), io.BytesIO(), io.BytesIO()
        figure.savefig(raw, format="png", dpi=160, pil_kwargs={"compress_level": 0})
        figure.set_layout_engine("none")  # keeps the layout just computed
        figure.savefig(pdf, format="pdf", metadata={"Creator": marks["pdf"], "Producer": None, "CreationDate": None})

    # A palette takes the file to a third of its size.
    info = PngImagePlugin.PngInfo()
    info.add_text("Software", marks["png"])
    picture = Image.open(raw).convert("RGB").quantize(256, Image.Quantize.MEDIANCUT, dither=Image.Dither.NONE)
    picture.save(png, "png", pnginfo=info, optimize=True, dpi=(160, 160))
    return {"pdf": pdf.getvalue(), "png": png.getvalue()}
