"""Sending each epoch's figures to W&B. The record on disk is the truth, so nothing here may stop a run."""

import logging
import os
import secrets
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

_WAIT_SECONDS = 20  # for the server, at a run's start and again at its end


def check_logger(settings: Settings) -> None:
    if settings.logger.name == "wandb" and find_spec("wandb") is None:
        raise OQCError("logger=wandb needs the wandb package: pip install wandb")


@contextmanager
def epoch_logger(settings: Settings, history: Sequence[dict[str, Any]] = ()) -> Iterator[EpochLogger]:
    """`history` holds the epochs that a resumed run has behind it."""
    run, known = None, 0
    if settings.logger.name == "wandb":
        with _survived("start"):
            run = _start(settings, resumed=bool(history))
            known = run.step

    def send(epoch: dict[str, Any]) -> None:
        # Online, W&B keeps what it got before a kill. Offline it cannot resume, and is told everything again.
        if run is not None and epoch["epoch"] >= known:
            with _survived("log"):
                run.log(flatten(epoch), step=epoch["epoch"], commit=True)

    exit_code = 1
    try:
        for epoch in history:
            send(epoch)
        yield send
        exit_code = 0
    finally:
        if run is not None:
            with _survived("finish"):
                run.finish(exit_code)


@contextmanager
def _survived(action: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        log.warning("W&B failed to %s, and the run goes on: %s", action, str(error).partition("\n")[0])


def _start(settings: Settings, resumed: bool) -> Any:
    import wandb

    folder = settings.output_dir / ".wandb"
    # One W&B run a job, however often it resumes. Drawn anew for a rerun, as W&B never frees an id.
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
                init_timeout=_WAIT_SECONDS, finish_timeout=_WAIT_SECONDS, silent=True, console="off"
            ),
        )

    mode = "offline" if settings.logger.mode == "offline" else os.environ.get("WANDB_MODE") or "online"
    if mode != "online":
        return init(mode)
    if wandb.login(prompt=False, verify=False):
        with _survived("connect"):
            return init("online")
        wandb.teardown()  # its service would go on trying, and keep the id
        log.warning("W&B logs offline in %s. `wandb sync` uploads that later.", folder)
    else:
        log.warning("Not logged in to W&B, so it logs offline in %s. Run `wandb login`, then `wandb sync`.", folder)
    return init("offline")
