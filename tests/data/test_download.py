import dataclasses
import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from oqc.data import catalog, download
from oqc.errors import OQCError

ARCHIVE = "cifar-100-binary.tar.gz"


class Handler(BaseHTTPRequestHandler):
    """Serves `files`. Each request first takes one fault from `faults`."""

    def do_GET(self):
        server, name = self.server, self.path.rpartition("/")[2]
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        server.requests.append((name, start))
        fault = server.faults.pop(0) if server.faults else None
        if isinstance(fault, int) or name not in server.files:
            self.send_response(fault or 404)
            self.send_header("Location", f"/moved/{name}")
            self.end_headers()
            return
        start = 0 if fault == "no ranges" else start
        body = b"<html>Log in</html>" if fault == "login" else server.files[name][start:]
        self.send_response(206 if start and fault != "login" else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:1000] if fault in ("cut", "stall") else body[::-1] if fault == "wrong" else body)
        if fault == "stall":
            self.rfile.read(1)  # until the client gives up

    def log_message(self, *args):
        pass


@pytest.fixture
def server(miniature, make, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        train, test = (make.parquet(split, make.CIFAR) for split in make.encoded(make.pixels()))
        packed = make.archive(make.cifar_binary(make.pixels()), ".tar.gz")
        server.files = {ARCHIVE: packed, "train-0.parquet": train, "test-0.parquet": test}
        server.faults, server.requests = [], []

        def remote(name):
            content, url = server.files[name], f"http://127.0.0.1:{server.server_port}/{name}"
            return catalog.RemoteFile(url, len(content), f"md5:{hashlib.md5(content).hexdigest()}")

        def offer(*sources):
            sources = tuple(tuple(map(remote, names)) for names in sources)
            official = dataclasses.replace(catalog.OFFICIAL["cifar100"], sources=sources)
            monkeypatch.setitem(catalog.OFFICIAL, "cifar100", official)

        server.offer = offer
        offer([ARCHIVE])
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def loads(make, tmp_path):
    return lambda: make.held(make.load("cifar100", tmp_path / "data")) == make.expected(make.pixels())


@pytest.mark.parametrize(
    ("faults", "starts"),
    [
        ([], [0]),
        ([302], [0, 0]),
        ([503, 429], [0, 0, 0]),
        (["cut"] * 5, [0, 1000, 2000, 3000, 4000, 5000]),
        (["cut", "no ranges"], [0, 1000]),
        (["cut", 416], [0, 1000, 0]),
        (["cut", "wrong"], [0, 1000, 0]),
    ],
)
def test_downloads_resume_and_retry(server, loads, tmp_path, faults, starts):
    server.faults = list(faults)
    assert loads() and loads()
    assert [start for _, start in server.requests] == starts
    assert sorted(path.name for path in (tmp_path / "data").iterdir()) == [ARCHIVE, "oqc-cache"]


def test_a_stalled_download_resumes(server, loads, monkeypatch):
    monkeypatch.setattr(download, "TIMEOUT", 1)
    server.faults = ["stall"]
    assert loads()
    assert server.requests[-1] == (ARCHIVE, 1000)


@pytest.mark.parametrize("faults", [[500, 500], ["login"]])
def test_the_next_command_resumes(server, loads, faults):
    server.faults = ["cut", *faults]
    with pytest.raises(OQCError, match="could not be downloaded"):
        loads()
    assert loads()
    assert server.requests[-1] == (ARCHIVE, 1000)


@pytest.mark.parametrize("faults", [[404], ["wrong"], ["login"], [500] * 3, [None, 403]])
def test_a_failing_source_gives_way_to_the_next(server, loads, tmp_path, faults):
    server.offer(["train-0.parquet", "test-0.parquet"], [ARCHIVE])
    server.faults = list(faults)
    assert loads()
    assert server.requests[len(faults) :] == [(ARCHIVE, 0)]
    assert not list(tmp_path.rglob("*.parquet"))


def test_a_wrong_file_is_never_kept(server, loads, tmp_path):
    server.faults = ["wrong"]
    with pytest.raises(OQCError, match=f"{ARCHIVE}: .*checksum"):
        loads()
    assert not list(tmp_path.rglob(ARCHIVE))


@pytest.mark.parametrize("mode", [0o755, 0o555])
def test_a_download_is_found_again(server, make, loads, tmp_path, mode):
    server.offer(["train-0.parquet", "test-0.parquet"])
    (tmp_path / "data").mkdir(mode)
    assert loads()
    make.load("cifar100", tmp_path / "data", image_size=16)
    assert len(server.requests) == 2
    assert any((tmp_path / "data").iterdir()) == (mode == 0o755)


@pytest.mark.parametrize(("kind", "file"), [("cifar100", "cifar-100-python"), ("tinyimagenet", "tiny-imagenet-200")])
def test_no_data_and_no_network(offline, make, tmp_path, kind, file):
    with pytest.raises(OQCError) as refusal:
        make.load(kind, tmp_path / "data")
    for part in (f"is not in {tmp_path / 'data'}", "refused", f"put {file}", "data_dir", "dataset=digits"):
        assert part in str(refusal.value)
