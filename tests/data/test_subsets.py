import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from oqc.errors import OQCError
from oqc.tasks.images.data.dataset import Dataset, Split
from oqc.tasks.images.data.subsets import select


def dataset(train, test=(0, 1)):
    """Each image is its own position; test images start at 200."""

    def split(labels, start):
        return Split(
            torch.arange(start, start + len(labels), dtype=torch.uint8).view(-1, 1, 1, 1),
            torch.tensor(labels),
        )

    return Dataset("toy", ["a", "b", "c"], split(train, 0), split(test, 200), (0, 0, 0), (1, 1, 1), "0" * 16, False)


def chosen(data, train_subset=None, test_subset=None, holdout=0.0):
    splits = select(data, train_subset=train_subset, test_subset=test_subset, holdout=holdout)
    return [split.images.flatten().tolist() for split in splits]


def test_worked_example():
    data = dataset([0, 0, 1, 0, 2, 1, 0, 2, 1, 1, 2, 2], [0, 0, 1])
    assert chosen(data, train_subset=4, test_subset=2) == [[0, 1, 2, 4], [200, 202]]
    assert chosen(data, holdout=0.25) == [[0, 1, 2, 3, 4, 5, 7, 8, 10], [6, 9, 11]]
    assert chosen(data, train_subset=3, test_subset=3, holdout=0.5) == [[0, 2, 4], [3, 8, 10]]


def test_nothing_is_copied_when_nothing_is_cut():
    data = dataset([0, 1, 2])
    train, test = select(data, train_subset=3, test_subset=None, holdout=0)
    assert train is data.train and test is data.test


@settings(derandomize=True, deadline=None, database=None)
@given(labels=st.lists(st.integers(0, 2), min_size=2, max_size=60), draws=st.data())
def test_subsets_are_balanced_and_nested(labels, draws):
    count = draws.draw(st.integers(1, len(labels) - 1))
    small, large = (chosen(dataset(labels), train_subset=n)[0] for n in (count, count + 1))
    taken = [[labels[n] for n in small].count(label) for label in range(3)]
    assert len(small) == count and set(small) < set(large)
    assert all(taken[label] >= min(max(taken) - 1, labels.count(label)) for label in range(3))


@settings(derandomize=True, deadline=None, database=None)
@given(labels=st.permutations([0] * 10 + [1] * 20 + [2]), holdout=st.floats(0.05, 0.99))
def test_holdout_divides_train_and_leaves_every_class_an_image(labels, holdout):
    train, held = select(dataset(labels), train_subset=None, test_subset=None, holdout=holdout)
    positions = torch.cat([train.images, held.images]).flatten().tolist()
    assert sorted(positions) == list(range(31))
    assert torch.cat([train.labels, held.labels]).tolist() == [labels[n] for n in positions]
    assert set(train.labels.tolist()) == {0, 1, 2}
    assert held.labels.bincount().tolist() == pytest.approx([10 * holdout, 20 * holdout], abs=1)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"train_subset": 7}, "train_subset=7 .* 6 train"),
        ({"train_subset": 0}, "train_subset=0"),
        ({"test_subset": 3}, "test_subset=3 .* 2 test"),
        ({"train_subset": 4, "holdout": 0.5}, "train_subset=4 .* 3 .*holdout=0.5"),
        ({"test_subset": 4, "holdout": 0.5}, "test_subset=4 .* 3 .*holdout=0.5"),
        ({"holdout": 0.01}, "holdout=0.01"),
        ({"holdout": 1}, "holdout=1"),
    ],
)
def test_impossible_numbers(values, message):
    with pytest.raises(OQCError, match=message):
        chosen(dataset([0, 1, 2] * 2), **values)
