import gzip
import tarfile
from contextlib import nullcontext

import pytest

from oqc.errors import OQCError
from oqc.tasks.files import archives, trees


def contents(path):
    with nullcontext(trees.folder_tree(path)) if path.is_dir() else archives.open_archive(path, path.parent) as tree:
        return {name: tree.read(name) for name in tree.names}


def header(name, **values):
    member = tarfile.TarInfo(name)
    for key, value in values.items():
        setattr(member, key, value)
    return member.tobuf()


@pytest.mark.parametrize("suffix", [".zip", ".tar", ".tar.gz", ".tar.bz2", ".tar.xz"])
def test_files_come_back(make, tmp_path, suffix):
    files = {"a/é b.png": b"one", "a/empty": b"", "c": b"two" * 999}
    make.write(tmp_path, {f"x{suffix}": make.archive(files, suffix)})
    assert contents(tmp_path / f"x{suffix}") == files


@pytest.mark.parametrize("suffix", [".zip", ".tar.gz"])
@pytest.mark.parametrize("name", ["../out.png", "a/../../out.png", "..\\out.png", "{tmp}/out.png"])
def test_paths_that_leave_the_archive_are_refused(make, tmp_path, suffix, name):
    make.write(tmp_path, {f"in/x{suffix}": make.archive({name.format(tmp=tmp_path): b"x"}, suffix)})
    with pytest.raises(OQCError, match=rf"x{suffix} .*leaves.*out.png"):
        contents(tmp_path / f"in/x{suffix}")
    assert [path.name for path in tmp_path.rglob("*")] == ["in", f"x{suffix}"]


def test_a_symbolic_link_in_an_archive_is_refused(tmp_path):
    link = header("a.png", type=tarfile.SYMTYPE, linkname=str(tmp_path / "private"))
    (tmp_path / "x.tar").write_bytes(link + bytes(1024))
    with pytest.raises(OQCError, match=r"link.*a\.png"):
        contents(tmp_path / "x.tar")


def test_hard_links_are_files(tmp_path):
    blocks = header("a", size=1) + b"x".ljust(512, b"\0") + header("b", type=tarfile.LNKTYPE, linkname="a")
    (tmp_path / "x.tar").write_bytes(blocks + bytes(1024))
    assert contents(tmp_path / "x.tar") == {"a": b"x", "b": b"x"}


def test_a_tar_cut_between_two_files_is_refused(make, tmp_path):
    (tmp_path / "x.tar").write_bytes(make.archive({"a": b"1", "b": b"2"}, ".tar")[:1024])
    with pytest.raises(OQCError, match=r"x\.tar .*truncated"):
        contents(tmp_path / "x.tar")


def test_a_huge_file_is_refused_by_its_header(tmp_path):
    (tmp_path / "x.tar.gz").write_bytes(gzip.compress(header("big.png", size=2 << 30)))
    with pytest.raises(OQCError, match=r"big\.png .*1 GiB"):
        contents(tmp_path / "x.tar.gz")


def test_a_huge_file_in_a_folder_is_refused_unread(tmp_path):
    with (tmp_path / "big.png").open("wb") as file:
        file.truncate(2 << 30)
    with pytest.raises(OQCError, match=r"big\.png .*1 GiB"):
        contents(tmp_path)


@pytest.mark.parametrize("suffix", [".zip", ".tar.gz"])
def test_the_unpacked_size_is_limited(make, tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(archives, "MAX_UNPACKED_BYTES", 1000)
    make.write(tmp_path, {f"x{suffix}": make.archive({"a": bytes(600), "b": bytes(600)}, suffix)})
    with pytest.raises(OQCError, match=f"x{suffix} unpacks"):
        contents(tmp_path / f"x{suffix}")


def test_zip_names_from_macos_and_windows(make, tmp_path):
    packed = make.archive({"cafXX/a.png": b"1", "dog\\b.png": b"2"}, ".zip")
    (tmp_path / "x.zip").write_bytes(packed.replace(b"XX", "é".encode()))  # UTF-8, without the flag
    assert contents(tmp_path / "x.zip") == {"café/a.png": b"1", "dog/b.png": b"2"}


def test_links_in_a_folder_are_followed_but_not_in_circles(make, tmp_path):
    make.write(tmp_path, {"store/a.png": b"1", "set/cat/b.png": b"2"})
    (tmp_path / "set/dog").symlink_to(tmp_path / "store")
    (tmp_path / "set/cat/loop").symlink_to(tmp_path / "set")
    assert contents(tmp_path / "set") == {"cat/b.png": b"2", "dog/a.png": b"1"}
