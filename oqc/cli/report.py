"""Write one page with a verdict on each of the paper's claims, and all tables and figures."""

import argparse

from oqc.cli import tables


def add_arguments(parser: argparse.ArgumentParser) -> None:
    tables.add_arguments(parser, folder="report")


def run(args: argparse.Namespace) -> int:
    from oqc.report.output import Output
    from oqc.report.page import report_files

    files = report_files(tables.read(args), args.out)
    code = tables.deliver(Output(files, ["tables/*", "figures/*"]), args)
    if not args.check:
        print(tables.out_dir(args) / "README.md")
    return code
