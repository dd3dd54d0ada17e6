"""Run a study of configs/experiment/ seed by seed, or show how far it is."""

import argparse
from dataclasses import replace
from pathlib import Path
from time import time


def add_sweep_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="see docs/configuration.md")
    parser.add_argument("--status", action="store_true", help="show what is done, running, failed and missing")
    parser.add_argument("--rows", type=lambda text: text.split(","), default=[], metavar="A,B", help="only these rows")
    parser.add_argument("--max-minutes", type=minutes, metavar="N", help="start only runs that can finish in N minutes")


def minutes(text: str) -> float:
    if not float(text) > 0:
        raise argparse.ArgumentTypeError(f"{text} is not a positive number")
    return float(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("study", help="a file's name in configs/experiment/, or several: a,b")
    add_sweep_arguments(parser)


def run(args: argparse.Namespace) -> int:
    return run_sweep([f"experiment={args.study.removeprefix('experiment=')}", *args.overrides], args, multirun=True)


def run_sweep(overrides: list[str], args: argparse.Namespace, *, multirun: bool) -> int:
    began = time()
    from oqc.sweep.jobs import read_sweep
    from oqc.sweep.status import describe

    sweep = read_sweep(overrides, multirun=multirun, rows=args.rows)
    if args.status:
        print(describe(sweep.jobs))
        return 0

    # From here on it takes torch.
    from oqc.cli import show_messages
    from oqc.sweep import run
    from oqc.training.deadline import Deadline
    from oqc.training.ranks import is_speaker

    deadline = Deadline(began + 60 * args.max_minutes) if args.max_minutes else None
    outcomes: dict[Path, str] = {}
    while new := [job for job in sweep.jobs if job.folder.path not in outcomes]:
        ended = run.run_sweep(replace(sweep, jobs=new), deadline, show_messages)
        outcomes |= {job.folder.path: outcome for job, outcome in zip(new, ended, strict=True)}
        if sweep.searching:
            sweep = read_sweep(overrides, multirun=multirun, rows=args.rows)
    if is_speaker():
        if len(sweep.jobs) > 1 or sweep.launcher:
            print(describe(sweep.jobs))
        if left := [f"  {job}" for job in sweep.jobs if outcomes[job.folder.path] == "left"]:
            print("Left for lack of time; the same command takes them up:", *left, sep="\n")
    ends = [(outcomes[job.folder.path], job.is_trial) for job in sweep.jobs]
    went_wrong = any(outcome == "failed" or (outcome == "diverged" and not is_trial) for outcome, is_trial in ends)
    # A sweep may be shared with another process on purpose. A single run that is busy did not do what was asked.
    return int(went_wrong or [*outcomes.values()] == ["running"])
