"""Train one run, a grid of runs (-m), or a study (experiment=NAME)."""

import argparse

from oqc.cli.sweep import add_sweep_arguments, run_sweep


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-m", "--multirun", action="store_true", help="run every combination: ffn=afbo,oqc_lr seed=0,1")
    parser.add_argument("-c", "--cfg", nargs="?", const="job", choices=["job"], help="print the resolved config")
    add_sweep_arguments(parser)


def run(args: argparse.Namespace) -> int:
    if args.cfg:
        import yaml

        from oqc.sweep.jobs import read_sweep

        jobs = read_sweep(args.overrides, multirun=args.multirun, rows=args.rows).jobs()
        print(
            yaml.safe_dump_all([job.settings.model_dump(mode="json") for job in jobs], sort_keys=False),
            end="",
        )
        return 0
    return run_sweep(args.overrides, args, multirun=args.multirun)
