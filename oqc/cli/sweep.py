"""Run a study of configs/experiment/ seed by seed, or show how far it is."""

import argparse


def add_sweep_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="see docs/configuration.md")
    parser.add_argument("--status", action="store_true", help="show what is done, running, failed and missing")
    parser.add_argument("--rows", type=lambda text: text.split(","), default=[], metavar="A,B", help="only these rows")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("study", help="a file's name in configs/experiment/, or several: a,b")
    add_sweep_arguments(parser)


def run(args: argparse.Namespace) -> int:
    return run_sweep([f"experiment={args.study.removeprefix('experiment=')}", *args.overrides], args, multirun=True)


def run_sweep(overrides: list[str], args: argparse.Namespace, *, multirun: bool) -> int:
    from oqc.sweep.execute import run_in_turn
    from oqc.sweep.jobs import read_sweep
    from oqc.sweep.status import describe

    sweep = read_sweep(overrides, multirun=multirun, rows=args.rows)
    if args.status:
        print(describe(sweep.jobs))
        return 0
    for plan, output_dir in sweep.plans:
        plan.write(output_dir)
    outcomes = run_in_turn(sweep.jobs)
    if len(sweep.jobs) > 1:
        print(describe(sweep.jobs))
    return int(bool({"failed", "diverged"} & set(outcomes)))
