"""Check a feed-forward layer, tune and train it, and place it among its baselines."""

import argparse
import logging
import math
from pathlib import Path
from time import time

from oqc.cli import check
from oqc.cli.sweep import add_sweep_arguments, train_and_report
from oqc.cli.tables import add_columns_argument
from oqc.errors import OQCError
from oqc.records.metric import METRICS

log = logging.getLogger(__name__)

_BASELINES = "mlp,swiglu,convglu,afbo"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sweep_arguments(parser, with_rows=False)
    parser.add_argument(
        "--against",
        default=_BASELINES,
        metavar="A,B",
        help=f"the baselines; each is trained unless its results ship with oqc (default: {_BASELINES})",
    )
    parser.add_argument("--no-check", action="store_true", help="go on although `oqc check` would object")
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: compare/ in output_dir")
    metrics = (metric.name for metric in METRICS.values())
    add_columns_argument(parser, (*metrics, "n", "delta", "verdict", "tuned", "params", "hidden", "macs"))


def run(args: argparse.Namespace) -> int:
    deadline = time() + 60 * args.max_minutes
    from oqc.compare.duration import expected_seconds
    from oqc.compare.plan import plan
    from oqc.report.formats import counted
    from oqc.report.output import Output
    from oqc.sweep.history import output_dir_of
    from oqc.sweep.survey import Survey
    from oqc.training.ranks import is_leader

    planned = plan(args.overrides, [name.strip() for name in args.against.split(",") if name.strip()])
    survey, (study,) = Survey(sweep := planned.sweep), sweep.studies
    jobs = sweep.jobs(survey.studies())
    if any(survey.need(job).action != "skip" for job in jobs):
        if not (args.no_check or args.status):
            _check(list(planned.overrides))
        minutes, layers = math.ceil(expected_seconds(survey) / 60), ", ".join(tuner.name for tuner in study.tuners)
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
        comparison, out = planned.comparison(), (args.out or output_dir_of(study) / "compare").expanduser()
        print(f"\n{comparison.table(args.columns).text()}\n{comparison.summary}")
        Output(comparison.files(args.columns)).write(out)
        log.info("The table and the figure: %s.md, .tex, .pdf and .png", out / comparison.key)
    return code


def _check(overrides: list[str]) -> None:
    check.add_arguments(parser := argparse.ArgumentParser())
    if check.run(parser.parse_args(overrides)):
        raise OQCError("The layer fails the check above. Fix it, or go on with --no-check.")
