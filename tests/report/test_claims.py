import numpy as np
import pytest

from oqc.report.claims.arms import arms_of
from oqc.report.claims.catalog import judge
from oqc.report.claims.evidence import keeps_the_gain, peaks_at_rank, rises_with_rank, variants_above
from oqc.report.claims.tables import claim_table, glance_table
from oqc.report.claims.verdicts import Exceeds, seeds_to_settle
from oqc.report.collection import collect
from oqc.report.studies import Study
from tests.report import simulated as sim
from tests.report.simulated import config, write_runs

AFBO, LR, FULL, DYNAMIC = map(config, ("afbo", "oqc_lr", "oqc_full", "oqc_dynamic"))
TWIN = config("oqc_full", ffn__project=False)
PAPER_STD = 0.22


def rates(trials, means, find, seeds=5, primary=(), std=PAPER_STD):
    """The share of each verdict in simulated studies. Seeds are independent, so pairing does not help."""
    rng = np.random.default_rng(0)
    verdicts = []
    for _ in range(trials):
        rows = [sim.row(identity, rng.normal(mean, std, seeds).round(2).tolist()) for identity, mean in means]
        study = Study("s", "s", rows, rows[0], [(rows[a], rows[b]) for a, b in primary])
        verdicts.append(next(find(next(arms_of(study)))).verdict)
    return {verdict: verdicts.count(verdict) / trials for verdict in ("supported", "contradicted")}


def at_most(rate, trials):
    """The stated rate, and three standard errors of the simulation."""
    return rate + 3 * (rate * (1 - rate) / trials) ** 0.5


def full_beats_afbo(arm):
    return variants_above(arm, ["oqc_full"], ["afbo"])


@pytest.mark.parametrize("seeds", [3, 5])
def test_a_true_null_is_supported_at_the_stated_rate(seeds):
    found = rates(2000, [(AFBO, 64), (FULL, 64)], full_beats_afbo, seeds, primary=[(1, 0)])
    assert 0.015 < found["supported"] < at_most(0.025, 2000)
    assert 0.015 < found["contradicted"] < at_most(0.025, 2000)


def test_three_primary_nulls_share_that_rate():
    def any_supported(arm):
        found = [next(variants_above(arm, [v], ["afbo"])) for v in ("oqc_full", "oqc_lr", "oqc_dynamic")]
        yield max(found, key=lambda evidence: evidence.verdict == "supported")

    means = [(identity, 64) for identity in (AFBO, FULL, LR, DYNAMIC)]
    found = rates(1200, means, any_supported, 3, primary=[(1, 0), (2, 0), (3, 0)])
    assert found["supported"] < at_most(0.025, 1200)


@pytest.mark.parametrize(("gain", "std"), [(1.34, 0.22), (1.43, 0.27)])
def test_the_papers_effect_is_found_nine_times_in_ten_with_five_seeds(gain, std):
    means = [(AFBO, 60), (FULL, 60 + gain), (LR, 60)]
    assert rates(300, means, full_beats_afbo, primary=[(1, 0), (2, 0), (1, 2)], std=std)["supported"] >= 0.9


def test_keeping_the_gain_needs_the_margin():
    def with_share(share, trials):
        return rates(trials, [(AFBO, 60), (FULL, 64), (LR, 60 + 4 * share)], keeps_the_gain)

    assert with_share(1, 100)["supported"] > 0.9
    assert with_share(0.75, 500)["supported"] < at_most(0.025, 500)
    assert with_share(0.5, 100)["contradicted"] > 0.9


@pytest.mark.parametrize(
    ("variant", "find", "holds", "ties", "fails"),
    [
        ("oqc_full", rises_with_rank, (60, 62, 64), (60, 64, 64), (60, 64, 62)),
        ("oqc_lr", peaks_at_rank, (60, 62, 60), (60, 62, 62), (60, 62, 64)),
    ],
)
def test_order_and_peak_need_every_comparison(variant, find, holds, ties, fails):
    def with_means(means, trials):
        rows = [(config(variant, ffn__rank=rank), mean) for rank, mean in zip((28, 56, 112), means, strict=True)]
        return rates(trials, rows[::-1], find)

    assert with_means(holds, 50)["supported"] > 0.9
    assert with_means(ties, 400)["supported"] < at_most(0.025, 400)
    assert with_means(fails, 50)["contradicted"] > 0.9


