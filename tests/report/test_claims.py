import numpy as np
import pytest
from scipy import stats

from oqc.paper.claim_tables import claim_table, glance_table
from oqc.paper.claims import judge
from oqc.paper.evidence import Exceeds, seeds_to_settle
from oqc.paper.headline import headlines
from oqc.paper.published import is_of_paper
from oqc.report import collection
from oqc.sweep.studies import load_study
from tests.report import simulated as sim
from tests.report.simulated import collect, config, write_runs

AFBO, LR, FULL = map(config, ("afbo", "oqc_lr", "oqc_full"))
TWIN = config("oqc_full", ffn__project=False)
PAPER_STD = 0.22


def verdict_rates(trials, gain, seeds, family=1, std=PAPER_STD):
    """The share of each verdict in simulated studies. Seeds are independent, so pairing does not help."""
    a, b = np.random.default_rng(0).normal(60, std, (2, trials, seeds)).round(2)
    verdicts = [Exceeds("", dict(enumerate(values)), family=family).verdict for values in (a + gain - b).tolist()]
    return {verdict: verdicts.count(verdict) / trials for verdict in ("supported", "contradicted")}


@pytest.mark.parametrize(("seeds", "family"), [(3, 1), (5, 1), (3, 3)])
def test_a_true_null_is_supported_at_the_stated_rate(seeds, family):
    rate, trials = 0.025 / family, 3000
    for found in verdict_rates(trials, 0, seeds, family).values():
        assert found == pytest.approx(rate, abs=3 * (rate / trials) ** 0.5)


@pytest.mark.parametrize(("gain", "std"), [(1.34, 0.22), (1.43, 0.27)])
def test_the_papers_effect_is_found_nine_times_in_ten_with_five_seeds(gain, std):
    assert verdict_rates(300, gain, 5, family=3, std=std)["supported"] >= 0.9


def write_means(root, *means):
    """Five seeds a row, with a spread of 0.2 and exactly these means."""
    for place, (identity, mean) in enumerate(means):
        write_runs(root, identity, (mean + np.roll([-0.3, -0.1, 0, 0.1, 0.3], place)).tolist())


@pytest.mark.parametrize(("share", "verdict"), [(1, "supported"), (0.75, "inconclusive"), (0.5, "contradicted")])
def test_keeping_the_gain_needs_the_margin(tmp_path, share, verdict):
    write_means(tmp_path, (AFBO, 60), (FULL, 64), (LR, 60 + 4 * share))
    assert verdicts_in(tmp_path)["2a"] == verdict


@pytest.mark.parametrize(
    ("claim", "variant", "means", "verdict"),
    [
        ("4a", "oqc_full", (60, 62, 64), "supported"),
        ("4a", "oqc_full", (60, 64, 64), "inconclusive"),
        ("4a", "oqc_full", (60, 64, 62), "contradicted"),
        ("4b", "oqc_lr", (60, 62, 60), "supported"),
        ("4b", "oqc_lr", (60, 62, 62), "inconclusive"),
        ("4b", "oqc_lr", (60, 62, 64), "contradicted"),
    ],
)
def test_order_and_peak_need_every_comparison(tmp_path, claim, variant, means, verdict):
    write_means(tmp_path, *zip((config(variant, ffn__rank=rank) for rank in (28, 56, 112)), means, strict=True))
    assert verdicts_in(tmp_path)[claim] == verdict


@pytest.mark.parametrize(("named_before", "exploratory"), [(None, False), ([], True)])
def test_a_verdict_has_the_studys_level_and_knows_a_late_contrast(tmp_path, named_before, exploratory):
    contrasts = [("full", "afbo"), ("lr", "afbo"), ("full", "lr")]
    rows = {"afbo": AFBO, "full": FULL, "lr": LR}
    sim.study("study", rows, contrasts=contrasts, named_before=named_before).write(tmp_path)
    a, b = [70.0, 70.3, 70.1], around(60)
    write_runs(tmp_path, FULL, a)
    write_runs(tmp_path, AFBO, b)
    (found,) = claims_in(tmp_path)["1"].evidence
    assert found.parts[0].estimate.interval == pytest.approx(stats.ttest_rel(a, b).confidence_interval(1 - 0.05 / 3))
    assert found.exploratory == exploratory


