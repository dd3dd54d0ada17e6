import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from oqc.errors import OQCError
from oqc.tasks.images.data.images import decode_image

seeded = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def pixels(content, size=8):
    return decode_image(content, size, "x.png")[0].transpose(1, 2, 0)


@pytest.mark.parametrize(
    ("mode", "colour", "format", "expected"),
    [
        ("L", 77, "PNG", (77, 77, 77)),
        ("L", 77, "JPEG", (77, 77, 77)),
        ("1", 1, "PNG", (255, 255, 255)),
        ("RGBA", (10, 20, 30, 255), "PNG", (10, 20, 30)),
        ("RGBA", (10, 20, 30, 0), "PNG", (255, 255, 255)),
        ("LA", (0, 51), "PNG", (204, 204, 204)),
        ("P", (200, 100, 0), "PNG", (200, 100, 0)),
        ("P", (200, 100, 0), "GIF", (200, 100, 0)),
        ("CMYK", (0, 255, 255, 0), "JPEG", (255, 0, 0)),
        ("CMYK", (255, 0, 255, 0), "TIFF", (0, 255, 0)),
        ("I;16", 257 * 100, "PNG", (100, 100, 100)),
        ("I;16B", 257 * 100, "TIFF", (100, 100, 100)),
        ("I;16", 257 * 100, "PPM", (100, 100, 100)),
        ("F", 0.2, "TIFF", (51, 51, 51)),
    ],
)
def test_colour_modes(make, mode, colour, format, expected):
    assert (pixels(make.encode(Image.new(mode, (13, 9), colour), format)) == expected).all()


@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, -1), (8, 1)])
@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "HEIF", "AVIF"])
def test_exif_rotation(make, orientation, turns, format):
    stored = np.array([[0, 80], [160, 240]], np.uint8).repeat(8, 0).repeat(8, 1)
    exif = Image.Exif()
    exif[0x0112] = orientation
    upright = pixels(make.encode(stored, format, exif=exif.tobytes()), 16)[..., 0]
    assert upright == pytest.approx(np.rot90(stored, turns).astype(int), abs=20 if format in ("HEIF", "AVIF") else 0)


@pytest.mark.parametrize(("format", "scale"), [("PNG", 1), ("JPEG", 16)])
def test_the_centre_is_kept_undistorted(make, format, scale):
    wide = np.zeros((16, 48), np.uint8)
    wide[:8, 10:38] = 200
    square = pixels(make.encode(wide.repeat(scale, 0).repeat(scale, 1), format))
    assert (square[:2] == 200).all() and (square[-2:] == 0).all()


def test_too_many_pixels_are_refused_by_the_header(make):
    for side in (9_000, 10_000, 60_000):  # below, between and above Pillow's own two limits
        content = bytearray(make.encode(np.zeros((1, 1), np.uint8)))
        content[16:24] = struct.pack(">II", side, side)
        content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
        with pytest.raises(OQCError, match=r"x\.png .*80,000,000"):
            pixels(bytes(content))


@seeded
@given(width=st.integers(1, 40), height=st.integers(1, 40), size=st.integers(1, 20))
def test_lossless_formats_agree(make, width, height, size):
    image = np.random.default_rng(width).integers(0, 256, (height, width, 3), np.uint8)
    expected, traits = decode_image(image, size, "")
    assert expected.shape == (3, size, size)
    for format in ("PNG", "BMP", "TIFF", "WEBP"):
        decoded = decode_image(make.encode(image, format, lossless=True), size, "")
        assert (decoded[0] == expected).all() and decoded[1] == traits


@seeded
@given(format=st.sampled_from(["PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "HEIF", "AVIF"]), kept=st.floats(0, 0.9))
def test_a_cut_image_is_named(make, format, kept):
    content = make.encode(make.pixels()[0][0][1], format)
    with pytest.raises(OQCError, match=r"x\.png .*readable"):
        pixels(content[: int(kept * len(content))])