def test_the_first_comparison_to_fall_or_the_last_to_hold_settles_a_claim():
    def part(effect):  # needs 34, 15 and 10 seeds at 0.5, 0.8 and 1
        return Exceeds("", dict(enumerate((effect - 1, effect, effect + 1))))

    assert seeds_to_settle([part(0.5), part(1.0), part(50)]) == 34
    assert seeds_to_settle([part(1.0), part(-0.8), part(-0.5)]) == 15


def claims_in(root):
    return {claim.number: claim for claim in judge(collect(root))}


def verdicts_in(root):
    return {n: claim.evidence[0].verdict if claim.evidence else "not run" for n, claim in claims_in(root).items()}


def around(mean):
    return [mean - 0.1, mean, mean + 0.1]


@pytest.mark.parametrize("sign", [1, -1])
def test_every_claim_follows_the_records(tmp_path, sign):
    """A world in which the paper is right, and its mirror image."""
    rng = np.random.default_rng(0)
    gains = {"afbo": 0, "oqc_full": 8, "oqc_lr": 8, "oqc_static": 8, "oqc_dynamic": 12}
    rows = [(config(v, dataset), gain) for dataset in ("cifar100", "tinyimagenet") for v, gain in gains.items()]
    rows += [(config("oqc_full", ffn__rank=28), 4), (config("oqc_full", ffn__rank=112), 12), (TWIN, 4)]
    rows += [(config("oqc_lr", ffn__rank=rank), 4) for rank in (28, 112)]
    for identity, gain in rows:
        full, dynamic = (sign * (identity["ffn.name"] == name) for name in ("oqc_full", "oqc_dynamic"))

        def analyses(seed, full=full, dynamic=dynamic):
            return {
                "effective_rank": rng.normal(50 + 10 * full, 0.1),
                "separation": rng.normal(2 + dynamic, 0.01),
                "overlap": {"before": [0.2, 0.1], "after": [1e-8, 1e-8 if sign > 0 else 1e-3]},
                "gate": {"mean": [rng.normal(0.3 - 0.1 * dynamic, 1e-3)], "std": [0.05 if sign > 0 else 1e-4]},
            }

        def speed(seed, full=full):
            return rng.normal(1000 - 300 * full, 5)

        top1s = rng.normal(50 + sign * gain, 0.1, 5).tolist()
        write_runs(tmp_path, identity, top1s, analyses=analyses, images_per_second=speed)
    verdicts = verdicts_in(tmp_path)
    assert len(verdicts) == 14 and set(verdicts.values()) == {"supported" if sign > 0 else "contradicted"}


@pytest.mark.parametrize(
    ("top1s", "fields", "reason"),
    [
        ([70.0], {}, "one seed"),
        (around(70), {}, "no spread"),
        ([70.0, 70.3, 70.1, None], {}, "runs diverged"),
        ([None, None, None], {}, "runs diverged"),
        ([70.0, 70.3, 70.1], {"fingerprint": "other"}, "different data"),
        ([59.4, 60.5, 61.6], {}, "needs about 34 seeds"),
    ],
)
def test_weak_evidence_is_inconclusive_and_says_why(tmp_path, top1s, fields, reason):
    write_runs(tmp_path, AFBO, around(60))
    write_runs(tmp_path, FULL, top1s, **fields)
    claim = claims_in(tmp_path)["1"]
    assert claim.evidence[0].verdict == "inconclusive" and reason in claim_table(claim).text()


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (config("oqc_full", "digits"), config("afbo", "digits")),
        (config("oqc_full", holdout=0.1), config("afbo", holdout=0.1)),
        (config("oqc_full", epochs=100), AFBO),
        (config("oqc_full", ffn__match=False), AFBO),
        (config("oqc_full", ffn__rank=8), AFBO),
        (TWIN, AFBO),
        (FULL, config("afbo", ffn__spatial=False)),
    ],
)
def test_rows_are_found_by_identity_and_not_by_name(tmp_path, ours, theirs):
    sim.plan("study", {"afbo": theirs, "oqc_full": ours}, paper=True).write(tmp_path)
    write_runs(tmp_path, theirs, around(60))
    write_runs(tmp_path, ours, [70.0, 70.3, 70.1])
    assert verdicts_in(tmp_path)["1"] == "not run"