def test_each_start_has_its_own_verdict(tmp_path):
    stock = [config(variant, ffn__init="stock") for variant in ("afbo", "oqc_full")]
    sim.study("plain", {"afbo": AFBO, "full": FULL}, seeds=5, paper=True).write(tmp_path)
    sim.study("stock", {"afbo": stock[0], "full": stock[1]}, seeds=5, paper=True).write(tmp_path)
    write_means(tmp_path, (AFBO, 64), (FULL, 60), (stock[0], 50), (stock[1], 55))
    cell = glance_table([claims_in(tmp_path)["1"]]).rows[0][2]
    assert [line.split()[0] for line in cell if line[:3] in ("con", "sup", "−4.", "+5.")] == [
        "contradicted",
        "−4.00",
        "supported",
        "+5.00",
    ]


def write_tuned(root, name, rows, **details):
    """`rows` maps a name to its variant, start, chosen rate and accuracies."""
    identities = {}
    for row, (variant, start, rate, top1s) in rows.items():
        identities[row] = config(variant, optimizer__lr=rate, **({"ffn__init": start} if start else {}))
        write_runs(root, identities[row], top1s)
    study = sim.study(name, identities, **details)
    tuned = [row.model_copy(update={"setting": f"optimizer.lr={rows[row.name][2]}"}) for row in study.rows]
    study.model_copy(update={"rows": tuned}).write(root)


BOTH_STARTS = {
    "afbo": ("afbo", None, 0.004, [60.0, 61.0, 62.0]),
    "full": ("oqc_full", None, 0.004, [60.2, 60.9, 62.2]),
    "afbo_stock": ("afbo", "stock", 0.004, [57.0, 58.0, 57.5]),
    "full_stock": ("oqc_full", "stock", 0.008, [59.3, 59.8, 59.7]),
}


def test_the_gains_under_the_two_starts_are_paired_whatever_rates_were_chosen(tmp_path):
    contrasts = [("full", "afbo"), ("full_stock", "afbo_stock")]
    write_tuned(tmp_path, "long", BOTH_STARTS, contrasts=contrasts)
    claims = claims_in(tmp_path)
    (found,) = claims["10"].evidence
    expected = stats.ttest_rel([2.3, 1.8, 2.2], [0.2, -0.1, 0.2]).confidence_interval(1 - 0.05 / 2)
    assert found.parts[0].estimate.interval == pytest.approx(expected)
    assert (found.verdict, found.exploratory) == ("supported", True)
    assert {each.source.title for each in claims["1"].evidence} == {"long", "long, stock start"}
    (headline,) = headlines(collect(tmp_path).views)
    assert [cell for cell in headline.table.rows[0] if "±" in cell][:2] == ["61.00 ± 1.00", "57.50 ± 0.50"]


@pytest.mark.parametrize(("done", "lacking"), [("plain", "stock"), ("stock", "plain")])
def test_the_start_that_has_no_runs_is_the_one_to_run(tmp_path, done, lacking):
    rows = {"plain": [AFBO, FULL], "stock": [config(name, ffn__init="stock") for name in ("afbo", "oqc_full")]}
    for name, (afbo, full) in rows.items():
        sim.study(name, {"afbo": afbo, "full": full}, seeds=5).write(tmp_path)
    write_means(tmp_path, *zip(rows[done], (60, 61), strict=True))
    (found,) = claims_in(tmp_path)["10"].evidence
    assert (found.verdict, found.source.view.key) == ("not run", lacking)


