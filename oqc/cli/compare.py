"""Check a feed-forward layer, tune and train it, and place it among its baselines."""

import argparse
import logging
import math
from dataclasses import replace
from pathlib import Path
from time import time

from oqc.cli import check
from oqc.cli.sweep import add_sweep_arguments, train_and_report
from oqc.cli.tables import COSTS, add_columns_argument
from oqc.errors import OQCError
from oqc.records.metric import METRICS

log = logging.getLogger(__name__)

_BASELINES = "mlp,swiglu,convglu,afbo"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sweep_arguments(parser, with_rows=False)
    parser.add_argument(
        "--against",
        action="append",
        metavar="A,B",
        help="the baselines, each perhaps with overrides, as in 'mlp,oqc_lr ffn.rank=8'; one is trained unless its "
        f"results ship with oqc (default: {_BASELINES})",
    )
    parser.add_argument(
        "--tune", action="append", default=[], metavar="KEY=A,B", help="search this key too, for your layer alone"
    )
    parser.add_argument(
        "--no-check", action="store_true", help="go on although the layer does not fit a batch, or has unused weights"
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: compare/ in output_dir")
    parser.add_argument("--name", help="what the files are called (default: compare-LAYER)")
    metrics = (metric.name for metric in METRICS.values())
    add_columns_argument(
        parser, (*metrics, "n", "delta", "verdict", "tuned", "trials", "params", "hidden", "macs", *COSTS)
    )


def run(args: argparse.Namespace) -> int:
    deadline = time() + 60 * args.max_minutes
    from oqc.compare.duration import expected_seconds
    from oqc.compare.plan import plan
    from oqc.compare.request import read_request
    from oqc.compare.results import read_exhibit
    from oqc.report.formats import counted, file_name
    from oqc.report.output import Output
    from oqc.sweep.history import output_dir_of
    from oqc.sweep.survey import Survey
    from oqc.training.ranks import is_leader

    if args.name is not None and (not args.name or file_name(args.name) != args.name):
        raise OQCError(f"--name {args.name!r} would not work in LaTeX. Use letters, digits, - and _.")
    planned = plan(read_request(args.overrides, args.against or [_BASELINES], args.tune))
    survey = Survey(sweep := planned.sweep)
    jobs = sweep.jobs(survey.studies())
    if any(survey.need(job).action != "skip" for job in jobs):
        for name, overrides in [] if args.no_check or args.status else planned.own_layers.items():
            log.info("Checking %s.", name)
            _check(overrides)
        minutes = math.ceil(expected_seconds(survey) / 60)
        layers = ", ".join(dict.fromkeys(tuner.name for study in sweep.studies for tuner in study.tuners))
        log.info(
            "Tuning and training %s: expect about %s on this machine. It takes less if runs go side by side, "
            "and more if a search goes beyond its grid.",
            layers,
            counted(minutes, "minute"),
        )
    if args.status:
        print(survey.describe(jobs))
        return 0

    outcomes, code = train_and_report(survey, deadline, list_runs=False)
    if is_leader() and outcomes <= {"done", "diverged"}:
        exhibit = read_exhibit(planned, with_costs=bool(set(args.columns) & set(COSTS)))
        exhibit = replace(exhibit, key=args.name or exhibit.key)
        print(f"\n{exhibit.table(args.columns).text()}\n{exhibit.summary}")
        out = (args.out or output_dir_of(sweep.studies[0]) / "compare").expanduser()
        Output(files := exhibit.files(args.columns)).write(out)
        log.info("Wrote to %s: %s", out, ", ".join(files))
    return code


def _check(overrides: list[str]) -> None:
    check.add_arguments(parser := argparse.ArgumentParser())
    if check.run(parser.parse_args(overrides)):
        raise OQCError("The layer fails the check above. Fix it, or go on with --no-check.")