def test_a_missing_comparison_withholds_support_but_not_contradiction(tmp_path):
    for root, top1s in ((tmp_path / "up", [70.0, 70.3, 70.1]), (tmp_path / "down", [50.0, 50.3, 50.1])):
        write_runs(root, AFBO, around(60))
        write_runs(root, LR, top1s)
    assert verdicts_in(tmp_path / "up")["8a"] == "inconclusive"
    assert verdicts_in(tmp_path / "down")["8a"] == "contradicted"


def test_a_peak_at_the_edge_of_the_sweep_is_not_supported(tmp_path):
    write_runs(tmp_path, config("oqc_lr", ffn__rank=28), around(60))
    write_runs(tmp_path, LR, [70.0, 70.3, 70.1])
    claim = claims_in(tmp_path)["4b"]
    assert claim.evidence[0].verdict == "inconclusive" and "a higher rank" in claim_table(claim).text()


@pytest.mark.parametrize(("paper", "partial", "column"), [(True, False, 2), (False, False, 3), (True, True, 3)])
def test_a_reduced_protocol_is_never_shown_as_the_papers(tmp_path, paper, partial, column):
    sim.plan("study", {"a": AFBO, "b": FULL}, contrasts=[("b", "a")], paper=paper).write(tmp_path)
    write_runs(tmp_path, AFBO, around(60), partial=partial)
    write_runs(tmp_path, FULL, [70.0, 70.3, 70.1], partial=partial)
    line = glance_table(judge(collect(tmp_path))).rows[0]
    assert (line[1], line[column][0], line[5 - column]) == ("+1.34", "supported", "not run")


def test_each_arm_is_judged_alone_and_only_the_main_one_is_the_papers(tmp_path):
    muon = {"optimizer__name": "muon", "optimizer__lr": 0.006}
    means = {"a": (AFBO, 60), "b": (FULL, 50), "c": (config("afbo", **muon), 70), "d": (config("oqc_full", **muon), 80)}
    sim.write_study(tmp_path, "study", means, np.random.default_rng(0), contrasts=[("b", "a")], paper=True)
    found = [
        (e.source.title, e.source.at_paper_size, e.verdict, e.exploratory) for e in claims_in(tmp_path)["1"].evidence
    ]
    assert found == [
        ("study optimizer.name=adamw", True, "contradicted", False),
        ("study optimizer.name=muon", False, "supported", True),
    ]


def test_rows_with_their_own_tuned_rates_are_compared(tmp_path):
    means = {"a": (AFBO, 60), "b": (config("oqc_full", optimizer__lr=0.003), 70)}
    sim.write_study(tmp_path, "tuned", means, np.random.default_rng(0))
    assert verdicts_in(tmp_path)["1"] == "supported"


def test_runs_that_two_studies_share_count_once(tmp_path):
    rows = {"a": AFBO, "b": FULL}
    sim.plan("another", rows).write(tmp_path)
    sim.plan("main", rows, contrasts=[("b", "a")]).write(tmp_path)
    write_runs(tmp_path, AFBO, around(60))
    write_runs(tmp_path, FULL, [70.0, 70.3, 70.1])
    assert [evidence.source.title for evidence in claims_in(tmp_path)["1"].evidence] == ["main"]


