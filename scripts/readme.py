"""Fill the marked blocks of README.md from the committed records. `make report` runs it."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean

from oqc.paper.answer import answer, setup
from oqc.paper.figures import leaderboards
from oqc.paper.main_table import main_table, table_studies
from oqc.paper.published import DATASETS, dataset_name
from oqc.records.leaderboard import STUDIES
from oqc.report.collection import collect
from oqc.report.formats import counted, fixed, mean_and_std
from oqc.report.views import StudyView

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"(<!-- (\w+) -->\n).*?(<!-- end of \2 -->)", re.DOTALL)


def table(views: Sequence[StudyView]) -> Iterator[str]:
    if found := main_table(views):
        yield found.markdown()
    started = {view.rows[0].dataset for view in table_studies(views) if view.at_paper_size}
    if lacking := [name for dataset, name in DATASETS.items() if dataset not in started]:
        yield f"We have no result at the paper's size on {' or '.join(lacking)}. With a GPU, `make paper` trains it.\n"


def boards(views: Sequence[StudyView]) -> Iterator[str]:
    shown = {view.key: view for view in leaderboards(views)}
    for task, study in STUDIES.items():
        if not (view := shown.get(study)):
            yield f"- The leaderboard on {task} has no results yet."
            continue
        rows, planned = [row for row in view.rows if len(row.ended)], {r.trial_of or r.name for r in view.study.rows}
        gap = f" Only {len(rows)} of its {len(planned)} layers have results so far." * (len(rows) < len(planned))
        yield f"- On {dataset_name(rows[0])} we use {setup(rows[0])}.{gap}"
    yield ""


def recipe(views: Sequence[StudyView]) -> Iterator[str]:
    text = "Our best recipe for two cores is [`cifar100_fast`](configs/experiment/cifar100_fast.yaml)."
    whole = (
        v for v in views if v.study.name == "cifar100_fast" and set(v.study.overrides) <= {"ffn.gccm_order=by_chunk"}
    )
    rows = [row for view in whole for row in view.rows if row.by_seed]
    if row := min(rows, key=lambda row: row.has_old_order, default=None):
        minutes = fixed(fmean(row.measure("wall_seconds").values()) / 60, 0)
        seeds = (
            counted(len(row.by_seed), "seed")
            + ", before [a correction to AFBO](docs/method.md#afbo)" * row.has_old_order
        )
        text += f" It reached {mean_and_std(row.by_seed)}% on CIFAR-100 in {minutes} minutes ({seeds})."
    yield f"{text}\n"


def filled(readme: str, views: Sequence[StudyView]) -> str:
    blocks = {"answer": answer(views)} | {part.__name__: "\n".join(part(views)) for part in (table, boards, recipe)}
    return BLOCK.sub(lambda block: block[1] + blocks[block[2]] + block[3], readme)


if __name__ == "__main__":
    path = ROOT / "README.md"
    path.write_text(filled(path.read_text(encoding="utf-8"), collect(ROOT / "results/runs").views), encoding="utf-8")
