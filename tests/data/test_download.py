"""Downloads through the real clients, from a local server that is both a web host and the hub."""

import dataclasses
import hashlib
import os
import subprocess
import sys
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from oqc.errors import OQCError
from oqc.tasks.images.data import catalog

ARCHIVE, TRAIN, TEST = "cifar-100-binary.tar.gz", "train-0.parquet", "test-0.parquet"
REVISION = "a" * 40
HUB_FOLDERS = (
    f"/datasets/some/one/resolve/{REVISION}/cifar100/",
    "/datasets/zh-plus/tiny-imagenet/resolve/5a77092c28e51558c5586e9c5eb71a7e17a5e43f/data/",
)


class Handler(BaseHTTPRequestHandler):
    """Serves `files`. Each GET of one first takes a fault from `faults`."""

    def do_HEAD(self):
        name = self.path.rpartition("/")[2]
        if not self.path.startswith(HUB_FOLDERS):
            return self.send_error(404)
        content = self.server.files[name]
        etag = hashlib.sha256(content).hexdigest()
        self.answer(200, {"X-Repo-Commit": REVISION, "ETag": etag, "Content-Length": len(content)})

    def do_GET(self):
        server, name = self.server, self.path.rpartition("/")[2]
        if name not in server.files:
            return self.send_error(404)
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        server.requests.append((name, start))
        server.tokens.add(self.headers.get("Authorization"))
        server.meanwhile()
        fault = server.faults.pop(0) if server.faults else None
        if isinstance(fault, int):
            return self.answer(fault, {"Location": f"/moved/{name}"})
        if isinstance(fault, tuple):
            return self.answer(fault[0], {"Retry-After": fault[1], "Content-Length": 0})
        body = b"<html>Log in</html>" if fault == "login" else server.files[name][start:]
        self.answer(206 if start else 200, {"Content-Length": len(body)})
        self.wfile.write(body[:1000] if fault == "cut" else body[::-1] if fault == "wrong" else body)

    def answer(self, status, headers):
        self.send_response(status)
        for key, value in headers.items():
            self.send_header(key, str(value))
        self.end_headers()

    def log_message(self, *args):
        pass


