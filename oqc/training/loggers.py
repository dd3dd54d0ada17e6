"""Each epoch's figures, for W&B or TensorBoard. The record on disk is what counts, so nothing here may stop a run."""

import logging
import os
import secrets
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from oqc.config.settings import Settings
from oqc.errors import OQCError
from oqc.files import write_atomically
from oqc.records.identity import config_hash, flatten, identity, run_name

log = logging.getLogger(__name__)

EpochLogger = Callable[[dict[str, Any]], None]
Finish = Callable[[int], None]  # takes the exit code

_SERVICES = {"wandb": "W&B", "tensorboard": "TensorBoard"}  # each by its package
_WAIT_SECONDS = 20  # for the server, at the start of a run
_UPLOAD_SECONDS = 60  # for the upload, at its end


def check_logger(settings: Settings) -> None:
    if (name := settings.logger.name) in _SERVICES and find_spec(name) is None:
        raise OQCError(f"logger={name} needs the {name} package: pip install {name}")


@contextmanager
def epoch_logger(settings: Settings, history: Sequence[dict[str, Any]] = ()) -> Iterator[EpochLogger]:
    """`history` holds the epochs that a resumed run has behind it."""
    name, write, finish = _SERVICES.get(settings.logger.name, ""), None, None
    if name:
        with _survived(name, "start"):
            write, finish = _wandb(settings, resumed=bool(history)) if name == "W&B" else _tensorboard(settings)

    def send(epoch: dict[str, Any]) -> None:
        if write:
            with _survived(name, "log"):
                write(epoch)

    exit_code = 1
    try:
        for epoch in history:
            send(epoch)
        yield send
        exit_code = 0
    finally:
        if finish:
            with _survived(name, "finish"):
                finish(exit_code)


@contextmanager
def _survived(name: str, action: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        log.warning("%s failed to %s, and the run goes on: %s", name, action, str(error).partition("\n")[0])


def _tensorboard(settings: Settings) -> tuple[EpochLogger, Finish]:
    from torch.utils.tensorboard import SummaryWriter

    # Event files are named after the machine, so they stay out of the record. `purge_step` hides earlier attempts.
    writer = SummaryWriter(settings.output_dir / "tensorboard" / run_name(settings), purge_step=0)

    def write(epoch: dict[str, Any]) -> None:
        for name, value in flatten(epoch).items():
            if value is not None and name != "epoch":
                writer.add_scalar(name.replace("scalars.", "scalars/", 1), value, epoch["epoch"])
        writer.flush()

    return write, lambda exit_code: writer.close()


def _wandb(settings: Settings, resumed: bool) -> tuple[EpochLogger, Finish]:
    run = _start_wandb(settings, resumed)
    known = run.step

    def write(epoch: dict[str, Any]) -> None:
        # Online, W&B keeps what it got before a kill. Offline it cannot resume, and is told everything again.
        if epoch["epoch"] >= known:
            run.log(flatten(epoch), step=epoch["epoch"], commit=True)

    def finish(exit_code: int) -> None:
        try:
            run.finish(exit_code)
        except TimeoutError:
            folder = shlex.quote(run.settings.sync_dir)
            log.warning("The upload to W&B timed out. Complete it with: wandb sync %s", folder)

    return write, finish


def _start_wandb(settings: Settings, resumed: bool) -> Any:
    import wandb

    folder = settings.output_dir / ".wandb"
    # A job keeps one W&B run however often it resumes. A rerun gets a new id, because W&B never frees one.
    id_file = folder / f"{run_name(settings)}.id"
    if not (resumed and id_file.exists()):
        write_atomically(id_file, secrets.token_hex(6))

    def init(mode: Any) -> Any:
        return wandb.init(
            project=settings.logger.project,
            entity=settings.logger.entity,
            id=id_file.read_text(),
            resume="allow" if mode == "online" else None,
            name=run_name(settings),
            group=f"{settings.variant}-{config_hash(settings)}",
            config=identity(settings) | {"seed": settings.seed},
            dir=folder,
            mode=mode,
            reinit="create_new",
            settings=wandb.Settings(
                init_timeout=_WAIT_SECONDS,
                finish_timeout=_UPLOAD_SECONDS,
                finish_timeout_raises=True,  # its own warning does not name the folder to sync
                silent=True,
                console="off",
            ),
        )

    mode = "offline" if settings.logger.mode == "offline" else os.environ.get("WANDB_MODE") or "online"
    if mode != "online":
        return init(mode)
    if wandb.login(prompt=False, verify=False):
        with _survived("W&B", "connect"):
            return init("online")
        wandb.teardown()  # its service would go on trying, and keep the id
        log.warning("W&B logs offline in %s. `wandb sync` uploads that later.", folder)
    else:
        log.warning("Not logged in to W&B, so it logs offline in %s. Run `wandb login`, then `wandb sync`.", folder)
    return init("offline")
