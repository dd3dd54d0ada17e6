import errno
import hashlib
import json
import os
import shutil
import subprocess
import sys

import pytest

from oqc.errors import OQCError
from oqc.tasks.images.data import cache, prepare

pytestmark = pytest.mark.usefixtures("miniature")


@pytest.fixture
def data_dir(make, tmp_path):
    return make.write(tmp_path / "data", make.class_folders(make.encoded(make.pixels()), "cifar-100/"))


@pytest.fixture
def decodings(monkeypatch):
    calls, decoding = [], prepare.decoding
    monkeypatch.setattr(prepare, "decoding", lambda *args: calls.append(args) or decoding(*args))
    return calls


def cache_files(folder):
    return list(folder.rglob("*.decoded"))


@pytest.mark.filterwarnings("error")
def test_decoded_once_and_mapped_copy_on_write(make, data_dir, decodings):
    first = make.load("cifar100", data_dir)
    expected = make.everything(first)
    first.train.images.zero_()
    assert make.everything(make.load("cifar100", data_dir)) == expected
    assert len(decodings) == 1
    assert cache_files(data_dir) == [data_dir / "oqc-cache/cifar100-32px.v1.decoded"]


def test_the_header_keeps_the_fields_of_format_1(make, tmp_path):
    make.write(tmp_path, {"cifar100.tar": make.archive(make.cifar_binary(make.pixels()), ".tar")})
    make.load("cifar100", tmp_path)
    (path,) = cache_files(tmp_path)
    status = (tmp_path / "cifar100.tar").stat()
    signature = hashlib.sha256(f" {status.st_size} {status.st_mtime_ns}".encode()).hexdigest()[:16]
    assert json.loads(path.read_bytes().partition(b"\n")[0])["stamps"] == {"cifar100.tar": signature}
    assert cache.read_cache(path).contents.signatures == {"cifar100.tar": signature}


def test_each_size_has_its_cache_and_all_share_the_fingerprint(make, data_dir):
    native, small = make.load("cifar100", data_dir), make.load("cifar100", data_dir, image_size=16)
    assert (native.train.images.shape[2:], small.train.images.shape[2:]) == ((32, 32), (16, 16))
    assert small.fingerprint == native.fingerprint


def test_a_read_only_data_dir_is_left_alone(make, data_dir, tmp_path, decodings):
    data_dir.chmod(0o555)
    make.load("cifar100", data_dir)
    make.load("cifar100", data_dir)
    data_dir.chmod(0o755)
    assert [path.name for path in data_dir.iterdir()] == ["cifar-100"]
    assert len(cache_files(tmp_path / "home")) == len(decodings) == 1


def test_the_variable_moves_the_cache_and_data_dirs_stay_apart(make, data_dir, tmp_path, monkeypatch):
    monkeypatch.setenv("OQC_CACHE_DIR", str(tmp_path / "fast"))
    make.load("cifar100", data_dir)
    assert (len(cache_files(tmp_path / "fast")), cache_files(data_dir)) == (1, [])
    with pytest.raises(OQCError, match="downloaded"):
        make.load("cifar100", tmp_path / "empty")


def test_a_rewritten_image_is_noticed_and_a_running_job_is_undisturbed(make, data_dir):
    running = make.load("cifar100", data_dir)
    splits = make.pixels()
    splits[1][0] = make.pixels(seed=1)[1][0]
    image = data_dir / "cifar-100/test/apple/0.png"
    size, time = image.stat().st_size, image.stat().st_mtime + 1
    assert image.write_bytes(make.encode(splits[1][0][1])) == size
    os.utime(image, (time, time))
    assert make.held(make.load("cifar100", data_dir)) == make.expected(splits)
    assert make.held(running) == make.expected(make.pixels())


def test_a_removed_image_is_noticed_and_clutter_is_not(make, data_dir, decodings):
    make.load("cifar100", data_dir)
    (data_dir / "cifar-100/.DS_Store").touch()
    make.load("cifar100", data_dir)
    assert len(decodings) == 1
    (data_dir / "cifar-100/test/apple/0.png").unlink()
    with pytest.raises(OQCError, match="5 test"):
        make.load("cifar100", data_dir)


def test_a_complete_copy_replaces_a_partial_one(make, tmp_path):
    make.write(tmp_path, make.cifar_binary(make.pixels(counts=(1, 1))))
    assert make.load("cifar100", tmp_path, allow_partial=True).partial
    make.write(tmp_path, make.cifar_python(make.pixels()))
    assert not make.load("cifar100", tmp_path, allow_partial=True).partial


