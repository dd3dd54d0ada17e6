"""Draw the figures of a folder of runs, as PDF and PNG."""

import argparse

from oqc.cli import tables
from oqc.errors import OQCError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    tables.add_shared_arguments(parser, "figures")


def run(args: argparse.Namespace) -> int:
    from oqc.paper.figures import figure_files
    from oqc.report.output import Output

    files = figure_files(tables.read(args))
    if not files:
        raise OQCError(f"Nothing to draw in {args.runs_dir} yet. `oqc tables` names the runs that are missing.")
    tables.deliver(Output(files, ["*.pdf", "*.png"]), tables.out_dir(args), args)
    return 0
