"""Print the tables of a folder of runs, and write them as Markdown, LaTeX and CSV."""

import argparse
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from oqc.errors import OQCError
from oqc.records.metric import FIGURES

if TYPE_CHECKING:
    from oqc.records.study import Study
    from oqc.report.collection import Collection
    from oqc.report.output import Output

log = logging.getLogger(__name__)

COSTS = ("speed", "memory")  # these columns are measured when they are asked for
_COLUMNS = (*FIGURES, "loss", "n", "delta", "tuned", "trials", "params", "trainable", "hidden", "macs", *COSTS, "paper")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_shared_arguments(parser, "tables")
    add_columns_argument(parser)
    parser.add_argument(
        "--yours",
        type=Path,
        metavar="DIR",
        help="print an overview: the paper's tables, those of your runs in DIR (also written to DIR/tables), "
        "and a line for each study of RUNS_DIR",
    )


def add_shared_arguments(parser: argparse.ArgumentParser, folder: str) -> None:
    """`oqc figures` and `oqc report` take the same, with their own default `folder`."""
    parser.add_argument(
        "runs_dir", nargs="?", type=Path, default=Path("runs"), metavar="RUNS_DIR", help="default: runs"
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help=f"default: RUNS_DIR/{folder}")
    parser.add_argument("--baseline", metavar="ROW_OR_VARIANT", help="what the differences are taken to")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument(
        "--study", nargs="+", action="extend", default=[], metavar="NAME", help="only these, run or not"
    )
    choice.add_argument(
        "--brief", action="store_true", help="write only the studies and the main figures that results/ keeps"
    )
    parser.add_argument("--check", action="store_true", help="write nothing; fail if DIR is not what the records give")
    parser.set_defaults(default_folder=folder, columns=[])


def add_columns_argument(parser: argparse.ArgumentParser, known: Sequence[str] = _COLUMNS) -> None:
    def columns(text: str) -> list[str]:
        names = [name.strip() for name in text.split(",")]
        for name in set(names) - set(known):
            raise argparse.ArgumentTypeError(f"There is no column {name!r}. Choose from: {', '.join(known)}.")
        return names

    parser.add_argument("--columns", type=columns, default=[], metavar="A,B", help=f"of {', '.join(known)}")


def run(args: argparse.Namespace) -> int:
    from oqc.paper.tables import overview_text, table_files, tables_text
    from oqc.report.output import Output

    collection = read(args)
    folders = {out_dir(args): collection}
    if args.yours:
        yours = _with_columns(_collect(args.yours), args.columns)
        _warn(yours)
        text = overview_text(collection, yours, _collect(args.runs_dir, args.yours), out_dir(args))
        if yours.views or yours.benchmarks:
            folders.setdefault(yours.root / "tables", yours)
    else:
        text = tables_text(collection)
    if not args.check:
        print(text, flush=True)
    for out, found in folders.items():
        deliver(Output(table_files(found.portable()), ["*.md", "*.tex"]), out, args)
    return 0


def read(args: argparse.Namespace) -> "Collection":
    collection = _collect(args.runs_dir)
    if unknown := [name for name in dict.fromkeys(args.study) if not collection.named(name)]:
        from oqc.report.protocol import output_override
        from oqc.sweep.studies import load_study  # loads Hydra

        studies = [load_study(name, [output_override(collection.root)]) for name in unknown]
        collection = _collect(args.runs_dir, studies=studies)
    if args.study:
        collection = collection.only(args.study)
    if args.baseline is not None:
        collection = collection.with_baseline(args.baseline)
    if args.brief:
        from oqc.paper.published import paper

        collection = replace(collection, brief=paper().pages)
    collection = _with_columns(collection, args.columns)
    _warn(collection)
    if not collection.views and not collection.benchmarks:
        raise OQCError(
            f"No finished runs in {args.runs_dir}. Make some with `oqc sweep demo` or `oqc train`, "
            "or name the folder that holds yours."
        )
    return collection


def _collect(*roots: Path, studies: Sequence["Study"] = ()) -> "Collection":
    from oqc.paper.published import departures, is_of_paper
    from oqc.report.collection import collect

    folders = (root.expanduser() for root in roots)
    return collect(*folders, studies=studies, departures=departures, of_paper=is_of_paper)


def _with_columns(collection: "Collection", columns: Sequence[str]) -> "Collection":
    if set(columns) & set(COSTS):
        from oqc.bench.cost import with_costs  # loads torch

        collection = replace(collection, views=list(map(with_costs, collection.views)))
    return collection.with_columns(columns)


def _warn(collection: "Collection") -> None:
    for problem in collection.problems:
        log.warning("Left out: %s", problem)


def out_dir(args: argparse.Namespace) -> Path:
    return Path(args.out or args.runs_dir / args.default_folder).expanduser()


def deliver(output: "Output", out: Path, args: argparse.Namespace) -> None:
    if args.study:  # the files of the other studies are not out of date
        output = replace(output, patterns=())
    if not args.check:
        output.write(out)
        log.info("Wrote %d files to %s", len(output.files), out)
    elif differences := list(output.differences(out)):
        raise OQCError(f"{'; '.join(differences)}. Run the command without --check to bring {out} up to date.")
    else:
        log.info("%s is what the records give.", out)
