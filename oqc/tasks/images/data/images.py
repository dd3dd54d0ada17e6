"""One image file -> square RGB pixels, and the hashes that say which image it is."""

import hashlib
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from pillow_heif import register_heif_opener

from oqc.errors import OQCError
from oqc.tasks.images.data.depth import FULL_RANGE, Levels, load_in_8_bits

SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm"),
    *(".heic", ".heif", ".hif", ".avif"),
)
MAX_PIXELS = 80_000_000

register_heif_opener()
# The content decides the format, but only among these: others, such as EPS, start outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "HEIF")
_JPEG = ("JPEG", "MPO")
_KNOWN_BY_FILE = (*_JPEG, "AVIF", "HEIF")  # their decoders round differently


class Traits(NamedTuple):
    digest: bytes  # for the order and the fingerprint, and so the same on every machine
    marks: tuple[bytes, ...]  # hashes of the pixels, as stored and upright. Copies share one of them
    sides: tuple[int, int]  # at full size, the shorter first
    reduced: bool  # it was decoded at a fraction of its size, and its marks are of that
    levels: Levels | None  # of a 16-bit image


def decode_image(
    content: bytes | np.ndarray, size: int, origin: str, white: int = FULL_RANGE, *, reduce: bool = True
) -> tuple[np.ndarray, Traits]:
    """A file's bytes, or uint8 H×W×3 pixels, as uint8 3×size×size pixels.

    The shorter side is scaled to `size` and the centre is kept. `origin` names the image in errors. `white` is the
    16-bit value that becomes 255.
    """
    with _naming_damage(origin):
        file = Image.open(io.BytesIO(content), formats=_FORMATS) if isinstance(content, bytes) else None
        image = file or Image.fromarray(content)  # type: ignore[arg-type]
        sides = min(image.size), max(image.size)
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if reduce and image.format in _JPEG:
            image.draft(None, (4 * size, 4 * size))  # a large JPEG decodes much faster at a fraction of its size
        stored, levels = load_in_8_bits(file, bytes(content), white) if file else (image, None)
        stored = _rgb(stored)
        upright = _upright(stored, image.getexif().get(ExifTags.Base.Orientation, 1))

    views = [upright] if upright is stored else [upright, stored]
    marks = tuple(_hash(b"%dx%d " % view.size + view.tobytes()) for view in views)
    digest = _hash(bytes(content)) if image.format in _KNOWN_BY_FILE else marks[0]
    traits = Traits(digest, marks, sides, max(upright.size) < sides[1], levels)
    if upright.size != (size, size):
        upright = ImageOps.fit(upright, (size, size), Image.Resampling.BICUBIC)
    return np.frombuffer(upright.tobytes(), np.uint8).reshape(size, size, 3).transpose(2, 0, 1).copy(), traits


def decode_images(
    batch: list[tuple[bytes | np.ndarray, str]], size: int, white: int, reduce: bool
) -> list[tuple[np.ndarray, Traits]]:
    """A worker's task: `decode_image` for each content and origin."""
    return [decode_image(content, size, origin, white, reduce=reduce) for content, origin in batch]


def _hash(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:16]


def _rgb(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:  # the colour under a clear pixel is arbitrary
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _upright(image: Image.Image, orientation: int) -> Image.Image:
    if orientation == 1:
        return image
    image.getexif()[ExifTags.Base.Orientation] = orientation  # a converted image may have lost it
    return ImageOps.exif_transpose(image)


@contextmanager
def _naming_damage(origin: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # Pillow's are about metadata, or a size refused here
            yield
    except Image.DecompressionBombError as error:
        raise OQCError(f"{origin} has more than {MAX_PIXELS:,} pixels. Shrink or remove it.") from error
    except UnidentifiedImageError as error:
        raise OQCError(f"{origin} is not a readable image. Replace or remove it.") from error
    except Exception as error:  # damaged files make Pillow raise nearly anything
        raise OQCError(f"{origin} is not a readable image: {str(error).strip()}. Replace or remove it.") from error
