"""Print the tables of a folder of runs, and write them as Markdown, LaTeX and CSV."""

import argparse
import logging
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from oqc.errors import OQCError

if TYPE_CHECKING:
    from oqc.report.collection import Collection
    from oqc.report.output import Output

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser, folder: str = "tables") -> None:
    """`oqc figures` and `oqc report` take the same, with their own default `folder`."""
    parser.add_argument(
        "runs_dir", nargs="?", type=Path, default=Path("runs"), metavar="RUNS_DIR", help="default: runs"
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help=f"default: RUNS_DIR/{folder}")
    parser.add_argument("--baseline", metavar="ROW_OR_VARIANT", help="what the differences are taken to")
    parser.add_argument(
        "--study", nargs="+", action="extend", default=[], metavar="NAME", help="only these, run or not"
    )
    parser.add_argument("--check", action="store_true", help="write nothing; fail if DIR is not what the records give")
    parser.set_defaults(default_folder=folder)


def run(args: argparse.Namespace) -> int:
    from oqc.report.output import Output
    from oqc.report.tables import table_files, tables_text

    collection = read(args)
    if not args.check:
        print(tables_text(collection), flush=True)
    return deliver(Output(table_files(collection), ["*.md", "*.tex"]), args)


def read(args: argparse.Namespace) -> "Collection":
    from oqc.report.collection import collect

    collection = collect(args.runs_dir.expanduser(), args.baseline, args.study)
    for problem in collection.problems:
        log.warning("Left out: %s", problem)
    if not collection.studies and not collection.benchmarks:
        raise OQCError(
            f"No finished runs in {args.runs_dir}. Make some with `oqc sweep demo` or `oqc train`, "
            "or name the folder that holds yours."
        )
    return collection


def out_dir(args: argparse.Namespace) -> Path:
    return Path(args.out or args.runs_dir / args.default_folder).expanduser()


def deliver(output: "Output", args: argparse.Namespace) -> int:
    out = out_dir(args)
    if args.study:  # the files of the other studies are not out of date
        output = replace(output, patterns=())
    if not args.check:
        output.write(out)
        log.info("Wrote %d files to %s", len(output.files), out)
    elif differences := list(output.differences(out)):
        raise OQCError(f"{'; '.join(differences)}. Run the command without --check to bring {out} up to date.")
    else:
        log.info("%s is what the records give.", out)
    return 0
