"""The claims: what each says, its rule in words, and where its evidence comes from."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from oqc.paper import evidence
from oqc.paper.arms import Arm, arms_of
from oqc.paper.evidence import Evidence, variants_above
from oqc.paper.published import DATASETS, FAMILY, RANK, WIDTH, paper_gain, paper_speedup
from oqc.paper.verdicts import MACHINE_ZERO, Exceeds
from oqc.report.collection import Collection
from oqc.report.formats import signed


@dataclass(frozen=True)
class Claim:
    """A claim with two halves is judged as two, since one half can hold without the other."""

    number: str
    statement: str
    paper: str  # its figure there, if it has one
    rule: str
    evidence: Sequence[Evidence]  # the leading one first


def judge(collection: Collection) -> list[Claim]:
    arms = arms_of(collection.views)

    def on(find: Callable[[Arm], Iterable[Evidence]], dataset: str | None = None) -> list[Evidence]:
        return _ranked(found for arm in arms if dataset in (None, arm.dataset) for found in find(arm))

    def gain(dataset: str, variant: str) -> str:
        return signed(paper_gain(dataset, variant, "afbo"))

    speed = [found for each in collection.benchmarks for found in evidence.faster_in_benchmark(each)]
    rivals = ("afbo", *FAMILY)
    return [
        Claim(
            "1",
            "Full OQC beats AFBO on CIFAR-100",
            gain("cifar100", "oqc_full"),
            "Top-1 is above AFBO's, at matched parameters.",
            on(lambda arm: variants_above(arm, ["oqc_full"], ["afbo"]), "cifar100"),
        ),
        Claim(
            "2a",
            "OQC-LR keeps nearly all of that gain",
            gain("cifar100", "oqc_lr"),
            "OQC-LR beats AFBO, and trails full OQC by less than the equivalence margin: a quarter of "
            "full OQC's gain over AFBO on the same seed. Doing better than full OQC counts in favour.",
            on(evidence.keeps_the_gain, "cifar100"),
        ),
        Claim(
            "2b",
            "OQC-LR is faster than full OQC",
            f"{signed(paper_speedup(), 0)}%",
            "Training images/s are higher, paired by the rounds of a benchmark. Only where there is no benchmark "
            "at all do runs on the same hardware count, paired by seed. The factored form is ours, and removes "
            "most of the difference in work.",
            _ranked(speed) if collection.benchmarks else on(evidence.faster_in_runs),
        ),
        Claim(
            "3",
            "OQC-dynamic beats AFBO and the ungated variants on TinyImageNet",
            gain("tinyimagenet", "oqc_dynamic"),
            "Top-1 is above that of each of afbo, oqc_full and oqc_lr.",
            on(lambda arm: variants_above(arm, ["oqc_dynamic"], ["afbo", "oqc_full", "oqc_lr"]), "tinyimagenet"),
        ),
        Claim(
            "4a",
            "Full OQC improves with every step in rank",
            "",
            "Of three ranks or more, each beats the one below, and the highest beats the lowest.",
            on(evidence.rises_with_rank),
        ),
        Claim(
            "4b",
            f"OQC-LR peaks at rank {RANK}",
            "",
            f"The rank at {RANK}/{WIDTH} of the width beats every other, and there is one on each side.",
            on(evidence.peaks_at_rank),
        ),
        Claim(
            "5",
            "The projection takes the overlap to machine zero",
            "machine zero",
            f"In every layer of every projected run the overlap ends below {MACHINE_ZERO:.0e}, and it was "
            "above that before. This is arithmetic and needs no interval.",
            on(evidence.overlap_vanishes),
        ),
        Claim(
            "6a",
            "Full OQC has the highest effective rank",
            "",
            "Its effective rank is above that of AFBO and of each other OQC variant.",
            on(lambda arm: variants_above(arm, ["oqc_full"], rivals, "analyses.effective_rank")),
        ),
        Claim(
            "6b",
            "OQC-dynamic separates the classes best",
            "",
            "Its separation is above that of AFBO and of each other OQC variant.",
            on(lambda arm: variants_above(arm, ["oqc_dynamic"], rivals, "analyses.separation", digits=3)),
        ),
        Claim(
            "7a",
            "The dynamic gate has the lowest mean",
            "",
            "Averaged over the layers, each other OQC variant's gate is above it.",
            on(lambda arm: variants_above(arm, FAMILY, ["oqc_dynamic"], "analyses.gate.mean", digits=4)),
        ),
        Claim(
            "7b",
            "The dynamic gate varies with the input",
            "",
            f"Over tokens and images, its standard deviation is above {evidence.GATE_VARIATION:g}% of its mean.",
            on(evidence.gate_varies),
        ),
        *(
            Claim(
                number,
                f"The whole family gains on {name}",
                "",
                "Top-1 of each of the four OQC variants is above AFBO's.",
                on(lambda arm: variants_above(arm, FAMILY, ["afbo"]), dataset),
            )
            for number, (dataset, name) in zip(("8a", "8b"), DATASETS.items(), strict=True)
        ),
        Claim(
            "9",
            "The projection itself helps",
            "not claimed",
            "Top-1 is above that of the same variant with ffn.project=false. For full OQC the twins have "
            "the same parameters and starting weights. In rank space the twin's width is matched anew.",
            on(evidence.projection_helps),
        ),
    ]


def _ranked(found: Iterable[Evidence]) -> list[Evidence]:
    """In an order that never looks at an outcome, and without evidence whose runs an earlier one has."""

    def order(each: Evidence) -> tuple[bool, bool, int, float, int]:
        primary = sum(isinstance(part, Exceeds) and part.primary for part in each.made)
        made = len(each.made)
        return not each.source.at_paper_size, made < len(each.parts), -primary, -each.source.work, -made

    kept = []
    seen: list[set[tuple[str, int]]] = []
    for each in sorted(found, key=order):
        runs = {(row.hash, seed) for row in each.rows for seed in row.ended.index}
        if not (runs and any(runs <= earlier for earlier in seen)):
            kept.append(each)
            seen.append(runs)
    return kept
