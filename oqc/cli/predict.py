"""Use a finished run: classify images, with class names and probabilities, or continue a text."""

import argparse
import logging
import re
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from oqc.errors import OQCError, first_few

if TYPE_CHECKING:
    from numpy import ndarray

log = logging.getLogger(__name__)

_BATCH_SIZE = 32


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="RUN", help="a finished run's folder")
    parser.add_argument("images", type=Path, nargs="*", metavar="IMAGE", help="image files, or folders of them")
    parser.add_argument("--prompt", metavar="TEXT", help="the text that a language model continues")
    parser.add_argument("--bytes", type=int, default=300, metavar="N", help="how much it writes (default: 300)")
    parser.add_argument("--temperature", type=float, default=0.8, metavar="T", help="0 is greedy (default: 0.8)")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="another gives another text (default: 0)")
    parser.add_argument("--top", type=int, default=5, metavar="K", help="classes to show (default: 5)")
    parser.add_argument("--white-level", type=int, metavar="N", help="the 16-bit value of white (default: the run's)")
    parser.add_argument("--backbone", metavar="DIR", help="where an adapter run's backbone is now")
    parser.add_argument("--allow-changed-code", action="store_true", help="load a run whose code has changed since")
    parser.add_argument("--device", default="cpu", help="cpu (the default), auto, cuda, cuda:N or mps")


def run(args: argparse.Namespace) -> int:
    from oqc.records.folder import RunFolder

    if RunFolder(args.folder.expanduser()).read_result().task == "text":
        if args.images or not args.prompt:
            raise OQCError(f'{args.folder} was trained on a text. Give it one to continue, as in --prompt "The".')
        return _continue_text(args)
    if args.prompt is not None or not args.images:
        raise OQCError(f"{args.folder} was trained on images. Name some image files, or a folder of them.")
    return _classify(args)


def _continue_text(args: argparse.Namespace) -> int:
    if not (args.bytes >= 0 and args.temperature >= 0 and 0 <= args.seed < 2**64):
        raise OQCError("--bytes, --temperature and --seed must be 0 or more, and the seed must fit 64 bits.")

    from oqc.api import load_model
    from oqc.tasks.text.trained import continuation
    from oqc.training.runtime import choose_device

    model = load_model(args.folder, args.backbone, allow_changed_code=args.allow_changed_code)
    prompt = args.prompt.encode(errors="surrogateescape")
    drawn = continuation(model.to(choose_device(args.device)), prompt, args.temperature, args.seed)
    text = (prompt + bytes(islice(drawn, args.bytes))).decode(errors="replace").replace("\r\n", "\n")
    print(re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", text))  # a terminal would obey control characters
    return 0


def _classify(args: argparse.Namespace) -> int:
    if args.top < 1:
        raise OQCError(f"--top must be 1 or more, not {args.top}.")
    if args.white_level is not None and args.white_level < 1:
        raise OQCError(f"--white-level must be 1 or more, not {args.white_level}.")

    import torch

    from oqc.analysis.observe import evaluating
    from oqc.api import load_model
    from oqc.records.folder import RunFolder
    from oqc.tasks.images.weights import image_settings
    from oqc.training.runtime import choose_device

    files = [file for path in args.images for file in _image_files(path)]
    device = choose_device(args.device)
    model = load_model(args.folder, args.backbone, allow_changed_code=args.allow_changed_code).to(device)
    dataset = image_settings(RunFolder(args.folder.expanduser())).dataset
    # Use the dataset's size even if the backbone takes more pixels, because the adapter was trained that way.
    size, given_white = dataset.image_size, args.white_level or dataset.white_level

    shown = 0
    for start in range(0, len(files), _BATCH_SIZE):
        readable, pixels = [], []
        for file in files[start : start + _BATCH_SIZE]:
            try:
                pixels.append(torch.from_numpy(_pixels(file, size, given_white, model.white_level)))
                readable.append(file)
            except OSError as error:
                log.error("Cannot read %s: %s.", file, error.strerror)
            except OQCError as error:
                log.error("%s", error)
        if not readable:
            continue
        with evaluating(model):
            best = model(torch.stack(pixels).to(device)).softmax(-1).topk(min(args.top, len(model.classes)))
        for file, probabilities, labels in zip(readable, best.values.tolist(), best.indices.tolist(), strict=True):
            guesses = (f"{model.classes[label]}\t{p:.4f}" for label, p in zip(labels, probabilities, strict=True))
            print(file, *guesses, sep="\t")
        shown += len(readable)
    return int(shown < len(files))


def _pixels(file: Path, size: int, given_white: int | None, trained_white: int | None) -> "ndarray":
    from oqc.tasks.images.data.depth import FULL_RANGE, choose_white
    from oqc.tasks.images.data.images import decode_image

    white = given_white or trained_white or FULL_RANGE
    pixels, traits = decode_image(file.read_bytes(), size, str(file), white)
    if given_white or not (levels := traits.levels) or not levels.peak:
        return pixels
    scale, remedy = f"this run's scale of 0 to {white}", "Say which value is white with --white-level."
    if not trained_white and choose_white({str(file): levels}) != white:
        raise OQCError(f"{file} has values up to {levels.peak}, and this run has seen no 16-bit images. {remedy}")
    if levels.bulk > white:
        raise OQCError(f"{file} has values up to {levels.peak}, which do not fit {scale}. {remedy}")
    if levels.is_dark(white):
        log.warning("%s is nearly black on %s.", file, scale)
    return pixels


def _image_files(path: Path) -> list[Path]:
    from oqc.tasks.files.trees import folder_tree
    from oqc.tasks.images.data.images import SUFFIXES

    if not path.is_dir():
        return [path]
    names = folder_tree(path).names
    files = sorted(path / name for name in names if name.lower().endswith(SUFFIXES))
    if not files:
        raise OQCError(f"{path} holds no images. An image file ends in {', '.join(SUFFIXES)}.")
    if others := [name for name in names if not name.lower().endswith(SUFFIXES)]:
        log.info("Skipping the files in %s that are not images: %s", path, first_few(others))
    return files
