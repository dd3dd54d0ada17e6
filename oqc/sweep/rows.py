"""Composes a row of runs, and makes sure that no run is ever taken for another."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from oqc.config.compose import Template, compose_template
from oqc.config.settings import Settings
from oqc.errors import OQCError
from oqc.records.folder import RunFolder
from oqc.records.identity import config_hash, flatten, identity, runs_with_hash
from oqc.records.labels import label_of
from oqc.records.study import Row
from oqc.tasks import task_for

# These keys say only where equal content lies, or what equal values are called.
_LABELS = {"dataset.path", "adapter.backbone_path", "augment.name", "ffn.label"}


def compose_row(overrides: Sequence[str], seeds: Sequence[int] = (), name: str | None = None, **fields: Any) -> Row:
    return row_of(compose_template(overrides), seeds, name, **fields)


def row_of(template: Template, seeds: Sequence[int], name: str | None, label: str | None = None, **fields: Any) -> Row:
    """The row's hash and settings are those of its first seed. They hold for all unless the config reads the seed."""
    reads_seed = template.reads_seed
    settings = _with_fingerprint(template.settings(seeds[0] if seeds and reads_seed else None))

    @cache
    def settings_for(seed: int) -> Settings:
        if reads_seed:
            return _with_fingerprint(template.settings(seed))
        return settings.model_copy(update={"seed": seed})

    name, layers_label = name or settings.variant, settings.ffn and settings.ffn.label
    return Row(
        name=name,
        label=label or (label_of(name, settings.variant, layers_label) if layers_label else None),
        seeds=list(seeds) or [settings.seed],
        task=settings.dataset.task,
        variant=settings.variant,
        dataset=settings.dataset.name,
        hash=config_hash(settings),
        identity=identity(settings),
        settings=settings,
        settings_for=settings_for,
        **fields,
    )


def refuse_mixed_seeds(row: Row, seeds: Iterable[int]) -> None:
    """A study averages the seeds of a row, which is right only if the runs differ in nothing else."""
    assert row.settings_for
    for seed in seeds:
        other = identity(row.settings_for(seed))
        if keys := sorted(key for key in other | row.identity if other.get(key) != row.identity.get(key)):
            raise OQCError(
                f"In {row.name}, {', '.join(keys)} changes with ${{seed}}, but the runs that a study averages must "
                "differ in the seed alone. Write a row for each value, or pass the key to oqc train -m seed=0,1,2."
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
    """The fingerprint of stored runs whose hash leaves the data out. On the same data, a row keeps those runs."""
    for folder in map(RunFolder, runs_with_hash(settings.output_dir, config_hash(settings))):
        with suppress(OQCError):
            return folder.read_result().data.fingerprint
        if folder.checkpoints():
            from oqc.training.checkpoints import Checkpoints  # loads torch

            if checkpoint := Checkpoints(folder).latest():
                return str(checkpoint["origin"]["data"])
    return None


def refuse_indistinguishable(rows: Iterable[Row]) -> None:
    """Rows with the same hash share their runs, so refuse them if their settings differ."""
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