def test_a_partial_cache_without_its_source_does_not_block_the_download(make, tmp_path):
    make.write(tmp_path, make.cifar_binary(make.pixels(counts=(1, 1))))
    make.load("cifar100", tmp_path, allow_partial=True)
    shutil.rmtree(tmp_path / "cifar-100-binary")
    assert make.load("cifar100", tmp_path, allow_partial=True).partial
    with pytest.raises(OQCError, match="downloaded"):
        make.load("cifar100", tmp_path)


@pytest.mark.parametrize("folder", ["cluster/oqc-cache", "cluster"])
def test_the_cache_alone_is_enough(make, data_dir, tmp_path, folder):
    expected = make.everything(make.load("cifar100", data_dir))
    shutil.copytree(data_dir / "oqc-cache", tmp_path / folder)
    shutil.rmtree(data_dir)
    assert make.everything(make.load("cifar100", tmp_path / "cluster")) == expected


@pytest.mark.parametrize("kept", [0, 100, -1])
def test_a_cut_cache_is_rebuilt(make, data_dir, kept):
    expected = make.everything(make.load("cifar100", data_dir))
    (path,) = cache_files(data_dir)
    path.write_bytes(path.read_bytes()[:kept])
    leftover = path.with_name(f".{path.name}.123.part")
    leftover.touch()
    assert make.everything(make.load("cifar100", data_dir)) == expected
    assert not leftover.exists()


@pytest.mark.parametrize("failing", ["os.fsync", "tempfile.TemporaryFile"])
def test_a_full_disk_is_named_and_leaves_nothing(make, data_dir, monkeypatch, failing):
    def full(*args, **kwargs):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(failing, full)
    with pytest.raises(OQCError, match=r"oqc-cache.*No space left"):
        make.load("cifar100", data_dir)
    assert not list((data_dir / "oqc-cache").glob("*decoded*"))


@pytest.mark.skipif(sys.platform != "linux", reason="needs sparse files")
def test_a_cache_larger_than_memory_opens(make, data_dir):
    make.load("cifar100", data_dir)
    (path,) = cache_files(data_dir)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    size = int((3 * memory / (18 * 3)) ** 0.5)
    cache.write_cache(path, cache.read_cache(path).contents.model_copy(update={"image_size": size}), [])
    os.truncate(path, path.stat().st_size + 18 * 3 * size**2)
    images = make.load("cifar100", data_dir).train.images
    path.unlink()
    assert images.numel() > memory and images[-1, -1, -1, -1] == 0


JOB = """
import logging, sys, time
from pathlib import Path
from oqc.config.dataset import ImageDataSettings
from oqc.tasks.images.data import prepare

logging.basicConfig(level="INFO", stream=sys.stdout, format="%(message)s")
if sys.argv[2] == "stuck":
    prepare.decoding = lambda *args: time.sleep(600)
settings = ImageDataSettings(kind="folder", name="own", image_size=8, path=Path(sys.argv[1], "cifar-100"))
fingerprint = prepare.prepare(settings, Path(sys.argv[1])).contents.fingerprint
print(fingerprint if {"torch", "pooch", "huggingface_hub"}.isdisjoint(sys.modules) else "needless imports")
"""


def test_jobs_that_start_together_decode_once_even_when_the_first_dies(make, data_dir):
    def start(role):
        return subprocess.Popen([sys.executable, "-uc", JOB, data_dir, role], stdout=subprocess.PIPE, text=True)

    with start("stuck") as first:
        try:
            assert first.stdout.readline().startswith("Decoding")
            others = [start("normal"), start("normal")]
            assert all(job.stdout.readline().startswith("Waiting") for job in others)
        finally:
            first.kill()
    outputs = [job.communicate(timeout=120)[0] for job in others]
    assert "".join(outputs).count("Decoding") == 1
    assert {output.split()[-1] for output in outputs} == {make.load("cifar100", data_dir).fingerprint}


@pytest.mark.skipif(sys.platform == "win32", reason="needs fcntl")
@pytest.mark.filterwarnings("ignore:flock")
def test_a_file_system_without_locks_will_do(make, data_dir, monkeypatch):
    def flock(*arguments):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr("fcntl.flock", flock)
    assert make.held(make.load("cifar100", data_dir)) == make.expected(make.pixels())
