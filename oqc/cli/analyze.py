"""Analyse finished runs from their weights: accuracy for each class, a confusion matrix, the layers' measures."""

import argparse
import logging
import re
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from oqc.errors import OQCError

if TYPE_CHECKING:
    import pandas as pd

    from oqc.records.folder import RunFolder

log = logging.getLogger(__name__)

_MOST_PRINTED = 20  # classes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="a run's folder, or a folder of runs")
    parser.add_argument("--data-dir", type=_path, metavar="DIR", help="default: $OQC_DATA_DIR, else the cache")
    parser.add_argument("--path", type=_path, metavar="DIR", help="the images of a run with dataset=folder")
    parser.add_argument("--backbone", metavar="DIR", help="where an adapter run's backbone is now")
    parser.add_argument("--device", default="auto", help="auto (the default), cpu, cuda, cuda:N or mps")
    parser.add_argument("--gate-maps", type=_path, metavar="FILE.png", help="draw one run's token gate; or FILE.pdf")


def run(args: argparse.Namespace) -> int:
    answers = [word for word in args.runs if re.match(r"dataset\.\w+=", word)]
    runs = _find([_path(word) for word in args.runs if word not in answers])
    if args.gate_maps is not None:
        if args.gate_maps.suffix not in (".png", ".pdf"):
            raise OQCError(f"--gate-maps needs a name that ends in .png or .pdf, not {args.gate_maps}.")
        if len(runs) > 1:
            raise OQCError(f"--gate-maps draws one run, and {len(runs)} were named.")

    from oqc.tasks.images.analysis.redo import BY_CLASS, redo
    from oqc.training.runtime import choose_device

    device, failed = choose_device(args.device), 0
    for folder in runs:
        try:
            if len(runs) > 1 and folder.read_result().status == "diverged":
                log.info("%s diverged, so it has nothing to analyse.", folder.path.name)
                continue
            if folder.read_result().task != "images":
                log.info("%s is passed over, because a text run is analysed only as it ends.", folder.path.name)
                continue
            analyses, confusion = redo(
                folder,
                device,
                data_dir=args.data_dir,
                path=args.path,
                backbone=args.backbone,
                gate_maps=args.gate_maps,
                answers=answers,
            )
        except OQCError as error:
            if len(runs) == 1:
                raise
            log.error("%s: %s", folder.path.name, error)
            failed += 1
            continue
        print(_summary(folder.path.name, analyses), _classes(confusion.by_class()), sep="\n")
        print(f"  Accuracy for each class and the confusion matrix: {folder.path / BY_CLASS}", flush=True)
        if args.gate_maps:
            log.info("Wrote %s", args.gate_maps)
        for name, message in analyses.get("errors", {}).items():
            log.warning("%s: %s failed: %s", folder.path.name, name, message)
    if failed:
        raise OQCError(f"{failed} of {len(runs)} runs could not be analysed. Their records are as they were.")
    return 0


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _find(paths: list[Path]) -> list["RunFolder"]:
    """A folder without runs is passed over, since `runs/*` also names the studies and tables."""
    from oqc.records.folder import find_runs

    for path in paths:
        if not path.is_dir():
            raise OQCError(f"{path} is not a folder. Name a run's folder, or a folder of runs.")
    runs = {run.path: run for path in paths for run in find_runs(path.resolve())}
    if not runs:
        raise OQCError(f"No runs in {', '.join(map(str, paths))}. Make one with `oqc train`.")
    return list(runs.values())


def _summary(name: str, analyses: dict[str, Any]) -> str:
    """The main figures, with lists as their means over layers."""
    figures = {
        "images": analyses.get("images"),
        "effective rank": analyses.get("effective_rank"),
        "participation ratio": analyses.get("participation_ratio"),
        "separation": analyses.get("separation"),
        "overlap before": analyses.get("overlap", {}).get("before"),
        "overlap after": analyses.get("overlap", {}).get("after"),
        "delivered overlap": analyses.get("delivered_overlap", {}).get("hidden"),
        "gate mean": analyses.get("gate", {}).get("mean"),
        "redundancy": analyses.get("redundancy"),
        "top-1 with g=0": analyses.get("knockout", {}).get("all"),
    }
    lines = [
        f"  {label:<21}{fmean(value) if isinstance(value, list) else value:.5g}"
        for label, value in figures.items()
        if value is not None
    ]
    return "\n".join([name, *lines])


def _classes(table: "pd.DataFrame") -> str:
    """Format the accuracy of each class. If there are many, show only the worst."""
    seen = table[table["images"] > 0]
    shown = seen if len(seen) <= _MOST_PRINTED else seen.nsmallest(_MOST_PRINTED // 2, "accuracy")
    title = "class" if len(shown) == len(seen) else f"worst of {len(seen):,} classes"
    width = max(len(title), *map(len, shown["class"]))
    lines = [f"  {'mean of classes':<21}{seen['accuracy'].mean():.2f}%", ""]
    lines.append(f"  {title:<{width}}  top-1 %  images  most mistaken for")
    for name, accuracy, images, other in shown[["class", "accuracy", "images", "most_mistaken_for"]].to_numpy():
        lines.append(f"  {name:<{width}}  {accuracy:7.2f}  {images:6}  {other}".rstrip())
    return "\n".join([*lines, ""])
