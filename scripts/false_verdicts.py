"""How often does a comparison call a layer better or worse than itself?

Each try tunes and trains the MLP twice, under two names and with no seed in common, and judges the two as
`oqc compare` does. Overrides change the protocol: python scripts/false_verdicts.py --tries 20 epochs=30
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from oqc.records.leaderboard import STUDIES, Entry
from oqc.report.collection import collect
from oqc.report.formats import with_interval
from oqc.report.leaderboard import entries
from oqc.report.stats import contrast
from oqc.sweep.jobs import Sweep
from oqc.sweep.run import run_sweep
from oqc.sweep.studies import compose_study, read_study
from oqc.sweep.survey import Survey

STUDY = STUDIES["images"]
PROTOCOL = ["dataset=digits", "augment=none", "model.depth=2"]


def tune_and_train(number: int, overrides: list[str]) -> Entry:
    seeds = [3 * number + offset for offset in range(3)]
    own = [f"tag=twin{number}", f"study.seeds={seeds}", f"+study.search.seeds={seeds[:1]}"]
    with TemporaryDirectory() as folder:
        words = [*PROTOCOL, *overrides, *own, f"output_dir='{folder}'"]
        study = read_study(STUDY, words)
        study = study.model_copy(update={"rows": [row for row in study.rows if row.name == "mlp"]})
        run_sweep(Survey(Sweep([], (), studies=[compose_study(study, STUDY, words)])))
        (entry,) = entries(collect(Path(folder)).views[0])
    return entry


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--tries", type=int, default=20)
    args = parser.parse_args()
    verdicts = 0
    for number in range(args.tries):
        first, second = (tune_and_train(2 * number + twin, args.overrides) for twin in range(2))
        found = contrast(first.finished.values(), second.finished.values())
        verdicts += found.verdict() != "inconclusive"
        print(first.setting, second.setting, with_interval(found), found.verdict(), sep="  ", flush=True)
    print(f"{verdicts} of {args.tries} tries gave a verdict.")


if __name__ == "__main__":
    main()
