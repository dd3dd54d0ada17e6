"""Images of more than 8 bits."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest

from oqc.cli import main
from oqc.errors import OQCError
from oqc.records.folder import find_runs
from oqc.tasks.images.data.images import decode_image


def png(values):
    """Pillow writes no 16-bit colour."""

    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    height, width, channels = values.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def tiff(values, order, compressed=False):
    strip = values.astype(f"{order}u2").tobytes()
    strip = zlib.compress(strip) if compressed else strip
    height, width, _ = values.shape
    tags = {256: width, 257: height, 258: 16, 259: 8 if compressed else 1, 262: 2, 273: 122, 277: 3, 278: height}
    entries = (struct.pack(f"{order}HHIH2x", tag, 3, 1, value) for tag, value in (tags | {279: len(strip)}).items())
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HIH", 42, 8, 9)
    return start + b"".join(entries) + bytes(4) + strip


def opaque(values):
    return np.dstack([values, np.full(values.shape[:2], 65535)])


WRITERS = {
    "grey": (1, png),
    "grey and alpha": (1, lambda values: png(opaque(values))),
    "colour": (3, png),
    "colour and alpha": (3, lambda values: png(opaque(values))),
    "little-endian": (3, lambda values: tiff(values, "<")),
    "big-endian": (3, lambda values: tiff(values, ">")),
    "compressed": (3, lambda values: tiff(values, ">", compressed=True)),
    "ppm": (3, lambda values: b"P6 8 8 65535\n" + values.astype(">u2").tobytes()),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_every_bit_is_read(writer):
    channels, write = WRITERS[writer]
    values = np.random.default_rng(0).integers(0, 1024, (8, 8, channels))
    pixels, traits = decode_image(write(values), 8, "x", 1023)
    assert (pixels.transpose(1, 2, 0) == np.rint(values * 255 / 1023)).all()
    assert traits.levels.peak == values.max()


def sensor(top, count=4):
    """A dim and a bright class, with the values as arrays."""
    rng = np.random.default_rng(0)
    tops = {"dim": top // 4, "lit": top}
    return {f"{name}/{n}.png": rng.integers(0, tops[name] + 1, (8, 8, 1)) for name in tops for n in range(count)}


def encoded(images):
    return {name: png(values) for name, values in images.items()}


@pytest.mark.parametrize(("top", "white"), [(200, 255), (900, 1023), (4000, 4095), (60000, 65535)])
def test_one_scale_serves_the_whole_dataset(make, own, top, white):
    images = sensor(top)
    clean = {name: make.encode(np.rint(v[..., 0] * 255 / white).astype(np.uint8)) for name, v in images.items()}
    dataset = own(encoded(images), image_size=8)
    assert dataset.white_level == white
    assert make.everything(dataset) == make.everything(own(clean, "clean", image_size=8))


def test_hot_pixels_do_not_set_the_scale(own):
    images = sensor(1000)
    for values in images.values():
        values[0, 0] = 65535
    assert own(encoded(images)).white_level == 1023


def test_mixed_depths_are_refused_until_the_key_settles_them(own):
    with pytest.raises(OQCError, match=r"lit/full\.png.*dataset\.white_level=1023"):
        own(encoded(sensor(1000) | {"lit/full.png": np.full((8, 8, 1), 50000)}))
    assert own({}, white_level=1023).train.images.float().mean() > 50


def test_images_that_the_scale_leaves_black_are_counted(own, caplog):
    dim = {name.replace(".png", "d.png"): values for name, values in sensor(1000, 2).items()}
    own(encoded(sensor(60000) | dim))
    assert "4 images" in caplog.text and "dataset.white_level" in caplog.text


def test_weights_of_the_first_release_keep_their_scale(make, tmp_path, capsys):
    run = next((Path(__file__).parents[1] / "fixtures/format_1/finished").iterdir())
    values = sensor(4000)["lit/0.png"]
    make.write(tmp_path, {"a.png": png(values), "b.png": make.encode(np.rint(values[..., 0] / 257).astype(np.uint8))})
    assert main(["predict", str(run), str(tmp_path)]) == 0
    deep, plain = (line.split("\t")[1:] for line in capsys.readouterr().out.splitlines())
    assert deep == plain


@pytest.mark.slow
def test_a_run_records_its_leaks_and_predicts_on_its_scale(make, tmp_path, capsys):
    images = sensor(1000)
    files = {f"{'test' if '0' in name else 'train'}/{name}": content for name, content in encoded(images).items()}
    make.write(tmp_path / "set", files | {"test/lit/twin.png": files["train/lit/1.png"]})
    data = ["dataset=folder", f"dataset.path={tmp_path}/set", "dataset.image_size=8", f"output_dir={tmp_path}/runs"]
    assert main(["train", *data, "model=tiny", "model.depth=1", "ffn=mlp", "epochs=2", "analyze=false"]) == 0
    (run,) = find_runs(tmp_path / "runs")
    assert (run.read_result().data.leaked, run.read_result().data.evaluated) == (1, 3)

    def predicted(content, *options):
        capsys.readouterr()
        (tmp_path / "new.png").write_bytes(content)
        return main(["predict", str(run.path), str(tmp_path / "new.png"), *options]), capsys.readouterr().out

    dim = images["dim/0.png"]  # alone, it would pass for 8 bits
    expected = predicted(make.encode(np.rint(dim[..., 0] * 255 / 1023).astype(np.uint8)))
    assert predicted(png(dim)) == expected != predicted(png(dim * 4))
    assert predicted(png(dim * 64)) == (1, "")
    assert predicted(png(dim * 64), "--white-level", str(1023 * 64)) == expected
