"""Write the pages of a folder of runs, with all its tables and figures."""

import argparse

from oqc.cli import tables


def add_arguments(parser: argparse.ArgumentParser) -> None:
    tables.add_shared_arguments(parser, "report")
    tables.add_columns_argument(parser)


def run(args: argparse.Namespace) -> int:
    from oqc.paper.page import report_files
    from oqc.report.output import Output

    files = report_files(tables.read(args).portable(), args.out, args.baseline, args.study, args.columns)
    out = tables.out_dir(args)
    tables.deliver(Output(files, ["tables/*.md", "tables/*.tex", "figures/*", "studies/*"]), out, args)
    if not args.check:
        print(out / "README.md")
    return 0
