"""Sending each epoch's figures to W&B. The record on disk is the truth, so nothing here may stop a run."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from oqc.config.settings import Settings
from oqc.errors import OQCError
from oqc.records.identity import config_hash, flatten, identity, run_name

log = logging.getLogger(__name__)

EpochLogger = Callable[[dict[str, Any]], None]

_WAIT_SECONDS = 20


def check_logger(settings: Settings) -> None:
    if settings.logger.name == "wandb" and find_spec("wandb") is None:
        raise OQCError("logger=wandb needs the wandb package: pip install wandb")


@contextmanager
def epoch_logger(settings: Settings) -> Iterator[EpochLogger]:
    run = None
    if settings.logger.name == "wandb":
        with _survived("start"):
            run = _start(settings)

    def send(epoch: dict[str, Any]) -> None:
        if run is not None:
            with _survived("log"):
                run.log(flatten(epoch))

    try:
        yield send
    finally:
        if run is not None:
            with _survived("finish"):
                run.finish()


@contextmanager
def _survived(action: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        log.warning("W&B failed to %s, and the run goes on: %s", action, str(error).partition("\n")[0])


def _start(settings: Settings) -> Any:
    import wandb

    mode = settings.logger.mode
    if mode != "offline" and not wandb.api.api_key:
        log.warning("Not logged in to W&B, so it logs offline. Run `wandb login`, then `wandb sync`.")
        mode = "offline"
    folder = settings.output_dir / ".wandb"
    folder.mkdir(parents=True, exist_ok=True)
    run = wandb.init(
        project=settings.logger.project,
        entity=settings.logger.entity,
        name=run_name(settings),
        group=f"{settings.variant}-{config_hash(settings)}",
        config=identity(settings) | {"seed": settings.seed},
        dir=folder,
        mode=mode,
        reinit="create_new",
        settings=wandb.Settings(init_timeout=_WAIT_SECONDS, silent=True, console="off"),
    )
    run.define_metric("*", step_metric="epoch")
    return run
