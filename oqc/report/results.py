"""`oqc.load_results`: the runs of a folder, for your own analysis."""

import logging
from pathlib import Path

import pandas as pd

from oqc.errors import OQCError, suggest
from oqc.records.metric import FIGURES
from oqc.report.collection import collect
from oqc.report.runs import INTERNAL, OUTCOMES

log = logging.getLogger(__name__)


def load_results(folder: str | Path, study: str | None = None) -> pd.DataFrame:
    """The runs at or below `folder` that count, each once. With `study`, that table's runs, named in a column `row`.

    Runs with one `hash` differ in the seed alone. docs/reports.md lists the columns.
    """
    root = Path(folder).expanduser()
    if not root.is_dir():
        raise OQCError(f"{root} is not a folder of runs. `oqc sweep demo` makes some in runs/.")
    found = collect(root)
    for problem in found.problems:
        log.warning("Left out: %s", problem)
    views = {view.key: view for view in found.views}
    if study is None:
        runs = found.runs[found.runs["state"].isin(OUTCOMES)]
    elif study in views:
        runs = pd.concat([row.ended.assign(row=row.name) for row in views[study].rows])
    else:
        raise OQCError(f"{root} has no study named {study}. {suggest(study, views)}")
    places = {key: {place for row in view.rows for place in row.ended["place"]} for key, view in views.items()}
    runs = runs.assign(studies=runs["place"].map(lambda place: tuple(key for key in views if place in places[key])))
    return (
        runs.drop(columns=list(INTERNAL)).reset_index(drop=True).infer_objects().astype(dict.fromkeys(FIGURES, float))
    )
