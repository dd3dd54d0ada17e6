import re

import numpy as np
import pytest

from oqc.paper.claim_tables import claim_tables
from oqc.paper.claims import judge
from oqc.paper.published import paper
from oqc.sweep.studies import read_study
from tests.report import simulated as sim
from tests.report.simulated import code, collect, config, welch, write_runs

AFBO, LR, FULL = map(config, ("afbo", "oqc_lr", "oqc_full"))
ROWS = {"afbo": AFBO, "oqc_full": FULL, "oqc_lr": LR}
CLAIMS = {claim.number: claim for claim in paper().claims}
LOW, HIGH = [59.9, 60.0, 60.1], [70.0, 70.3, 70.1]


def evidence(root, number):
    return judge(CLAIMS[number], collect(root))


def verdicts(root, number):
    return [each.verdict for each in evidence(root, number)]


def overview(root):
    return {row[0].partition(".")[0]: row[1:] for row in claim_tables(collect(root))[0].rows}


def write_means(root, name, rows, means):
    """Five seeds a row, with a spread of 0.2 and exactly these means."""
    sim.study(name, rows, seeds=5).write(root)
    for place, (identity, mean) in enumerate(zip(rows.values(), means, strict=True)):
        write_runs(root, identity, (mean + np.roll([-0.3, -0.1, 0, 0.1, 0.3], place)).tolist())


@pytest.mark.parametrize("claim", [claim for claim in CLAIMS.values() if claim.studies], ids=lambda c: c.number)
def test_a_claim_names_rows_of_bundled_studies(claim):
    sides = (side for comparison in claim.comparisons for side in comparison)
    names = {name for side in sides for name in ([side] if isinstance(side, str) else side)}
    at_paper_size, *smaller = (read_study(name, []) for name in claim.studies)
    assert at_paper_size.paper_protocol and names <= {row.name for row in at_paper_size.rows}
    assert all(set(claim.comparisons[0]) <= {row.name for row in study.rows} for study in smaller)


@pytest.mark.parametrize(("share", "verdict"), [(1, "supported"), (0.75, "inconclusive"), (0.5, "contradicted")])
def test_keeping_the_gain_needs_three_quarters_of_it(tmp_path, share, verdict):
    write_means(tmp_path, "cifar100_compact", ROWS, (60, 64, 60 + 4 * share))
    (found,) = evidence(tmp_path, "2a")
    assert found.verdict == verdict
    assert [finding.theirs for finding in found.findings] == ["+1.27", "+0.27"]


@pytest.mark.parametrize(
    ("claim", "variant", "means", "verdict"),
    [
        ("4a", "oqc_full", (58, 60, 62, 64), "supported"),
        ("4a", "oqc_full", (58, 60, 64, 64), "inconclusive"),
        ("4a", "oqc_full", (58, 60, 64, 62), "contradicted"),
        ("4b", "oqc_lr", (58, 60, 62, 60), "supported"),
        ("4b", "oqc_lr", (58, 60, 62, 62), "inconclusive"),
        ("4b", "oqc_lr", (58, 60, 62, 64), "contradicted"),
    ],
)
def test_order_and_peak_need_every_comparison(tmp_path, claim, variant, means, verdict):
    rows = {f"{variant}_r{rank}": config(variant, ffn__rank=rank) for rank in (16, 32, 56, 96)}
    write_means(tmp_path, "rank_sweep", rows, means)
    assert verdicts(tmp_path, claim) == [verdict]


@pytest.mark.parametrize(("full", "low_rank", "shown"), [(64, 62, "+2.00"), (62, 64, "+2.00"), (58, 56, "−4.00")])
def test_among_equal_verdicts_the_line_shows_the_smallest_gain(tmp_path, full, low_rank, shown):
    write_means(tmp_path, "cifar100", ROWS, (60, full, low_rank))
    assert overview(tmp_path)["8a"][2].startswith(shown)


