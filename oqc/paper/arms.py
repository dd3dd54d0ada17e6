"""An arm: the rows of a study that share a protocol, and so may be compared for a claim."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from oqc.paper.published import AXES, is_plain
from oqc.report.formats import counted
from oqc.report.protocol import Identity, apart_from, as_overrides, describe, protocol_of, shared, telling_apart
from oqc.report.views import RANK_KEYS, RATE, RowView, StudyView, along

DEFAULT_START = "fan_in"  # of the weights; an identity names only the others
BOTH_STARTS = "both starts"


@dataclass(frozen=True)
class Source:
    """Where evidence comes from."""

    name: str
    at_paper_size: bool
    gist: str  # of the protocol
    protocol: str
    work: float  # of one run; the larger protocol leads, whatever its outcome
    start: str = DEFAULT_START
    view: StudyView | None = None  # None for a benchmark, whose rounds stand in for seeds

    @property
    def title(self) -> str:
        starts = {DEFAULT_START: "", BOTH_STARTS: f", {BOTH_STARTS}"}
        return self.name + starts.get(self.start, f", {self.start} start")

    @property
    def unit(self) -> str:
        return "seed" if self.view else "round"


@dataclass(frozen=True)
class Arm:
    view: StudyView
    rows: Sequence[RowView]
    protocol: Identity  # without the start of the weights, and without what a search chose for each row
    source: Source
    default_twins: Sequence["Arm"] = ()  # of a stock start: the arms, of any study, with the default one instead

    @property
    def dataset(self) -> str:
        return self.rows[0].dataset

    def plain(self, variant: str) -> RowView | None:
        return next((row for row in self.rows if row.variant == variant and is_plain(row)), None)

    def by_rank(self, variant: str) -> list[RowView]:
        rows = (row for row in self.rows if row.variant == variant and is_plain(row, but="ffn.rank"))
        longest = max(along(rows, *RANK_KEYS, RATE), key=len, default=[])
        return list({row.identity["ffn.rank"]: row for row in longest}.values())

    def unprojected(self, row: RowView) -> RowView | None:
        """Without the projection the two spaces are the same function, so a twin from either serves."""
        free = ("ffn.project", "ffn.space", "ffn.name", RATE)
        rows = (other for other in self.rows if other.identity.get("ffn.project") is False)
        twins = [twin for twin in rows if apart_from(twin.identity, *free) == apart_from(row.identity, *free)]
        return min(twins, key=lambda twin: twin.variant != row.variant, default=None)


def arms_of(views: Iterable[StudyView]) -> list[Arm]:
    """Where studies share their runs, the narrowest one that was started comes first and gives its name."""
    # The leaderboard is not about the paper, but it has the paper's layers, each at its own rate.
    bearing = (view for view in views if view.of_paper or view.is_leaderboard)
    ordered = sorted(bearing, key=lambda view: (not view.started, len(view.rows)))
    arms = [arm for view in ordered for arm in _arms(view)]
    default = [arm for arm in arms if arm.source.start == DEFAULT_START]
    return [
        replace(arm, default_twins=[twin for twin in default if twin.protocol == arm.protocol])
        if arm.source.start == "stock"
        else arm
        for arm in arms
    ]


def _arms(view: StudyView) -> Iterator[Arm]:
    rows = [row for row in view.rows if row.split == "test" and row.variant in AXES and "ffn.name" in row.identity]
    # A study that gives each row its own tuned rate is one protocol. One that tries several rates is not.
    tuned = not view.loose and len({apart_from(row.identity, RATE) for row in rows}) == len(rows)
    groups = defaultdict(list)
    for row in rows:
        groups[apart_from(protocol_of(row.identity), *view.searched, *[RATE] * tuned)].append(row)

    wholes = (protocol_of(shared([row.identity for row in group])) for group in groups.values())
    protocols = [{k: v for k, v in whole.items() if k not in ("ffn.init", *view.searched)} for whole in wholes]
    for group, protocol in zip(groups.values(), protocols, strict=True):
        epochs, start = protocol.get("epochs", 1), group[0].identity.get("ffn.init", DEFAULT_START)
        size = protocol.get("model.depth", 1) * protocol.get("model.width", 1) ** 2
        gist = [group[0].dataset, str(protocol.get("model.name", "")), counted(epochs, "epoch")]
        gist += ["partial data"] * any(row.partial for row in group)
        gist += ["subset"] * bool(protocol.get("train_subset") or protocol.get("test_subset"))
        source = Source(
            name=f"{view.title} {as_overrides(protocol, telling_apart(protocols))}".strip(),
            # The other arms of a paper-size study are ablations of the paper's protocol.
            at_paper_size=view.at_paper_size and any(row.name == view.study.baseline for row in group),
            gist=", ".join(gist),
            protocol=describe(protocol) + f", tuned {' and '.join(sorted(view.searched))}" * bool(view.searched),
            work=size * epochs * max(row.first("data.train") or 0 for row in group),
            start=start,
            view=view,
        )
        yield Arm(view, group, protocol, source)
