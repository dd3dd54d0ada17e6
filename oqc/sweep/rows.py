"""Overrides -> a row of runs, named so that no run ever stands in for another."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from oqc.config.compose import compose_settings
from oqc.config.settings import Settings
from oqc.errors import OQCError
from oqc.records.folder import RunFolder
from oqc.records.identity import config_hash, flatten, identity, runs_with_hash
from oqc.records.study import Row
from oqc.tasks import task_for

# Where equal content lies, and what equal values are called.
_LABELS = {"dataset.path", "adapter.backbone_path", "augment.name"}


def compose_row(overrides: Sequence[str], seeds: Sequence[int] = (), name: str | None = None, **fields: Any) -> Row:
    settings = _with_fingerprint(compose_settings(overrides))
    return Row(
        name=name or settings.variant,
        seeds=list(seeds) or [settings.seed],
        task=settings.dataset.task,
        variant=settings.variant,
        dataset=settings.dataset.name,
        hash=config_hash(settings),
        identity=identity(settings),
        settings=settings,
        **fields,
    )


def _with_fingerprint(settings: Settings) -> Settings:
    """What lies at `dataset.path` is part of a run's identity, unless it is the official dataset."""
    if settings.dataset.path is None:
        return settings
    task = task_for(settings)
    if (found := task.prepare()) in (task.official_fingerprint, _data_under_the_plain_name(settings)):
        return settings
    return settings.model_copy(update={"dataset": settings.dataset.model_copy(update={"fingerprint": found})})


def _data_under_the_plain_name(settings: Settings) -> str | None:
    """That of stored runs whose name leaves the data out. On the same data, a row keeps that name and those runs."""
    for folder in map(RunFolder, runs_with_hash(settings.output_dir, config_hash(settings))):
        with suppress(OQCError):
            return folder.read_result().data.fingerprint
        if folder.checkpoints():
            from oqc.training.checkpoints import Checkpoints  # loads torch

            if checkpoint := Checkpoints(folder).latest():
                return str(checkpoint["origin"]["data"])
    return None


def refuse_twins(rows: Iterable[Row]) -> None:
    """Rows of one comparison that have one hash share their runs, so their settings must be the same."""
    first: dict[str, Row] = {}
    for row in rows:
        twin = first.setdefault(row.hash, row)
        assert row.settings and twin.settings
        ours, theirs = flatten(row.settings.model_dump()), flatten(twin.settings.model_dump())
        if keys := sorted({key for key in ours | theirs if ours.get(key, ...) != theirs.get(key, ...)} - _LABELS):
            names = row.name if row.name == twin.name else f"{twin.name} and {row.name}"
            raise OQCError(
                f"The runs of {names} differ only in {', '.join(keys)}, which does not make a new run, so one would "
                "serve both. To compare them, write a study whose rows each add a tag=NAME of their own."
            )