@pytest.mark.parametrize(("named_before", "level", "said"), [(None, 1 - 0.05 / 3, " at 98.3%"), ([], 0.95, "")])
def test_a_claim_shows_the_interval_of_its_study(tmp_path, named_before, level, said):
    contrasts = [("oqc_full", "afbo"), ("oqc_lr", "afbo"), ("oqc_full", "oqc_lr")]
    sim.study("cifar100", ROWS, contrasts=contrasts, named_before=named_before).write(tmp_path)
    write_runs(tmp_path, FULL, HIGH)
    write_runs(tmp_path, AFBO, LOW)
    shown = {evidence(tmp_path, number)[0].findings[0].ours for number in ("1", "8a")}
    assert shown == {welch(HIGH, LOW, level) + said}


@pytest.mark.parametrize("sign", [1, -1])
def test_every_claim_follows_the_records(tmp_path, sign):
    """A world in which the paper is right, and its mirror image."""
    rng = np.random.default_rng(0)
    gains = {"afbo": 0, "oqc_full": 8, "oqc_lr": 8, "oqc_static": 8, "oqc_dynamic": 12}
    studies = {name: {v: (config(v, name), gain) for v, gain in gains.items()} for name in ("cifar100", "tinyimagenet")}
    studies["cifar100"]["oqc_full_unprojected"] = config("oqc_full", ffn__project=False), 4
    studies["cifar100_stock"] = {v: (config(v, ffn__init="stock"), gains[v]) for v in ("afbo", "oqc_full")}
    by_rank = {"oqc_full": {16: 2, 32: 4, 56: 8, 96: 12}, "oqc_lr": {16: 2, 32: 4, 56: 8, 96: 4}}
    studies["rank_sweep"] = {
        f"{v}_r{rank}": (config(v, ffn__rank=rank), gain) for v in by_rank for rank, gain in by_rank[v].items()
    }
    for name, rows in studies.items():
        sim.study(name, {row: identity for row, (identity, _) in rows.items()}, seeds=5).write(tmp_path)
        for identity, gain in rows.values():
            full, dynamic = (sign * (identity["ffn.name"] == name) for name in ("oqc_full", "oqc_dynamic"))

            def analyses(seed, full=full, dynamic=dynamic):
                noise = rng.normal(1, 0.01)
                return {
                    "effective_rank": rng.normal(50 + 10 * full, 0.1),
                    "separation": rng.normal(2 + dynamic, 0.01),
                    "overlap": {"after": [1e-8, noise * (1e-8 if sign > 0 else 1e-3)]},
                    "gate": {"mean": [noise * (0.3 - 0.1 * dynamic)], "std": [noise * (0.05 if sign > 0 else 1e-4)]},
                }

            write_runs(tmp_path, identity, rng.normal(50 + sign * gain, 0.1, 5).tolist(), analyses=analyses)
    speeds = [[130, 131, 129], [100, 100, 100]][::sign]
    sim.benchmark([sim.entry(LR, speeds[0]), sim.entry(FULL, speeds[1])]).write(tmp_path)
    found = collect(tmp_path)
    wanted = ["supported" if sign > 0 else "contradicted"]
    assert {n: [each.verdict for each in judge(c, found)] for n, c in CLAIMS.items()} == dict.fromkeys(CLAIMS, wanted)


@pytest.mark.parametrize(
    ("top1s", "fields", "shown"),
    [
        ([70.0], {}, "+10.00"),
        ([*HIGH, None], {}, "diverged"),
        ([None, None, None], {}, "diverged"),
        (HIGH, {"fingerprint": "other"}, "data"),
        (HIGH, code(optimizer=2), "code"),
    ],
)
def test_weak_evidence_is_inconclusive_and_has_no_interval(tmp_path, top1s, fields, shown):
    sim.study("cifar100", ROWS).write(tmp_path)
    write_runs(tmp_path, AFBO, LOW, **code(optimizer=1))
    write_runs(tmp_path, FULL, top1s, **fields)
    ((finding,),) = (each.findings for each in evidence(tmp_path, "1"))
    assert finding.verdict == "inconclusive" and shown in finding.ours and "[" not in finding.ours


