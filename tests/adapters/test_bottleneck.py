"""`oqc.choose_bottleneck`, with made-up scores."""

import math

import pytest

import oqc
from tests.adapters.architectures import ARCHITECTURES

build = ARCHITECTURES["bert"].build


def size_of(model):
    return oqc.describe_adapters(model).adapters[0]["size"]


@pytest.mark.parametrize(
    ("scores", "options", "chosen", "tried"),
    [
        ([80, 88, 88.4, 99], {}, 2, 3),
        ([80, 70, 99, 99], {}, 1, 2),
        ([80, 82, math.nan, 99], {}, 2, 3),
        ([80, 82, 84, 86], {}, 8, 4),
        ([9, 5, 4.9, 1], {"higher_is_better": False}, 2, 3),
    ],
)
def test_it_stops_when_growing_gains_too_little(scores, options, chosen, tried):
    by_size, scored = dict(zip((1, 2, 4, 8), scores, strict=True)), []

    def score(model):
        scored.append(model)
        return by_size[size_of(model)]

    model, table = oqc.choose_bottleneck(build, score, "houlsby", tolerance=0.5, sizes=[8, 1, 4, 2], **options)
    assert size_of(model) == chosen and model in scored and table["size"][table.chosen].tolist() == [chosen]
    assert table.score.tolist() == pytest.approx(scores[:tried], nan_ok=True)
    assert table.trainable.tolist() == [4 * (65 * size + 32) + 66 for size in (1, 2, 4, 8)[:tried]]


def test_the_default_sizes_end_at_the_models_width():
    assert oqc.choose_bottleneck(build, size_of, tolerance=1, layers=[0]).table["size"].tolist() == [4, 16]


@pytest.mark.parametrize(
    ("score", "options", "cause"),
    [
        (pytest.fail, {"sizes": [4, 64]}, "32"),
        (pytest.fail, {"reduction_factor": 4}, "sizes="),
        (lambda model: {"accuracy": 1}, {}, "one number"),
        (lambda model: math.nan, {}, "learning rate"),
    ],
)
def test_bad_input_is_explained(score, options, cause):
    with pytest.raises(oqc.OQCError, match=cause):
        oqc.choose_bottleneck(build, score, tolerance=1, **options)
