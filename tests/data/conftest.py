"""Small datasets in every layout, written without the code under test."""

import dataclasses
import io
import json
import pickle
import shlex
import socket
import tarfile
import time
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from oqc.config.compose import compose_dataset
from oqc.config.dataset import ImageDataSettings
from oqc.errors import OQCError
from oqc.tasks.images.data import catalog
from oqc.tasks.images.data.load import load


class Make:
    """Splits are lists of (class, content); a copy is a mapping of file names to bytes."""

    CIFAR = ("apple", "crab", "train")  # "train" is a class of CIFAR-100
    TINY = ("n01443537", "n01855672", "n02124075")

    @staticmethod
    def encode(image, format="PNG", **options):
        file = io.BytesIO()
        (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(file, format, **options)
        return file.getvalue()

    @staticmethod
    def pixels(classes=CIFAR, counts=(4, 2), size=32, seed=0):
        rng = np.random.default_rng(seed)
        return [
            [(name, rng.integers(0, 256, (size, size, 3), np.uint8)) for name in classes for _ in range(count)]
            for count in counts
        ]

    def encoded(self, splits, format="PNG"):
        return [[(name, self.encode(image, format)) for name, image in split] for split in splits]

    def jpegs(self, **options):
        return self.encoded(self.pixels(self.TINY, size=64, **options), "JPEG")

    @staticmethod
    def class_folders(splits, root="", folders=("train/", "test/"), suffix=".png"):
        return {
            f"{root}{folder}{name}/{n}{suffix}": content
            for folder, split in zip(folders, splits, strict=True)
            for n, (name, content) in enumerate(split)
        }

    @staticmethod
    def tiny_official(splits, root="tiny-imagenet-200/"):
        train, val = splits
        lines = [f"val_{n}.JPEG\t{name}\t0\t32\t44\t62\n" for n, (name, _) in enumerate(val)]
        files = {f"train/{name}/images/{name}_{n}.JPEG": content for n, (name, content) in enumerate(train)}
        files |= {f"train/{name}/{name}_boxes.txt": b"boxes" for name, _ in train}
        files |= {f"val/images/val_{n}.JPEG": content for n, (_, content) in enumerate(val)}
        files["val/val_annotations.txt"] = "".join(lines).encode()
        files["test/images/test_0.JPEG"] = train[0][1]
        files["wnids.txt"] = "\n".join(sorted({name for name, _ in train}, reverse=True)).encode()
        return {root + name: content for name, content in files.items()}

    def cifar_python(self, splits, protocol=2):
        files = {"meta": {b"fine_label_names": [name.encode() for name in self.CIFAR]}}
        for file, split in zip(("train", "test"), splits, strict=True):
            files[file] = {
                b"data": np.stack([image.transpose(2, 0, 1).ravel() for _, image in split]),
                b"fine_labels": [self.CIFAR.index(name) for name, _ in split],
                b"batch_label": b"",
            }
        return {f"cifar-100-python/{name}": pickle.dumps(value, protocol) for name, value in files.items()}

    def cifar_binary(self, splits):
        files = {"cifar-100-binary/fine_label_names.txt": "\n".join([*self.CIFAR, ""]).encode()}
        for file, split in zip(("train", "test"), splits, strict=True):
            rows = [bytes([19, self.CIFAR.index(name)]) + image.transpose(2, 0, 1).tobytes() for name, image in split]
            files[f"cifar-100-binary/{file}.bin"] = b"".join(rows)
        return files

    @staticmethod
    def parquet(split, names, columns=("img", "fine_label"), stated=None):
        import pyarrow as pa
        import pyarrow.parquet as pq

        features = {columns[1]: {"names": list(stated or names), "_type": "ClassLabel"}}
        table = pa.table(
            {
                columns[0]: [{"bytes": content, "path": "x"} for _, content in split],
                columns[1]: [names.index(name) for name, _ in split],
            },
            metadata={"huggingface": json.dumps({"info": {"features": features}})},
        )
        file = io.BytesIO()
        pq.write_table(table, file)
        return file.getvalue()

    @staticmethod
    def archive(files, suffix):
        file = io.BytesIO()
        if suffix == ".zip":
            with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
                for name, content in files.items():
                    archive.writestr(name, content)
        else:
            with tarfile.open(fileobj=file, mode="w:" + suffix.removeprefix(".tar").lstrip(".")) as archive:
                for name, content in files.items():
                    member = tarfile.TarInfo(name)
                    member.size = len(content)
                    archive.addfile(member, io.BytesIO(content))
        return file.getvalue()

    @staticmethod
    def write(folder, files):
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        return folder

    @staticmethod
    def load(kind, data_dir, **values):
        size = {"tinyimagenet": 64, "digits": 8}.get(kind, 32)
        return load(
            ImageDataSettings(**{"kind": kind, "name": kind, "image_size": size} | values), data_dir, verbose=True
        )

    @staticmethod
    def held(dataset):
        """Both splits as sorted (class, H×W×3 bytes)."""
        return [
            sorted(
                (dataset.classes[label], image.permute(1, 2, 0).numpy().tobytes())
                for image, label in zip(split.images, split.labels, strict=True)
            )
            for split in (dataset.train, dataset.test)
        ]

    @staticmethod
    def expected(splits):
        def raw(content):
            return (Image.open(io.BytesIO(content)).convert("RGB") if isinstance(content, bytes) else content).tobytes()

        return [sorted((name, raw(content)) for name, content in split) for split in splits]

    @staticmethod
    def everything(dataset):
        """All that a training run depends on, in its order."""
        tensors = [(split.images.numpy().tobytes(), split.labels.tolist()) for split in (dataset.train, dataset.test)]
        return dataset.fingerprint, dataset.classes, dataset.mean, dataset.std, dataset.partial, tensors


@pytest.fixture(scope="session")
def make():
    return Make()


@pytest.fixture
def closed_url():
    with socket.socket() as reserved:  # bound but not listening, so connections are refused
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


@pytest.fixture
def hub_at(monkeypatch, tmp_path):
    """Points the hub's client at an address, and away from the user's files."""
    from huggingface_hub import constants

    def point(url):
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "token"))
    monkeypatch.delenv("HF_TOKEN", raising=False)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    return point