@pytest.mark.parametrize(
    ("name", "plan", "runs"),
    [
        ("cifar100_cpu", {}, {}),
        ("cifar100", {"overrides": ["epochs=6"]}, {}),
        ("cifar100", {}, {"partial": True}),
        ("cifar100", {"format_version": 2}, {}),
    ],
    ids=["another study", "another protocol", "partial data", "the old GCCM order"],
)
def test_only_the_named_study_speaks_for_a_claim(tmp_path, name, plan, runs):
    order = "by_chunk" if "format_version" in plan else "by_linear"
    rows = {variant: config(variant, ffn__gccm_order=order) for variant in ("afbo", "oqc_full")}
    sim.study(name, rows, **plan).write(tmp_path)
    write_runs(tmp_path, rows["afbo"], LOW, **runs)
    write_runs(tmp_path, rows["oqc_full"], HIGH, **runs)
    assert not claim_tables(collect(tmp_path))


@pytest.mark.parametrize(("top1s", "verdict"), [(HIGH, "inconclusive"), ([50.0, 50.3, 50.1], "contradicted")])
def test_a_missing_comparison_withholds_support_but_not_contradiction(tmp_path, top1s, verdict):
    sim.study("cifar100", ROWS).write(tmp_path)
    write_runs(tmp_path, AFBO, LOW)
    write_runs(tmp_path, LR, top1s)
    assert verdicts(tmp_path, "8a") == [verdict]


@pytest.mark.parametrize(("seeds", "source"), [(0, "cifar100_compact"), (1, "cifar100_compact"), (2, "cifar100")])
def test_a_claims_line_is_from_the_papers_size_once_that_gives_an_interval(tmp_path, seeds, source):
    compact = {name: config(name, epochs=16) for name in ROWS}
    write_means(tmp_path, "cifar100_compact", compact, (60, 50, 60))
    sim.study("cifar100", ROWS, paper=True).write(tmp_path)
    write_runs(tmp_path, AFBO, LOW[:seeds])
    write_runs(tmp_path, FULL, HIGH[:seeds])
    verdict, _, ours, theirs, shown = overview(tmp_path)["1"]
    assert (verdict, ours[:3]) == (("supported", "+10") if source == "cifar100" else ("contradicted", "−10"))
    assert (theirs, re.match(r"\w+", shown)[0], "paper's size" in shown) == ("+1.34", source, source == "cifar100")


def test_a_verdict_stands_beside_the_interval_that_gave_it(tmp_path):
    write_means(tmp_path, "cifar100_compact", ROWS, (60, 64, 60))
    verdict, _, interval, *_ = overview(tmp_path)["2a"]
    assert verdict == "contradicted" and interval.startswith("−3.00 [−3")


def test_a_claim_that_is_run_in_part_shows_what_was_measured(tmp_path):
    write_means(tmp_path, "cifar100_compact", ROWS, (60, 64, 63))
    verdict, label, interval, *_ = overview(tmp_path)["8a"]
    assert verdict == "inconclusive" and "2 of 4" in label and interval.startswith("+3.00 [")


def test_each_benchmark_and_form_gives_its_own_verdict_on_speed(tmp_path):
    entries = [sim.entry(LR, [100, 101, 99]), sim.entry(FULL, [101, 99, 100])]
    entries += [sim.entry(LR, [89, 90, 91], factored=False), sim.entry(FULL, [60, 60, 60], factored=False)]
    (here := sim.benchmark(entries)).write(tmp_path)
    factored, direct = evidence(tmp_path, "2b")
    assert (direct.verdict, factored.verdict) == ("supported", "inconclusive")
    assert (direct.decisive.ours[:4], direct.decisive.theirs) == ("1.50", "1.32")
    here.model_copy(update={"hardware": here.hardware.model_copy(update={"name": "Other CPU"})}).write(tmp_path)
    here.model_copy(update={"model": "small"}).write(tmp_path)
    assert len({each.source for each in evidence(tmp_path, "2b")}) == 4