def test_a_finished_study_without_analyses_is_not_called_unrun(tmp_path):
    sim.plan("check", {"oqc_lr": LR}, seeds=2).write(tmp_path)
    assert claim_table(claims_in(tmp_path)["5"]).notes[1:] == ["Not run: oqc sweep check."]
    write_runs(tmp_path, LR, [60.0, 61.0])
    assert claim_table(claims_in(tmp_path)["5"]).notes[1:] == ["Run, but without this measurement: check."]


def test_the_glance_shows_the_comparison_that_contradicts_a_claim(tmp_path):
    write_runs(tmp_path, AFBO, [60.0, 60.0, 60.0])
    write_runs(tmp_path, FULL, [62.0, 64.0, 66.0])
    write_runs(tmp_path, LR, [58.4, 60.0, 61.6])
    verdict, shown, deciding, *_ = glance_table([claims_in(tmp_path)["2a"]]).rows[0][-1]
    assert "contradicted" in str(verdict) and shown.endswith("to afbo")
    assert deciding.startswith("gain of oqc_lr − ¾ gain of oqc_full: −3.00 [")


def test_a_benchmark_decides_the_speed_in_each_form(tmp_path):
    write_runs(tmp_path, LR, around(60), images_per_second=lambda seed: 100.0 + seed)
    write_runs(tmp_path, FULL, around(60))
    entries = [sim.entry(LR, [100, 101, 99]), sim.entry(FULL, [101, 99, 100])]
    entries += [sim.entry(LR, [90, 91, 92], factored=False), sim.entry(FULL, [60, 60, 60], factored=False)]
    sim.benchmark(entries).write(tmp_path)
    direct, factored = claims_in(tmp_path)["2b"].evidence
    assert (direct.verdict, factored.verdict) == ("supported", "inconclusive")
    assert direct.parts[0].estimate.mean == pytest.approx(100 * (91 / 60 - 1))


def test_benchmarks_of_two_machines_or_datasets_are_told_apart(tmp_path):
    here = sim.benchmark([sim.entry(LR, [100, 101, 99]), sim.entry(FULL, [101, 99, 100])])
    here.write(tmp_path)
    here.model_copy(update={"hardware": here.hardware.model_copy(update={"name": "Other CPU"})}).write(tmp_path)
    here.model_copy(update={"dataset": "tinyimagenet"}).write(tmp_path)
    notes = claim_table(claims_in(tmp_path)["2b"]).notes
    assert {note.partition(":")[0] for note in notes if "its rounds" in note and not note.startswith("Rule")} == {
        "cifar100 benchmark of deep_vit on Bench CPU, factored form",
        "cifar100 benchmark of deep_vit on Other CPU, factored form",
        "tinyimagenet benchmark of deep_vit on Bench CPU, factored form",
    }


def test_any_benchmark_rules_out_the_runs_speeds(tmp_path):
    write_runs(tmp_path, LR, around(60), images_per_second=lambda seed: 9000.0 + seed)
    write_runs(tmp_path, FULL, around(60))
    assert verdicts_in(tmp_path)["2b"] == "supported"
    sim.benchmark([sim.entry(LR, [100])], "digits").write(tmp_path)
    assert verdicts_in(tmp_path)["2b"] == "not run"


def test_speeds_on_different_hardware_are_not_compared(tmp_path):
    write_runs(tmp_path, LR, around(60), images_per_second=lambda s: 9000.0 + s, hardware=sim.CPU | {"name": "Big"})
    write_runs(tmp_path, FULL, around(60))
    assert verdicts_in(tmp_path)["2b"] == "not run"


def test_the_studies_that_ship_bear_on_every_claim_at_the_papers_size(tmp_path):
    """Holds the variants' definitions here against the real configs."""
    claims = judge(collect(tmp_path, only=["cifar100", "tinyimagenet", "rank_sweep"]))
    for claim in claims:
        complete = [e for e in claim.evidence if all(row for part in e.parts for row in part.rows)]
        assert any(evidence.source.at_paper_size for evidence in complete), claim.statement
