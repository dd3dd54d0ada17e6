"""An arm: the rows of a study that share a protocol, and so may be compared for a claim."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from oqc.report.formats import counted
from oqc.report.paper import AXES
from oqc.report.protocol import as_key, describe, protocol_of, shared, spell, telling_apart
from oqc.report.rows import Row
from oqc.report.studies import Study


@dataclass(frozen=True)
class Source:
    """Where evidence comes from."""

    title: str
    at_paper_size: bool
    gist: str  # of the protocol
    protocol: str
    work: float  # of one run; the larger protocol leads, whatever its outcome
    command: str | None = None
    unit: str = "seed"


@dataclass(frozen=True)
class Arm:
    study: Study
    rows: Sequence[Row]
    source: Source

    @property
    def dataset(self) -> str:
        return self.rows[0].dataset

    def plain(self, variant: str) -> Row | None:
        return next((row for row in self.rows if row.variant == variant and row.is_plain()), None)

    def by_rank(self, variant: str) -> list[Row]:
        """The rows of a variant that differ in the rank alone, lowest first."""
        series = defaultdict(list)
        for row in self.rows:
            if row.variant == variant and row.is_plain("ffn.rank") and "ffn.rank" in row.identity:
                series[_apart_from(row, "ffn.rank", "ffn.reduction_factor")].append(row)
        rows = {row.identity["ffn.rank"]: row for row in max(series.values(), key=len, default=[])}
        return [rows[rank] for rank in sorted(rows)]

    def unprojected(self, row: Row) -> Row | None:
        """Without the projection the two spaces are the same function, so a twin from either serves."""
        free = ("ffn.project", "ffn.space", "ffn.name")
        rows = (other for other in self.rows if other.identity.get("ffn.project") is False)
        twins = [twin for twin in rows if _apart_from(twin, *free) == _apart_from(row, *free)]
        return min(twins, key=lambda twin: twin.variant != row.variant, default=None)


def arms_of(study: Study) -> Iterator[Arm]:
    rows = [row for row in study.rows if row.split == "test" and row.variant in AXES and "ffn.name" in row.identity]
    # A study that gives each row its own tuned rate is one protocol. One that tries several rates is not.
    tuned = study.plan is not None and len({_apart_from(row) for row in rows}) == len(rows)
    groups = defaultdict(list)
    for row in rows:
        protocol = protocol_of(row.identity)
        groups[as_key({k: v for k, v in protocol.items() if not (tuned and k == "optimizer.lr")})].append(row)

    protocols = [protocol_of(shared([row.identity for row in group])) for group in groups.values()]
    keys = telling_apart(protocols)
    for group, protocol in zip(groups.values(), protocols, strict=True):
        # The other arms of a paper-size study are ablations of the paper's protocol.
        main = study.plan is not None and any(row.name == study.plan.baseline for row in group)
        results = [result for row in group for result in row.results]
        epochs = protocol.get("epochs", 1)
        size = protocol.get("model.depth", 1) * protocol.get("model.width", 1) ** 2
        gist = [group[0].dataset, str(protocol.get("model.name", "")), counted(epochs, "epoch")]
        gist += ["partial data"] if any(row.partial for row in group) else []
        gist += ["subset"] if protocol.get("train_subset") or protocol.get("test_subset") else []
        source = Source(
            title=f"{study.title} {spell(protocol, keys)}".strip(),
            at_paper_size=study.at_paper_size and main,
            gist=", ".join(gist),
            protocol=describe(protocol),
            work=size * epochs * max((result.data.train for result in results), default=0),
            command=study.plan.command if study.plan else None,
        )
        yield Arm(study, group, source)


def _apart_from(row: Row, *keys: str) -> str:
    """The identity without `keys`. Within an arm the rate differs only where each row has its own."""
    return as_key({k: v for k, v in row.identity.items() if k not in (*keys, "optimizer.lr")})
