"""The real W&B client: offline, or pointed at a port of this machine."""

import json
import os
import signal
import socket
import struct
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec

import pytest

from oqc.errors import OQCError
from oqc.records.folder import find_runs
from oqc.training import loggers
from tests.resilience.harness import STEP, Process, before_call, command, computed, only_run, small

needs_wandb = pytest.mark.skipif(find_spec("wandb") is None, reason="needs the wandb extra")


@pytest.fixture
def env(tmp_path, monkeypatch):
    """Nothing of the user's own W&B, and no address but a closed port on loopback."""
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        monkeypatch.delenv(name)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # ours for the test, and never listening
        yield {
            "WANDB_BASE_URL": f"http://127.0.0.1:{closed.getsockname()[1]}",
            "WANDB_ERROR_REPORTING": "false",
            "WANDB_X_DISABLE_STATS": "true",
            "WANDB_X_DISABLE_META": "true",
            "WANDB_X_DISABLE_MACHINE_INFO": "true",
            "NO_PROXY": "127.0.0.1",
            "NETRC": str(tmp_path / "home/netrc"),
            **dict.fromkeys(["HOME", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"], str(tmp_path / "home")),
        }


def records(path):
    """A .wandb file is a LevelDB log of protocol buffers, after a header of 7 bytes."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, place, parts = path.read_bytes(), 7, b""
    while place + 7 <= len(content):
        if (rest := -place % 32768) in range(1, 7):
            place += rest
        length, kind = struct.unpack_from("<HB", content, place + 4)
        parts += content[place + 7 : place + 7 + length]
        place += 7 + length
        if kind in (1, 4):  # a whole record, or the last part of one
            yield Record.FromString(parts)
            parts = b""


def offline_runs(output_dir):
    """(name, id, logged rows) of each, the oldest first."""
    found = []
    for path in sorted(output_dir.glob(".wandb/wandb/offline-run-*/*.wandb"), key=lambda path: path.stat().st_mtime_ns):
        stored = list(records(path))
        run = next(record.run for record in stored if record.HasField("run"))
        rows = [
            {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in record.history.item}
            for record in stored
            if record.HasField("history")
        ]
        found.append((run.display_name, run.run_id, rows))
    return found


@needs_wandb
@pytest.mark.slow
def test_each_job_is_one_run_also_when_it_resumes(tmp_path, env):
    sweep = command(tmp_path / "runs", "-m", "seed=0,1", "logger=wandb", "logger.mode=offline")
    ctrl_c = partial(before_call, STEP, 6, partial(signal.raise_signal, signal.SIGINT))
    assert Process(tmp_path, sweep, ctrl_c, env).wait() == 130
    assert Process(tmp_path, sweep, env=env).wait() == 0
    begun, *whole = offline_runs(tmp_path / "runs")
    assert begun[1] == whole[0][1] != whole[1][1] and [row["epoch"] for row in begun[2]] == [1]
    for (name, _, rows), run in zip(whole, find_runs(tmp_path / "runs"), strict=True):
        assert name == run.path.name
        for key in ("epoch", "top1", "train_loss", "grad_norm"):
            assert [row[key] for row in rows] == [line[key] for line in run.read_metrics()]


@needs_wandb
def test_without_a_login_it_logs_offline_and_asks_nothing(tmp_path, env, expected):
    process = Process(tmp_path, command(tmp_path / "runs", "logger=wandb"), env=env)
    assert process.wait() == 0 and "Not logged in to W&B" in process.output
    ((_, _, rows),) = offline_runs(tmp_path / "runs")
    assert [row["top1"] for row in rows] == [line["top1"] for line in expected[1]]
    assert computed(only_run(tmp_path / "runs")) == expected


@needs_wandb
@pytest.mark.slow
def test_a_server_that_is_down_does_not_stop_the_run(tmp_path, env, expected):
    process = Process(
        tmp_path, command(tmp_path / "runs", "logger=wandb"), wait_briefly, env | {"WANDB_API_KEY": "0" * 40}
    )
    assert process.wait() == 0 and "W&B failed to connect, and the run goes on" in process.output, process.output
    assert computed(only_run(tmp_path / "runs")) == expected
    assert [row["epoch"] for row in offline_runs(tmp_path / "runs")[0][2]] == [1, 2, 3]


def wait_briefly():
    loggers._WAIT_SECONDS = 5


class AcceptsNoUpload(BaseHTTPRequestHandler):
    """Lets a run begin, and then asks it again and again to send its figures later."""

    def do_POST(self):
        query = self.rfile.read(int(self.headers["Content-Length"]))
        data = {"viewer": {"entity": "me"}}
        if b"upsertBucket" in query:
            project = {"id": "1", "name": "oqc", "entity": {"id": "1", "name": "me"}}
            bucket = {"id": "1", "name": json.loads(query)["variables"]["name"], "project": project}
            data = {"upsertBucket": {"bucket": bucket}}
        self.send_response(200 if self.path == "/graphql" and b"createRunFiles" not in query else 503)
        self.end_headers()
        self.wfile.write(json.dumps({"data": data}).encode())


def upload_briefly():
    loggers._UPLOAD_SECONDS = 2


@needs_wandb
@pytest.mark.slow
def test_an_upload_that_times_out_names_the_folder_that_completes_it(tmp_path, env, expected):
    with ThreadingHTTPServer(("127.0.0.1", 0), AcceptsNoUpload) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env |= {"WANDB_API_KEY": "0" * 40, "WANDB_BASE_URL": f"http://127.0.0.1:{server.server_port}"}
        process = Process(tmp_path, command(tmp_path / "runs", "logger=wandb"), upload_briefly, env)
        code = process.wait()
        server.shutdown()
    assert code == 0 and computed(only_run(tmp_path / "runs")) == expected
    (stored,) = tmp_path.glob("runs/.wandb/wandb/run-*/*.wandb")
    assert f"wandb sync {stored.parent}" in process.output


def test_a_client_that_fails_midway_does_not_stop_the_run(monkeypatch, caplog):
    class Broken:
        step = 0

        def log(self, *args, **kwargs):
            raise BrokenPipeError("its service has died")

        finish = log

    monkeypatch.setattr(loggers, "_start_wandb", lambda *args, **kwargs: Broken())
    with loggers.epoch_logger(small("runs", "logger=wandb")) as send:
        send({"epoch": 1})
    assert [message.split(",")[0] for message in caplog.messages] == ["W&B failed to log", "W&B failed to finish"]


def test_a_missing_client_is_named_and_needed_only_when_asked_for(monkeypatch):
    monkeypatch.setattr(loggers, "find_spec", lambda name: None)
    loggers.check_logger(small("runs"))
    with pytest.raises(OQCError, match="pip install wandb"):
        loggers.check_logger(small("runs", "logger=wandb"))
