"""Analysing a finished run again, from its weights."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from oqc.config.checking import validated
from oqc.config.dataset import ImageDataSettings
from oqc.config.overrides import key_of, parse
from oqc.config.settings import ImageSettings
from oqc.errors import OQCError
from oqc.files import write_atomically
from oqc.records.folder import RunFolder
from oqc.records.result import Result
from oqc.tasks.images.analysis.confusion import Confusion
from oqc.tasks.images.analysis.gate_maps import draw_gate_maps
from oqc.tasks.images.analysis.measure import analyze
from oqc.tasks.images.analysis.pictures import rendered
from oqc.tasks.images.build import load_model
from oqc.tasks.images.data.dataset import Split
from oqc.tasks.images.data.load import load
from oqc.tasks.images.data.subsets import select
from oqc.tasks.images.weights import image_settings

BATCH_SIZE = 128
BY_CLASS = "by_class"  # in the run's folder


def redo(
    run: RunFolder,
    device: torch.device,
    *,
    data_dir: Path | None = None,
    path: Path | None = None,
    backbone: str | None = None,
    gate_maps: Path | None = None,
    answers: Sequence[str] = (),
) -> tuple[dict[str, Any], Confusion]:
    """Replace the record's `analyses` and nothing else in it, and write the results for each class. Returns both.

    `answers` are overrides such as `dataset.label_column=dx`, for images that an earlier release read without asking.
    """
    run.read_result()  # before the lock, which would leave a file beside any folder that was named
    with run.lock():
        result, settings = run.read_result(), image_settings(run)
        model = load_model(run.path, backbone).to(device)
        split = evaluated_split(_answered(settings, answers), result.data.fingerprint, data_dir, path)
        batch_size = settings.micro_batch if isinstance(settings.micro_batch, int) else BATCH_SIZE
        confusion = Confusion.of(model, split, model.classes, batch_size)
        _check_accuracy(confusion.top1, result)
        if gate_maps is not None:
            write_atomically(gate_maps, rendered(draw_gate_maps(model, split, model.classes), gate_maps.suffix[1:]))

        analyses = analyze(model, split, batch_size)
        if "errors" in analyses and result.analyses.keys() - analyses.keys() - {"errors"}:
            causes = "; ".join(f"{name}: {message}" for name, message in analyses["errors"].items())
            raise OQCError(f"The record keeps its analyses, as some failed this time ({causes}).")
        run.write_result(result.model_copy(update={"analyses": analyses}))
        confusion.write(run.path / BY_CLASS)
    return analyses, confusion


def _answered(settings: ImageSettings, answers: Sequence[str]) -> ImageSettings:
    keys = {key_of(each).removeprefix("dataset."): parse(each).value() for each in answers}
    dataset = validated(ImageDataSettings, dict(settings.dataset) | keys, "dataset.")
    return settings.model_copy(update={"dataset": dataset})


def evaluated_split(settings: ImageSettings, fingerprint: str, data_dir: Path | None, path: Path | None) -> Split:
    """The images behind the run's accuracy: for a run with `holdout`, never the test set."""
    source = settings.dataset
    if source.path is not None:  # a record keeps a relative path, but only the end of an absolute one
        source = source.model_copy(update={"path": path or (source.path if source.path.exists() else None)})
    if source.kind == "folder" and source.path is None:
        raise OQCError(f"Cannot find the images of {source.name}. Name their folder with --path DIR.")
    dataset = load(source, data_dir or settings.data_dir)
    if dataset.fingerprint != fingerprint:
        raise OQCError(
            f"This copy of {dataset.name} is not the one that the run used: their images or labels differ. "
            f"Name the right one with {'--path' if source.path else '--data-dir'}."
        )
    _, evaluated = select(dataset, **settings.model_dump(include={"train_subset", "test_subset", "holdout"}))
    return evaluated


def _check_accuracy(top1: float, result: Result) -> None:
    """`load_model` refuses edited code by its probes, but a record of format 1 has none."""
    recorded = result.figures["top1"]
    rounding = max(0.2, 250 / result.data.evaluated)  # another device may tip two images, or 1 in 500
    if abs(top1 - recorded) > rounding:
        raise OQCError(
            f"The weights now reach {top1:.2f}% where the record has {recorded:.2f}%, so they or the "
            "model's code have changed. Go back to that code, or train again with rerun=true."
        )
