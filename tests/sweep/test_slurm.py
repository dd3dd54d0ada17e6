"""A real one-node Slurm that these tests start on loopback, with its own key, ports and folders."""

import getpass
import ipaddress
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.resilience.harness import Process, command, computed, only_run, wait_until
from tests.resilience.test_ranks import assert_close, store_on_loopback
from tests.sweep.layers import MOODY, REPOSITORY, visits

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not (os.environ.get("OQC_TEST_SLURM") and shutil.which("slurmctld") and shutil.which("munged")),
        reason="set OQC_TEST_SLURM=1, as root and with Slurm and munge installed (Debian: slurm-wlm)",
    ),
]

CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/munge
AuthInfo=socket={home}/munge.socket
StateSaveLocation={home}
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
ReturnToService=2
KillWait=5
NodeName={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=ALL Default=YES
"""
SLURM = ["-m", "hydra/launcher=submitit_slurm"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Cluster:
    def __init__(self, config):
        self.env = {"SLURM_CONF": str(config), "PYTHONPATH": str(REPOSITORY), "GLOO_SOCKET_IFNAME": "lo"}

    def __call__(self, *argv):
        return subprocess.run(argv, env=os.environ | self.env, capture_output=True, text=True).stdout.strip()

    def release(self):
        """Wait for the requeued job, and spare it the two minutes that Slurm holds it back."""
        wait_until(lambda: self("squeue", "-h", "-o", "%T") == "PENDING")
        self("scontrol", "update", f"JobId={self('squeue', '-h', '-o', '%i')}", "StartTime=now")


@pytest.fixture(scope="module")
def slurm():
    host, user = socket.gethostname().partition(".")[0], getpass.getuser()
    if not ipaddress.ip_address(socket.gethostbyname(socket.gethostname())).is_loopback:
        pytest.skip("Slurm listens on the address of the host's name, and here that is not loopback")
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))  # short, as it holds sockets
        cluster = Cluster(home / "slurm.conf")

        def start(*argv):
            daemon = subprocess.Popen(argv, env=os.environ | cluster.env)
            stack.callback(daemon.wait)
            stack.callback(daemon.terminate)
            return daemon

        (home / "slurm.conf").write_text(
            CONFIG.format(host=host, user=user, home=home, ports=[free_port() for _ in "ab"])
        )
        (home / "munge.key-file").write_bytes(os.urandom(128))
        home.chmod(0o755)
        (home / "munge.key-file").chmod(0o600)
        files = [f"--{name}={home}/munge.{name}" for name in ("socket", "key-file", "pid-file", "seed-file")]
        munge = start("munged", "--foreground", *files)
        wait_until(lambda: (home / "munge.socket").exists() or munge.poll() is not None)
        daemons = [munge, start("slurmctld", "-D"), start("slurmd", "-D")]
        wait_until(lambda: any(daemon.poll() for daemon in daemons) or cluster("sinfo", "-h", "-o", "%t") == "idle")
        assert not any(daemon.poll() for daemon in daemons), "Slurm did not start"
        yield cluster
        cluster("scancel", "--partition=all")
        wait_until(lambda: not cluster("squeue", "-h"))


def test_a_job_survives_slurms_warning_and_scontrol_requeue(slurm, tmp_path):
    run = [*MOODY, "+ffn.mood=crawls", "epochs=100", "checkpoint_minutes=60"]
    process = Process(tmp_path, command("runs", *SLURM, *run, "hydra.launcher.timeout_min=10"), env=slurm.env)
    wait_until(lambda: len(visits(tmp_path)) == 1)
    job = slurm("squeue", "-h", "-o", "%i")
    slurm("scancel", "--signal=USR2", job)  # what Slurm sends ahead of the time limit
    slurm.release()
    wait_until(lambda: len(visits(tmp_path)) == 2)
    slurm("scontrol", "requeue", job)
    slurm.release()
    (tmp_path / "go").touch()
    assert process.wait() == 0, process.output

    log = (tmp_path / f"runs/.submitit/{job}/{job}_0_log.err").read_text()
    assert "SIGUSR2: saved at step" in log and "SIGTERM: saved at step" in log and log.count("Resuming at step") == 2
    assert Process(tmp_path, command("alone", *run)).wait() == 0
    assert computed(only_run(tmp_path / "runs")) == computed(only_run(tmp_path / "alone"))


def test_an_array_goes_on_past_a_failure(slurm, tmp_path):
    process = Process(tmp_path, command("runs", *SLURM, *MOODY, "+ffn.mood=exits,calm"), env=slurm.env)
    assert process.wait() == 1 and "2 runs: 1 failed, 1 done." in process.output, process.output
    assert {path.name for path in tmp_path.iterdir() if path.suffix != ".log"} == {"runs", "visits"}


def test_the_tasks_of_a_job_share_one_run(slurm, tmp_path, undisturbed):
    store = store_on_loopback()
    env = slurm.env | {"MASTER_PORT": str(store.port), "TORCHELASTIC_USE_AGENT_STORE": "True"}
    process = Process(tmp_path, command("runs", *SLURM, "hydra.launcher.tasks_per_node=2"), env=env)
    assert process.wait() == 0, process.output
    run = only_run(tmp_path / "runs")
    assert run.read_result().hardware.world_size == 2
    assert_close(run, undisturbed)