@pytest.fixture
def offline(monkeypatch, tmp_path, closed_url, hub_at):
    """Downloads lead to a closed port and retry at once, and the user's cache folder is `tmp_path/home`."""
    monkeypatch.delenv("OQC_CACHE_DIR", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("oqc.tasks.files.caches.user_cache_path", lambda name: tmp_path / "home")
    for client in ("pooch.core", "huggingface_hub.file_download", "huggingface_hub.utils._http"):
        monkeypatch.setattr(f"{client}.time", SimpleNamespace(**vars(time) | {"sleep": lambda seconds: None}))
    hub_at(closed_url)

    def moved(file):
        return dataclasses.replace(file, url=f"{closed_url}/{file.name}") if hasattr(file, "url") else file

    for kind, official in catalog.OFFICIAL.items():
        sources = tuple(tuple(map(moved, source)) for source in official.sources)
        monkeypatch.setitem(catalog.OFFICIAL, kind, dataclasses.replace(official, sources=sources))


@pytest.fixture
def miniature(monkeypatch, offline):
    """As `offline`, and the official datasets have 3 classes of 4 train and 2 test images."""
    for kind, official in catalog.OFFICIAL.items():
        small = dataclasses.replace(official, classes=3, train_per_class=4, test_per_class=2)
        monkeypatch.setitem(catalog.OFFICIAL, kind, small)


@pytest.fixture
def own(make, tmp_path, offline):
    """Loads files as `dataset=folder`."""

    def load(files, name="set", **values):
        return make.load("folder", tmp_path / "data", path=make.write(tmp_path / name, files), **values)

    return load


@pytest.fixture
def answered(make, tmp_path, offline):
    """Loads files, and answers each question by pasting a line that it prints. Each answer must be asked for."""

    def load_answered(files, *answers, name="asked", keys=()):
        overrides = [f"dataset.path={make.write(tmp_path / name, files)}", "dataset.image_size=4", *keys]
        for wanted in answers:
            with pytest.raises(OQCError) as question:
                load(compose_dataset("folder", overrides)[0], tmp_path / "data")
            lines = [line for line in str(question.value).splitlines() if line.startswith("  ")]
            offered = [shlex.split(line, comments=True) for line in lines]
            pasted = [f"dataset.{key}" for key in wanted.split(" & ")]
            assert pasted in offered, question.value
            overrides += pasted
        return load(compose_dataset("folder", overrides)[0], tmp_path / "data", verbose=True)

    return load_answered