def test_the_leaderboard_is_ranked_and_is_evidence(tmp_path):
    rows = {
        "geglu": ("geglu", None, 0.004, [70.0, 70.0, None]),
        "afbo": ("afbo", None, 0.004, [60.0, 61.0, 62.0]),
        "oqc_full": ("oqc_full", None, 0.008, [65.0, 66.1, 66.9]),
    }
    write_tuned(tmp_path, "leaderboard", rows)
    found = collection.collect(tmp_path, of_paper=is_of_paper)
    assert [row.name for row in found.views[0].rows] == ["oqc_full", "afbo", "geglu"]
    (evidence,) = judge(found)[0].evidence
    assert (evidence.verdict, evidence.exploratory) == ("supported", True)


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
    rows += [(config(variant, ffn__init="stock"), gain) for variant, gain in (("afbo", -8), ("oqc_full", 8))]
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
    assert len(verdicts) == 15 and set(verdicts.values()) == {"supported" if sign > 0 else "contradicted"}


@pytest.mark.parametrize(
    ("top1s", "fields", "reason"),
    [
        ([70.0], {}, "one seed"),
        (around(70), {}, "no spread"),
        ([70.0, 70.3, 70.1, None], {}, "runs diverged"),
        ([None, None, None], {}, "runs diverged"),
        ([70.0, 70.3, 70.1], {"fingerprint": "other"}, "different data"),
        ([59.4, 60.5, 61.6], {}, "34 seeds"),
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
        (config("oqc_full", ffn__init="stock"), AFBO),
        (FULL, config("afbo", ffn__spatial=False)),
    ],
)
def test_rows_are_found_by_identity_and_not_by_name(tmp_path, ours, theirs):
    sim.study("study", {"afbo": theirs, "oqc_full": ours}, paper=True).write(tmp_path)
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
    sim.study("study", {"a": AFBO, "b": FULL}, contrasts=[("b", "a")], paper=paper).write(tmp_path)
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
    sim.study("another", rows).write(tmp_path)
    sim.study("main", rows, contrasts=[("b", "a")]).write(tmp_path)
    write_runs(tmp_path, AFBO, around(60))
    write_runs(tmp_path, FULL, [70.0, 70.3, 70.1])
    assert [evidence.source.title for evidence in claims_in(tmp_path)["1"].evidence] == ["main"]


def test_a_finished_study_without_analyses_is_not_called_unrun(tmp_path):
    sim.study("check", {"oqc_lr": LR}, seeds=2).write(tmp_path)
    assert "oqc sweep check" in claim_table(claims_in(tmp_path)["5"]).text()
    write_runs(tmp_path, LR, [60.0, 61.0])
    assert "oqc sweep check" not in claim_table(claims_in(tmp_path)["5"]).text()


def test_the_glance_shows_the_comparison_that_contradicts_a_claim(tmp_path):
    write_runs(tmp_path, AFBO, [60.0, 60.0, 60.0])
    write_runs(tmp_path, FULL, [62.0, 64.0, 66.0])
    write_runs(tmp_path, LR, [58.4, 60.0, 61.6])
    verdict, shown, deciding, *_ = glance_table([claims_in(tmp_path)["2a"]]).rows[0][-1]
    assert verdict.startswith("contradicted") and shown.startswith("+0.00 [") and "−3.00 [" in deciding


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
    assert len({each.source.title for each in claims_in(tmp_path)["2b"].evidence}) == 3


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


@pytest.mark.slow
def test_the_studies_that_ship_bear_on_every_claim_at_the_papers_size(tmp_path):
    """Holds the variants' definitions here against the real configs."""
    studies = list(map(load_study, ("cifar100", "cifar100_stock", "tinyimagenet", "rank_sweep")))
    claims = judge(collection.collect(tmp_path, unstarted=studies, of_paper=is_of_paper))
    for claim in claims:
        complete = [e for e in claim.evidence if all(row for part in e.parts for row in part.rows)]
        assert any(evidence.source.at_paper_size for evidence in complete), claim.statement
