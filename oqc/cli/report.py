"""Write one page with a verdict on each of the paper's claims, and all tables and figures."""

import argparse

from oqc.cli import tables


def add_arguments(parser: argparse.ArgumentParser) -> None:
    tables.add_shared_arguments(parser, "report")


def run(args: argparse.Namespace) -> int:
    from oqc.paper.page import report_files
    from oqc.report.output import Output

    files, out = report_files(tables.read(args).portable(), args.out, args.baseline, args.study), tables.out_dir(args)
    tables.deliver(Output(files, ["tables/*", "figures/*"]), out, args)
    if not args.check:
        print(out / "README.md")
    return 0
