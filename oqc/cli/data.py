"""Find or download a dataset, decode it ahead of training, and show what it holds."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", metavar="DATASET", help="cifar100, tinyimagenet, digits, folder, wikitext2 or text")
    parser.add_argument(
        "overrides", nargs="*", default=[], metavar="KEY=VALUE", help="such as dataset.allow_partial=true"
    )
    parser.add_argument(
        "--data-dir", type=Path, metavar="DIR", help="default: $OQC_DATA_DIR, else the user's cache folder"
    )


def run(args: argparse.Namespace) -> int:
    from oqc.config.compose import compose_for_data
    from oqc.config.settings import ImageSettings
    from oqc.tasks import task_for
    from oqc.tasks.images.data.prepare import prepare
    from oqc.tasks.images.data.summary import describe, warn

    composed = compose_for_data(args.dataset.removeprefix("dataset="), args.overrides)
    data_dir = args.data_dir or composed.data_dir
    if not isinstance(composed, ImageSettings):
        task_for(composed.model_copy(update={"data_dir": data_dir})).announce()
        return 0
    settings = composed.dataset
    decoded = prepare(settings, data_dir)
    contents = decoded.contents

    facts = {
        "dataset": settings.name + (" (partial)" if contents.differences else ""),
        "source": f"{data_dir / contents.source} ({contents.layout})" if contents.source else contents.layout,
        **describe(contents, settings.kind),
        "size": f"{contents.image_size} px",
        "mean": ", ".join(f"{value:.4f}" for value in contents.mean),
        "std": ", ".join(f"{value:.4f}" for value in contents.std),
        "fingerprint": contents.fingerprint,
    }
    if decoded.path:
        facts["cache"] = f"{decoded.path} ({decoded.pixels.nbytes / 1e6:,.0f} MB)"
    for key, value in facts.items():
        print(f"{key:<12} {value}")
    warn(contents, shown=None)
    return 0