@pytest.fixture
def server(miniature, make, monkeypatch, hub_at):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        train, test = (make.parquet(split, make.CIFAR) for split in make.encoded(make.pixels()))
        server.files = {ARCHIVE: make.archive(make.cifar_binary(make.pixels()), ".tar.gz"), TRAIN: train, TEST: test}
        server.faults, server.requests, server.tokens, server.meanwhile = [], [], set(), lambda: None
        url = f"http://127.0.0.1:{server.server_port}"
        hub_at(url)
        digests = {name: hashlib.sha256(content).hexdigest() for name, content in server.files.items()}
        hub = tuple(catalog.HubFile("some/one", REVISION, f"cifar100/{n}", 1, digests[n]) for n in (TRAIN, TEST))
        known = {"hub": hub, "web": (catalog.WebFile(f"{url}/{ARCHIVE}", 1, f"sha256:{digests[ARCHIVE]}"),)}

        def offer(*names):
            official = dataclasses.replace(catalog.OFFICIAL["cifar100"], sources=tuple(map(known.get, names)))
            monkeypatch.setitem(catalog.OFFICIAL, "cifar100", official)

        server.offer = offer
        offer("web")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def data_dir(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def loads(make, data_dir):
    return lambda: make.held(make.load("cifar100", data_dir)) == make.expected(make.pixels())


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize("faults", [[], [302], [503, 429], ["cut", "wrong"]])
def test_a_web_download_is_retried_and_made_once(server, loads, data_dir, faults):
    server.faults = list(faults)
    assert loads() and loads()
    assert len(server.requests) == len(faults) + 1
    assert names_in(data_dir) == [ARCHIVE, "oqc-cache"]


def test_a_hub_download_resumes_and_sends_the_users_token(server, loads, data_dir, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.DOWNLOAD_CHUNK_SIZE", 500)
    monkeypatch.setenv("HF_TOKEN", "made-up")
    server.offer("hub")
    server.faults = ["cut", "cut"]
    assert loads()
    assert server.requests == [(TRAIN, 0), (TRAIN, 1000), (TRAIN, 2000), (TEST, 0)]
    assert server.tokens == {"Bearer made-up"}
    assert names_in(data_dir) == ["cifar100-parquet", "oqc-cache"]
    assert names_in(data_dir / "cifar100-parquet") == [TEST, TRAIN]


@pytest.fixture
def waits(server, monkeypatch):
    seconds = []
    for client in ("oqc.tasks.files.download", "huggingface_hub.utils._http"):
        monkeypatch.setattr(f"{client}.time", SimpleNamespace(**vars(time) | {"sleep": seconds.append}))
    return seconds


@pytest.mark.parametrize(
    ("source", "status", "as_date"), [("web", 429, False), ("web", 503, True), ("hub", 429, False)]
)
def test_a_host_gets_the_wait_that_it_asks_for(server, loads, waits, source, status, as_date):
    server.offer(source)
    server.faults = [(status, formatdate(time.time() + 40, usegmt=True) if as_date else 40)]
    assert loads()
    assert waits == [pytest.approx(40, abs=10)]


def test_a_host_that_asks_for_hours_gives_way(server, loads, waits):
    server.offer("web", "hub")
    server.faults = [(429, 7200)]
    assert loads()
    assert ([name for name, _ in server.requests], waits) == ([ARCHIVE, TRAIN, TEST], [])


def serve_tinyimagenet(server, make):
    """The mirror has another id for the goose."""
    names, stated = ("n01443537", "n02124075", "n01855672"), ("n01443537", "n02124075", "n07646821")
    for file, split in zip(catalog.TINYIMAGENET.sources[-1], make.jpegs(), strict=True):
        server.files[file.name] = make.parquet(split, names, ("image", "label"), stated)


def test_tinyimagenet_comes_from_the_hub_when_its_host_is_down(server, make, data_dir):
    serve_tinyimagenet(server, make)
    assert make.held(make.load("tinyimagenet", data_dir)) == make.expected(make.jpegs())


FETCH = """
import dataclasses, pathlib, sys
from oqc.tasks.images.data.catalog import TINYIMAGENET
from oqc.tasks.files.download import download

folder = pathlib.Path(sys.argv[1])
download(dataclasses.replace(TINYIMAGENET, sources=TINYIMAGENET.sources[-1:]), folder, folder)
"""


@pytest.mark.slow
def test_the_hubs_variables_apply(server, make, data_dir, tmp_path):
    serve_tinyimagenet(server, make)
    mine = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_TOKEN": "made-up", "HF_HOME": str(tmp_path)}
    environment = os.environ | mine | {"HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_TELEMETRY": "1"}
    subprocess.run([sys.executable, "-c", FETCH, data_dir], env=environment, check=True)
    assert (len(names_in(data_dir / "tinyimagenet-parquet")), server.tokens) == (2, {"Bearer made-up"})


@pytest.mark.parametrize("faults", [[404], [500], ["wrong"], ["login"], [None, 403], [None, "wrong"]])
def test_a_failing_source_gives_way_to_the_next(server, loads, data_dir, faults):
    server.offer("hub", "web")
    server.faults = list(faults)
    assert loads()
    assert [name for name, _ in server.requests] == [*[TRAIN, TEST][: len(faults)], ARCHIVE]
    assert names_in(data_dir) == [ARCHIVE, "oqc-cache"]


@pytest.mark.parametrize(("fault", "cause"), [("wrong", "hash"), ("cut", "Incomplete"), (404, "404")])
def test_a_wrong_or_half_file_is_never_kept(server, loads, data_dir, fault, cause):
    server.faults = [fault] * 3
    with pytest.raises(OQCError, match=cause):
        loads()
    assert names_in(data_dir) == ["oqc-cache"]
    assert loads()


def test_what_a_killed_download_left_is_not_taken_for_a_copy(server, make, loads, data_dir):
    make.write(data_dir, {f".cifar100-download/{ARCHIVE}": server.files[ARCHIVE][:1000]})
    assert loads()
    assert names_in(data_dir) == [ARCHIVE, "oqc-cache"]


@pytest.mark.parametrize("when", ["before", "meanwhile"])
@pytest.mark.parametrize(("source", "name"), [("web", ARCHIVE), ("hub", f"cifar100-parquet/{TRAIN}")])
def test_a_download_replaces_no_file_of_the_users(server, make, loads, data_dir, source, name, when):
    archive, other_dataset = make.archive({"notes.txt": b"mine"}, ".tar.gz"), make.parquet([], (), ("text", "topic"))
    mine = {name: archive if source == "web" else other_dataset}
    server.offer(source)
    server.meanwhile = lambda: make.write(data_dir, mine)
    if when == "before":
        server.meanwhile()
    with pytest.raises(OQCError, match="in the way"):
        loads()
    assert (data_dir / name).read_bytes() == mine[name]
    assert bool(server.requests) == (when == "meanwhile")


@pytest.mark.parametrize("source", ["hub", "web"])
@pytest.mark.parametrize("mode", [0o755, 0o555])
def test_a_download_is_found_again_and_as_readable_as_any_file(server, make, loads, data_dir, tmp_path, source, mode):
    server.offer(source)
    data_dir.mkdir(mode)
    assert loads()
    made = len(server.requests)
    make.load("cifar100", data_dir, image_size=16)
    assert len(server.requests) == made
    assert any(data_dir.iterdir()) == (mode == 0o755)
    (tmp_path / "any").touch()
    (file,) = tmp_path.rglob(TRAIN if source == "hub" else ARCHIVE)
    assert file.stat().st_mode == (tmp_path / "any").stat().st_mode


@pytest.mark.parametrize(("kind", "file"), [("cifar100", "cifar-100-python"), ("tinyimagenet", "tiny-imagenet-200")])
def test_without_a_network_each_source_gets_one_short_line(offline, make, data_dir, kind, file):
    with pytest.raises(OQCError) as refusal:
        make.load(kind, data_dir)
    first, *causes, remedy = str(refusal.value).splitlines()
    assert str(data_dir) in first and file in remedy
    assert len(causes) == len(catalog.OFFICIAL[kind].sources)
    assert all("refused" in cause and len(cause) < 100 for cause in causes)
