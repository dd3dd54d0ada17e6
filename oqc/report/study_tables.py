"""A study's tables: accuracy and cost, the primary contrasts, and the analyses."""

from collections.abc import Sequence
from statistics import fmean

from oqc.records.benchmark import Benchmark
from oqc.report.formats import fixed, level, mean_and_std, per_seed, scaled, with_interval
from oqc.report.notes import gap_notes, mixed, protocol_notes
from oqc.report.paper import PaperFigure, paper
from oqc.report.rows import BySeed, Row, differences, estimate
from oqc.report.speed import Benchmarked, benchmarked, machine, run_speed
from oqc.report.stats import Estimate
from oqc.report.studies import Study
from oqc.report.table import Table


def to_baseline(study: Study, row: Row) -> Estimate | None:
    if study.baseline is None or row is study.baseline:
        return None
    return estimate(differences(row.top1, study.baseline.top1))


def paper_figure(row: Row) -> PaperFigure | None:
    same = row.is_plain() and row.split == "test" and row.identity.get("model.readout") != "last"
    return paper().figure(row.dataset, row.variant) if same else None


def study_speeds(study: Study, benchmarks: Sequence[Benchmark]) -> Benchmarked:
    return benchmarked([row for row in study.rows if row.finished], benchmarks)


def accuracy_table(study: Study, benchmarks: Sequence[Benchmark]) -> Table:
    split = study.rows[0].split
    title = f"{study.title}: {split} accuracy" + (", partial data" if study.partial else "")
    if not study.started and study.plan:
        shared = ", ".join(row.name for row in study.rows if row.runs)
        notes = [*protocol_notes(study), *[f"Another study has runs of {shared}."] * bool(shared)]
        return Table(f"{study.title}: not run", [], [], [*notes, f"To run it: {study.plan.command}"])

    bench = study_speeds(study, benchmarks)
    frozen = any(result.trainable_params < result.params for row in study.rows for result in row.results)
    header = ["Row", "Top-1 %", "n", f"Δ to {study.baseline.name} [95%]" if study.baseline else "Δ"]
    header += ["Parameters", "Trainable", "Hidden", "Multiply-adds", "Images/s", "Paper's top-1 %"]
    rows = []
    for row in study.rows:
        size = [""] * 4
        for first in row.results[:1]:
            trainable = scaled(first.trainable_params) if frozen else ""
            size = [scaled(first.params), trainable, fixed(first.hidden, 0), scaled(first.macs)]
        difference = to_baseline(study, row)
        fewer = f" (n = {len(difference.values)})" if difference and len(difference.values) < len(row.top1) else ""
        theirs = paper_figure(row)
        rows.append(
            [
                _label(row),
                mean_and_std(list(row.top1.values())),
                _count(row),
                with_interval(difference) + fewer,
                *size,
                _speed(row, bench, benchmarks),
                f"{fixed(theirs.top1)} ± {fixed(theirs.std)}" if theirs else "",
            ]
        )

    notes = list(protocol_notes(study))
    paired = " Δ is paired on common seeds." if any(to_baseline(study, row) for row in study.rows) else ""
    notes.append(f"Last epoch, mean ± sample standard deviation over n seeds.{paired}")
    notes += _speed_notes(study, bench, benchmarks)
    if any(map(paper_figure, study.rows)):
        apart = "" if study.at_paper_size else ", and are not comparable with this protocol"
        notes.append(f"The paper's figures ({paper().source}) are for a {paper().protocol}{apart}.")
    return Table(title, header, rows, [*notes, *gap_notes(study)]).without_empty_columns()


def _label(row: Row) -> str:
    flags = (["partial data"] if row.partial else []) + [f"mixed {name}" for name in mixed(row.results)]
    return f"{row.name} ({', '.join(flags)})" if flags else row.name


