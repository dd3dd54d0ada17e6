"""Finding, reading and cutting texts."""

import hashlib
import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from oqc.config.compose import compose_settings
from oqc.errors import OQCError
from oqc.tasks import task_for
from oqc.tasks.files.sources import Published, WebFile
from oqc.tasks.text import wikitext
from oqc.tasks.text.corpus import Text
from oqc.tasks.text.own import read_own
from oqc.tasks.text.windows import TrainWindows, shuffled, windows, windows_in

quick = hypothesis_settings(max_examples=60, derandomize=True, deadline=None)


@quick
@given(st.integers(2, 250), st.integers(2, 20), st.integers(1, 5))
def test_each_byte_after_the_first_is_scored_once_however_the_text_is_shared(size, context, processes):
    text, scored = Text.of(bytes(range(size))), []
    for rank in range(processes):
        share = slice(size * rank // processes, size * (rank + 1) // processes)
        inputs, targets = windows(text, context, windows_in(text, context, share))
        assert torch.equal(inputs[targets >= 0] + 1, targets[targets >= 0])
        scored += targets[targets >= 0].tolist()
    assert scored == list(range(1, size))


@quick
@given(st.integers(1, 3000), st.integers(0, 2**64 - 1))
def test_the_order_is_a_permutation(count, seed):
    assert sorted(shuffled(range(count), count, seed, 0)) == list(range(count))


def test_the_order_is_well_mixed_and_follows_the_seed_and_the_epoch():
    orders = [shuffled(range(5000), 5000, *seed) for seed in ((0, 0), (0, 1), (1, 0))]
    correlations = np.corrcoef([*orders, np.roll(orders[0], 1), range(5000)]) - np.eye(5)
    assert np.abs(correlations).max() < 0.05


def test_an_epoch_is_one_pass_and_can_start_anywhere():
    batches = TrainWindows(Text.of(bytes(range(241))), 8, 5, seed=0, device=torch.device("cpu"))
    targets = torch.stack([batch[1] for batch in batches.epoch(0)])
    assert sorted(targets.flatten().tolist()) == list(range(1, 241))
    assert torch.equal(torch.stack([batch[1] for batch in batches.epoch(0, start=4)]), targets[4:])


@pytest.fixture
def folder(tmp_path):
    def read(files, *keys, name="novels"):
        for file, content in files.items():
            (path := tmp_path / name / file).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        return read_own(compose_settings(["dataset=text", f"dataset.path={tmp_path / name}", *keys]).dataset)

    return read


def test_files_are_joined_by_name_without_copies_or_hidden_files(folder):
    files = {
        "b.txt": b"defgh",
        "a.txt": b"abc",
        "empty.txt": b"",
        "sub/c.md": b"ij",
        "z.txt": b"abc",
        ".DS_Store": b"\0",
    }
    corpus = folder(files, "dataset.test_share=0.3")
    assert (corpus.train.read(), corpus.test.read()) == (b"abcdefg", b"hij")
    assert all(corpus.train[a:b].read() == b"abcdefg"[a:b] for a in range(8) for b in range(a, 8))


def test_a_text_is_known_by_its_content(folder):
    one, moved, edited = (
        folder({f"{n}.txt": text * 9}, name=n) for n, text in zip("xyz", [b"ab", b"ab", b"ac"], strict=True)
    )
    assert one.fingerprint == moved.fingerprint != edited.fingerprint


def test_a_file_that_may_be_the_test_text_is_asked_about(folder):
    files = {"train.txt": b"0123456789", "test.txt": b"abcdefghij", "backup.txt": b"abcdefghij"}
    with pytest.raises(OQCError, match=r"dataset\.test"):
        folder(files)
    corpus = folder(files, "dataset.test=test.txt")
    assert (corpus.train.read(), corpus.test.read()) == (b"0123456789", b"abcdefghij")
    assert folder(files, "dataset.test=none").test.read() == b"89"
    assert folder({"a.txt": b"12", "test/b.txt": b"34"}, "dataset.test=test", name="split").test.read() == b"34"


@pytest.mark.parametrize("content", [b"%PDF-1.4\0", "text".encode("utf-16")])
def test_what_is_not_plain_text_is_named(folder, content):
    files = {"a.txt": b"0123456789", "cover.bin": content}
    with pytest.raises(OQCError, match=r"cover\.bin"):
        folder(files)
    assert folder(files, "dataset.files=*.txt").train.read() == b"012345678"


@pytest.mark.parametrize(("content", "message"), [(b"", "no text"), (b"x" * 17, "too short"), (None, "Cannot read")])
def test_an_empty_short_or_missing_text_gets_a_message(settings, book, content, message):
    book.unlink() if content is None else book.write_bytes(content)
    with pytest.raises(OQCError, match=message):
        task_for(settings()).announce()


def test_an_edit_during_a_run_is_noticed(settings, book):
    batches = task_for(settings()).batches(None, torch.device("cpu"))
    book.write_bytes(b"shorter")
    with pytest.raises(OQCError, match="changed"):
        next(batches.epoch(0))


def test_the_validation_split_is_the_end_of_the_training_text(settings, book):
    task = task_for(settings("holdout=0.2", "train_subset=1000"))
    assert (task.facts().train, task.facts().evaluated) == (1000, 540)
    assert bytes(task.first_inputs(1)[0].tolist()) == book.read_bytes()[2161 : 2161 + 16]


def test_wikitext_is_downloaded_once_and_only_with_its_checksums(tmp_path, monkeypatch):
    texts = {"train": b"the training text", "test": b"the test text"}
    (served := tmp_path / "served").mkdir()
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    digests = {split: hashlib.sha256(text).hexdigest() for split, text in texts.items()}
    files = tuple(WebFile(f"http://127.0.0.1:{server.server_port}/{s}.txt", 1, f"sha256:{digests[s]}") for s in texts)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    monkeypatch.setattr(wikitext, "DIGESTS", digests)
    monkeypatch.setattr(wikitext, "WIKITEXT2", Published("wikitext2", "WikiText-2", (files,)))
    try:
        (served / "train.txt").write_bytes(texts["train"])
        (served / "test.txt").write_bytes(b"tampered")
        with pytest.raises(OQCError, match="could not be downloaded"):
            wikitext.read_wikitext(None, tmp_path / "data")
        (served / "test.txt").write_bytes(texts["test"])
        assert wikitext.read_wikitext(None, tmp_path / "data").test.read() == texts["test"]
    finally:
        server.shutdown()
        server.server_close()
    assert wikitext.read_wikitext(None, tmp_path / "data").train.read() == texts["train"]


def test_the_real_wikitext_is_read_from_an_archive_or_a_folder(real_data_dir, tmp_path):
    if not (archive := real_data_dir / "wikitext-2.tar.gz").exists():
        pytest.skip("needs wikitext-2.tar.gz")
    shutil.unpack_archive(archive, tmp_path / "copy")
    for keys in ([f"data_dir={real_data_dir}"], [f"dataset.path={tmp_path / 'copy'}"]):
        task = task_for(compose_settings(["dataset=wikitext2", *keys]))
        assert (task.facts().train, task.facts().evaluated) == (wikitext.TRAIN_BYTES, 1_256_449)
        assert task.prepare() == task.official_fingerprint
