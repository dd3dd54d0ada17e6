"""Run a study of configs/experiment/ seed by seed, or show how far it is."""

import argparse
import math
from time import time
from typing import TYPE_CHECKING

from oqc.errors import OQCError

if TYPE_CHECKING:
    from oqc.sweep.survey import Survey


def add_sweep_arguments(parser: argparse.ArgumentParser, *, with_rows: bool = True) -> None:
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="see docs/configuration.md")
    parser.add_argument("--status", action="store_true", help="show what is done, running, failed and missing")
    if with_rows:
        parser.add_argument(
            "--rows", type=lambda text: text.split(","), default=[], metavar="A,B", help="only these rows"
        )
    parser.add_argument(
        "--max-minutes", type=minutes, default=math.inf, metavar="N", help="save and stop after N minutes"
    )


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
    deadline = time() + 60 * args.max_minutes
    from oqc.sweep.jobs import read_sweep
    from oqc.sweep.survey import Survey

    survey = Survey(sweep := read_sweep(overrides, multirun=multirun, rows=args.rows))
    if args.status:
        print(survey.describe(sweep.jobs(survey.studies())))
        if untuned := survey.untuned():
            print(f"The final runs of {', '.join(untuned)} are not listed, because their settings are not chosen yet.")
        return 0
    return train_and_report(survey, deadline)[1]


def train_and_report(survey: "Survey", deadline: float, *, list_runs: bool = True) -> tuple[set[str], int]:
    """The outcomes that occurred, and the exit code. Without `list_runs`, only an unfinished sweep is listed."""
    from oqc.sweep import run

    sweep, ended = survey.sweep, run.run_sweep(survey, deadline)
    outcomes: set[str] = {outcome for _, outcome in ended}
    if (len(ended) > 1 or (ended and sweep.launcher)) and (list_runs or outcomes - {"done", "diverged"}):
        print(survey.describe(sweep.jobs(survey.studies())))
    if left := [f"  {job}" for job, outcome in ended if outcome == "left"]:
        print("The time ran out before these runs ended. The same command resumes them:", *left, sep="\n")
    if outcomes <= {"done", "diverged"} and "diverged" in outcomes and (untuned := survey.untuned()):
        raise OQCError(f"Every trial for {', '.join(untuned)} diverged, so there is no setting to train it with.")
    went_wrong = any(outcome == "failed" or (outcome == "diverged" and not job.is_trial) for job, outcome in ended)
    # A sweep may be shared with another process on purpose. A single run that is busy did not do what was asked.
    return outcomes, int(went_wrong or [outcome for _, outcome in ended] == ["running"])
