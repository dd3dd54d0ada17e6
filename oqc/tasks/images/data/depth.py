"""16-bit images -> 8 bits. Sensors fill only 10, 12 or 14 of the 16, so a dataset chooses which value is white."""

import io
import re
import sys
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile, TiffImagePlugin

from oqc.errors import OQCError

FULL_RANGE = 65535

_WHITES = (255, 1023, 4095, 16383, FULL_RANGE)
_DARK = 16  # values up to white / 16 keep 16 grey levels at most
_DARK_SHARE = 0.75
_OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


class Levels(NamedTuple):
    peak: int
    bulk: int  # the 99th percentile of the values above 0, which a few hot pixels do not move

    def is_dark(self, white: int) -> bool:
        return white > _WHITES[0] and 0 < self.bulk <= white // _DARK


def choose_white(images: Mapping[str, Levels]) -> int:
    """The top of the smallest usual range that holds all values except outliers.

    All images share it, so that a dim image stays dimmer than a bright one.
    """
    brightest = max(images, key=lambda origin: images[origin].bulk)
    highest = Levels(max(levels.peak for levels in images.values()), images[brightest].bulk)
    white = _white_above(highest.peak)
    if highest.is_dark(white):
        white = _white_above(highest.bulk)
    dark = [levels.bulk for levels in images.values() if levels.is_dark(white)]
    if len(dark) > _DARK_SHARE * len(images):
        raise OQCError(
            f"{brightest} has values up to {images[brightest].peak}, and on that scale {len(dark):,} of the "
            f"{len(images):,} 16-bit images are nearly black. Say which value is white: "
            f"dataset.white_level={_white_above(max(dark))} for most of them, or {white} for all."
        )
    return white


def _white_above(value: int) -> int:
    return next(white for white in _WHITES if value <= white)


def load_in_8_bits(image: ImageFile.ImageFile, content: bytes, white: int) -> tuple[Image.Image, Levels | None]:
    """`image` has just been opened from `content`. Values above `white` are clipped."""
    if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255
        values, top = np.asarray(image), 1 if image.mode == "F" else FULL_RANGE
        if not 0 <= values.min() <= values.max() <= top:
            raise ValueError(f"its values lie outside 0..{top}")
        return (_scaled(values, top), None) if image.mode == "F" else (_scaled(values, white), _levels(values))

    colours = _colours_in_16_bits(image, content)
    image.load()
    if colours is None:
        return image, None
    if white == FULL_RANGE:  # keep Pillow's rounding, because fingerprints depend on it
        return image, _levels(colours)
    scaled = _scaled(colours, white)
    if image.mode == "RGBA":
        scaled.putalpha(image.getchannel("A"))
    return scaled, _levels(colours)


def _colours_in_16_bits(image: ImageFile.ImageFile, content: bytes) -> np.ndarray | None:
    """H×W×3, or None for 8 bits. Pillow keeps only the high byte, so we read again with the byte order swapped."""
    if image.format not in ("PNG", "TIFF", "PPM") or not image.mode.startswith("RGB"):
        return None
    tiles = image.tile
    if tiles[0].codec_name == "ppm" and tiles[0].args == ("RGB", FULL_RANGE):
        count = 3 * image.height * image.width
        return np.frombuffer(content, ">u2", count, tiles[0].offset).reshape(image.height, image.width, 3)
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        tags = image.tag_v2
        if tags.get(ExifTags.Base.PlanarConfiguration) == 2 and 16 in tags[ExifTags.Base.BitsPerSample]:
            raise ValueError("its 16-bit colours are stored plane by plane, and only interleaved ones can be read")

    arguments = [tile.args if isinstance(tile.args, tuple) else (tile.args,) for tile in tiles]
    if not (deep := re.fullmatch("(RGB[AX]?|LA);16([BLN])", str(arguments[0][0]))):
        return None
    # Grey with alpha has no other byte order, but its four bytes can be read as four channels.
    grey = deep[1] == "LA"
    swapped = "RGBA" if grey else f"{deep[1]};16{_OTHER_BYTE[deep[2]]}"
    low = Image.open(io.BytesIO(content), formats=[image.format])
    low.tile = [tile._replace(args=(swapped, *rest)) for tile, (_, *rest) in zip(tiles, arguments, strict=True)]
    return np.asarray(image)[..., :3].astype(np.uint16) << 8 | np.asarray(low)[..., [1, 1, 1] if grey else [0, 1, 2]]


def _scaled(values: np.ndarray, white: int) -> Image.Image:
    return Image.fromarray(np.rint(np.minimum(values.astype(np.float64), white) * (255 / white)).astype(np.uint8))


def _levels(values: np.ndarray) -> Levels:
    lit = values[values > 0]
    return Levels(int(lit.max()), int(np.quantile(lit, 0.99, method="lower"))) if lit.size else Levels(0, 0)
