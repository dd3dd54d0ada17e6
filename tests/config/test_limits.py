"""Absurd input is refused before it is expanded, and large input that somebody could mean is not."""

import os

import pytest
import torch

from oqc.config.compose import Template, compose_settings
from oqc.errors import OQCError
from oqc.training.memory import check_memory, explaining_lack_of_memory
from tests.config.conftest import settings_of

HUNDRED = list(range(1, 101))
STUDY = "study: {seeds: [0], baseline: a, rows: {a: [], b: [ffn=mlp]}%s}"


def doubling(line):
    return "\n".join(["a0: &a0 x", *(line.replace("NEW", f"a{n + 1}").replace("OLD", f"a{n}") for n in range(60))])


@pytest.mark.parametrize(
    "words",
    [
        "seed=range(100000)",
        f"seed=shuffle(range({10**30}))",
        "optimizer.lr=range(0.1,1,1e-12)",
        "epochs=range(1,1000) batch_size=range(1,1000)",
        "epochs=range(1,1000) seed=range(1000)",
        "experiment=plain seed=range(30000)",
        "experiment=plain epochs=range(1,30000)",
        "experiment=searched",
    ],
)
def test_too_many_runs_are_refused_before_any_is_composed(write, monkeypatch, words):
    write("experiment/plain", STUDY % "")
    write(
        "experiment/searched", STUDY % f", search: {{grid: {dict.fromkeys(['epochs', 'batch_size', 'tag'], HUNDRED)}}}"
    )
    monkeypatch.setattr(Template, "settings", None)
    with pytest.raises(OQCError, match="50,000 runs"):
        settings_of(words)


def test_thousands_of_runs_are_planned():
    assert len({(run.variant, run.seed) for run in settings_of("ffn=mlp,afbo seed=range(1000)")}) == 2000


@pytest.mark.parametrize(
    "content",
    [
        "tag: " + "[" * 2000 + "]" * 2000,
        "".join(f"{' ' * depth}a:\n" for depth in range(500)),
        doubling("NEW: &NEW [*OLD, *OLD]"),
        doubling("NEW: &NEW {<<: [*OLD, *OLD]}"),
        doubling("NEW: ${OLD}${OLD}"),
        doubling("NEW: ${.OLD}${.OLD}"),
        "tag: &a [*a]",
        "tag: ${tag}",
        "defaults: [x, _self_]",
    ],
    ids=["lists", "mappings", "aliases", "merges", "references", "relative", "alias loop", "loop", "include loop"],
)
def test_a_file_that_is_too_deep_or_explodes_is_refused(write, content):
    write("experiment/x", content)
    with pytest.raises(OQCError, match=r"deep|large"):
        settings_of("experiment=x")


def test_ordinary_aliases_work(write):
    write("experiment/x", "epochs: &n 3\nbatch_size: *n")
    assert compose_settings(["experiment=x"]).batch_size == 3


@pytest.mark.parametrize(
    "words",
    [
        *(f"{key}={10**12}" for key in ("epochs", "batch_size", "model.width", "model.depth", "ffn.hidden")),
        "model.mlp_ratio=1e300",
        "model.width=65536",
        "ffn.gccm_groups=100000000",
        "ffn=moe ffn.experts=1000000",
        "tag=" + "[" * 2000 + "]" * 2000,
        "epochs=range(1,2,0)",
    ],
    ids=lambda words: words[:30],
)
def test_an_absurd_value_is_refused_by_its_key(words):
    with pytest.raises(OQCError, match=words.split()[-1].partition("=")[0]):
        settings_of(words)


@pytest.mark.parametrize("words", ["model.width=6144 model.depth=48", "model.depth=1000", "epochs=1000000"])
def test_the_largest_published_sizes_are_accepted(words):
    assert len(settings_of(f"{words} batch_size=1048576")) == 1


def test_a_model_that_cannot_fit_this_machine_is_refused(monkeypatch):
    monkeypatch.setattr(os, "sysconf", {"SC_PHYS_PAGES": 2**21, "SC_PAGE_SIZE": 4096}.get)  # 8 GiB
    large = compose_settings(["model.width=4096"])  # 1.6 billion parameters
    check_memory(large, "cuda")
    with pytest.raises(OQCError, match="19 GB"):
        check_memory(large, "cpu")


def test_a_failed_allocation_gets_a_message_and_other_errors_do_not():
    with pytest.raises(OQCError, match="micro_batch"), explaining_lack_of_memory():
        torch.empty(2**60, dtype=torch.uint8)
    with pytest.raises(RuntimeError), explaining_lack_of_memory():
        torch.ones(2) @ torch.ones(3)
