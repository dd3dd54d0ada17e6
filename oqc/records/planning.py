"""From a study to its stored plan."""

import hashlib
from collections.abc import Sequence

from oqc.config.overrides import key_of
from oqc.config.study import Row, Study, load_study
from oqc.records.identity import config_hash, identity, is_hashed
from oqc.records.plan import Plan, PlannedRow


def plan_of(study: Study) -> Plan:
    changes = [override for override in study.overrides if is_hashed(key_of(override))]
    rows = [
        PlannedRow(
            name=row.name,
            variant=row.settings.variant,
            dataset=row.settings.dataset.name,
            hash=config_hash(row.settings),
            identity=identity(row.settings),
            seeds=_planned_seeds(study, row),
            setting=row.setting,
            trial_of=row.trial_of,
        )
        for row in study.rows
    ]
    # Not the rows that a search decides: the plan must keep its key as they arrive.
    fixed = [row.hash for row in rows if row.trial_of or not row.setting]
    digest = hashlib.sha256("".join(fixed).encode()).hexdigest()[:6]
    return Plan(
        name=study.name,
        overrides=changes,
        key=f"{study.name}-{digest}" if changes else study.name,
        description=study.spec.description,
        paper_protocol=study.spec.paper_protocol and not changes,
        baseline=study.spec.baseline,
        contrasts=study.spec.contrasts,
        rows=rows,
    )


def _planned_seeds(study: Study, row: Row) -> list[int]:
    """`seed=` can add to a plan, but never takes from it: a part of a study must not pass for the whole."""
    written = [] if row.trial_of else study.spec.rows[row.name].seeds or study.spec.seeds
    return list(dict.fromkeys([*written, *row.seeds]))


def plan_study(name: str, overrides: Sequence[str] = ()) -> Plan:
    return plan_of(load_study(name, overrides))
