"""A tuned study's records as the entries of a leaderboard."""

from collections.abc import Iterator, Sequence

from oqc.records.leaderboard import STUDIES, Entry, Leaderboard
from oqc.report.output import signature
from oqc.report.runs import OUTCOMES
from oqc.report.tuning import tunings
from oqc.report.views import StudyView


def entries(view: StudyView) -> Iterator[Entry]:
    """Yield an entry for each tuned row whose planned seeds have all ended. Other seeds are left out."""
    searches = {each.name: each for each in tunings(view)}
    for row in view.rows:
        if row.setting and not row.trial_of and set(row.planned) <= set(row.seeds(*OUTCOMES)):
            search = searches[row.tuned_as or row.name]
            yield Entry(
                name=row.name,
                label=row.label,
                mixes_tokens=row.mixes_tokens,
                init=row.init,
                trials=len(search.scores),
                picked_by=row.picked_by,
                old_order=row.has_old_order,
                variant=row.variant,
                setting=row.setting,
                at_edge=bool(search.edge),
                by_seed={seed: row.by_seed.get(seed) for seed in sorted(row.planned)},
                leaked=row.leaked,
                setups=sorted({f"{row.column('hardware.name')[s]}, {row.column('precision')[s]}" for s in row.planned}),
                hash=row.hash,
                data=row.first("data.fingerprint"),
                **{name: row.first(name) for name in ("params", "hidden", "macs", "probes")},
            )


def leaderboard_files(views: Sequence[StudyView]) -> dict[str, str]:
    """A file for each study that came from a leaderboard's experiment file, also before its first run."""
    files: dict[str, str] = {}
    for view in views:
        if view.study.name in STUDIES.values() and view.key == view.study.key:  # its trials have another key
            name = f"{view.key}.json"
            board = Leaderboard(note=signature(name), search=view.study.search, entries=list(entries(view)))
            files[name] = board.model_dump_json(indent=1) + "\n"
    return files
