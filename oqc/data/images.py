"""One image file -> square RGB pixels, and a hash that says which image it is."""

import hashlib
import io
import warnings

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from oqc.errors import OQCError

SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
MAX_PIXELS = 80_000_000

# The content decides the format, but only among these: others, such as EPS, start outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_JPEG_START = b"\xff\xd8"


def decode_image(content: bytes | np.ndarray, size: int, origin: str) -> tuple[np.ndarray, bytes]:
    """A file's bytes, or uint8 H×W×3 pixels, as uint8 3×size×size pixels and a 16-byte content hash.

    The shorter side is scaled to `size` and the centre is kept. `origin` names the image in errors.
    """
    image = _open(content, size, origin) if isinstance(content, bytes) else Image.fromarray(content)
    # JPEG decoders round differently, so a JPEG is known by its file. Any other image is known by its pixels.
    is_jpeg = isinstance(content, bytes) and content.startswith(_JPEG_START)
    known_by = bytes(content) if is_jpeg else b"%dx%d " % image.size + image.tobytes()
    if image.size != (size, size):
        image = ImageOps.fit(image, (size, size), Image.Resampling.BICUBIC)
    pixels = np.frombuffer(image.tobytes(), np.uint8).reshape(size, size, 3)
    return pixels.transpose(2, 0, 1).copy(), hashlib.sha256(known_by).digest()[:16]


def decode_images(batch: list[tuple[bytes | np.ndarray, str]], size: int) -> list[tuple[np.ndarray, bytes]]:
    """A worker's task: `decode_image` for each content and origin."""
    return [decode_image(content, size, origin) for content, origin in batch]


def _open(content: bytes, size: int, origin: str) -> Image.Image:
    try:
        with warnings.catch_warnings(action="ignore"):  # Pillow's are about metadata, or a size refused here
            image = Image.open(io.BytesIO(content), formats=_FORMATS)
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            image.draft(None, (4 * size, 4 * size))  # a large JPEG decodes much faster at a fraction of its size
            image.load()
            if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
                ImageOps.exif_transpose(image, in_place=True)
            return _rgb(image)
    except Image.DecompressionBombError as error:
        raise OQCError(f"{origin} has more than {MAX_PIXELS:,} pixels. Shrink or remove it.") from error
    except UnidentifiedImageError as error:
        raise OQCError(f"{origin} is not a readable image. Replace or remove it.") from error
    except Exception as error:  # damaged files make Pillow raise nearly anything
        raise OQCError(f"{origin} is not a readable image: {error}. Replace or remove it.") from error


def _rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255
        values = np.asarray(image, dtype=np.float64)
        white = 1 if image.mode == "F" else 65535
        if not 0 <= values.min() <= values.max() <= white:
            raise ValueError(f"its values lie outside 0..{white}")
        image = Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8))
    if image.has_transparency_data:  # the colour under a clear pixel is arbitrary
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
