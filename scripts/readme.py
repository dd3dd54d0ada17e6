"""Fill the marked blocks of README.md from the committed records. `make report` runs it."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean

from oqc.paper.answer import answer, setup
from oqc.paper.figures import leaderboards
from oqc.paper.main_table import main_table, table_studies
from oqc.paper.published import dataset_name
from oqc.records.leaderboard import STUDIES
from oqc.report.collection import collect
from oqc.report.formats import counted, fixed, mean_and_std
from oqc.report.groups import in_groups
from oqc.report.views import StudyView

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"(<!-- (\w+) -->\n).*?(<!-- end of \2 -->)", re.DOTALL)


def table(views: Sequence[StudyView]) -> Iterator[str]:
    if found := main_table(views):
        yield found.markdown()
    if not any(view.at_paper_size for view in table_studies(views)):
        yield "Nothing has been run at the paper's size. With a GPU, `make paper` trains these five rows there.\n"


def boards(views: Sequence[StudyView]) -> Iterator[str]:
    shown = {view.key: view for view in leaderboards(views)}
    for task, study in STUDIES.items():
        if not (view := shown.get(study)):
            yield f"- The leaderboard on {task} has no results yet."
            continue
        rows = [row for row in view.rows if row.by_seed]
        groups = in_groups(rows).items()  # a leaderboard's rows come best first
        leaders = ", and ".join(f"{group[0].label} leads{f' the {name}' * bool(name)}" for name, group in groups)
        planned = {row.trial_of or row.name for row in view.study.rows}
        gap = f" Only {len(rows)} of its {len(planned)} layers have results so far." * (len(rows) < len(planned))
        yield f"- On {dataset_name(rows[0])}, {leaders}. That is with {setup(rows[0])}.{gap}"
    yield ""


def recipe(views: Sequence[StudyView]) -> Iterator[str]:
    rows = [row for view in views if view.study.name == "cifar100_fast" for row in view.rows if row.by_seed]
    row = min(rows, key=lambda row: row.has_old_order)
    minutes = fixed(fmean(row.measure("wall_seconds").values()) / 60, 0)
    caveats = counted(len(row.by_seed), "seed") + ", with [the old GCCM order](docs/method.md#afbo)" * row.has_old_order
    yield (
        f"Our best recipe for two cores, [`cifar100_fast`](configs/experiment/cifar100_fast.yaml), reaches "
        f"{mean_and_std(row.by_seed)}% on CIFAR-100 in {minutes} minutes ({caveats}).\n"
    )


def filled(readme: str, views: Sequence[StudyView]) -> str:
    blocks = {"answer": answer(views)} | {part.__name__: "\n".join(part(views)) for part in (table, boards, recipe)}
    return BLOCK.sub(lambda block: block[1] + blocks[block[2]] + block[3], readme)


if __name__ == "__main__":
    path = ROOT / "README.md"
    path.write_text(filled(path.read_text(encoding="utf-8"), collect(ROOT / "results/runs").views), encoding="utf-8")