def _count(row: Row) -> str:
    done, wanted = len(row.top1), len({*row.planned, *row.runs})
    lost = [f"{len(seeds)} {state}" for state in ("diverged", "failed", "damaged") if (seeds := row.seeds(state))]
    return str(done) if done == wanted else ", ".join([f"{done} of {wanted}", *lost])


def _speed(row: Row, bench: Benchmarked, benchmarks: Sequence[Benchmark]) -> str:
    if row in bench.speeds:
        return fixed(bench.speeds[row].median, 0)
    speed = fixed(run_speed(row, benchmarks), 0)
    return f"({speed})" if speed and bench.speeds else speed


def _speed_notes(study: Study, bench: Benchmarked, benchmarks: Sequence[Benchmark]) -> list[str]:
    notes = [f"Images/s: training steps in oqc bench ({bench.source})."] if bench.speeds else []
    timed = [row for row in study.rows if run_speed(row, benchmarks)]
    if machines := sorted({machine(result.hardware) for row in timed for result in row.finished}):
        which = "Images/s in parentheses" if bench.speeds else "Images/s"
        notes.append(f"{which}: the runs' median in training, augmentation included ({'; '.join(machines)}).")
    return notes


def contrast_table(study: Study) -> Table | None:
    rows = []
    for a, b in study.contrasts:
        values = differences(a.top1, b.top1)
        rows.append([f"{a.name} − {b.name}", with_interval(estimate(values, study.family)), per_seed(values)])
    if not (study.started and any(row[1] for row in rows)):
        return None
    header = ["Primary contrast", f"Δ top-1 [{level(Estimate((), study.family))}]", "By seed"]
    note = "Named before the runs. The intervals hold together at 95%; all other differences are exploratory."
    return Table(f"{study.title}: primary contrasts{_caveats(study)}", header, rows, [note], text_columns=3)


def analysis_table(study: Study) -> Table | None:
    header = ["Row", "Effective rank", "Participation ratio", "Separation", "Overlap before", "Overlap after"]
    header += ["Delivered, hidden", "Delivered, output", "Gate mean", "Redundancy R²", "Δ top-1 at g = 0"]
    rows = []
    for row in study.rows:
        after = list(row.measure("overlap", "after").values())
        cells = [
            mean_and_std(list(row.measure("effective_rank").values()), 1),
            mean_and_std(list(row.measure("participation_ratio").values()), 1),
            mean_and_std(list(row.measure("separation").values()), 3),
            _mean(row.measure("overlap", "before")),
            f"{fmean(after):.1e}" if after and fmean(after) < 1e-3 else _mean(row.measure("overlap", "after")),
            _against_chance(row, "hidden"),
            _against_chance(row, "output"),
            _mean(row.measure("gate", "mean")),
            _mean(row.measure("redundancy")),
            mean_and_std(list(differences(row.measure("knockout", "all"), row.top1).values())),
        ]
        if any(cells):
            rows.append([_label(row), *cells])
    if not (study.started and rows):
        return None
    notes = ["Means over layers and seeds. Overlaps are absolute cosines, with the chance level in parentheses."]
    for row in study.rows:
        errors = (result.analyses.get("errors") for result in row.finished)
        if failed := sorted({name for found in errors if isinstance(found, dict) for name in found}):
            notes.append(f"{row.name}: not measured on every seed: {', '.join(failed)}.")
    return Table(f"{study.title}: analyses{_caveats(study)}", header, rows, notes).without_empty_columns()


def _caveats(study: Study) -> str:
    return (", holdout" if study.rows[0].split == "holdout" else "") + (", partial data" if study.partial else "")


def _mean(values: BySeed) -> str:
    return fixed(fmean(values.values()), 3) if values else ""


def _against_chance(row: Row, where: str) -> str:
    overlap = _mean(row.measure("delivered_overlap", where))
    chance = _mean(row.measure("delivered_overlap", f"{where}_chance"))
    return f"{overlap} ({chance})" if overlap and chance else overlap
