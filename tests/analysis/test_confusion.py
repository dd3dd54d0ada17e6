import csv
from collections import Counter

import pytest
import torch
from sklearn.metrics import confusion_matrix, precision_score, recall_score

from oqc.tasks.images.analysis import confusion as module
from oqc.tasks.images.analysis.confusion import Confusion
from oqc.tasks.images.analysis.confusion_figure import draw_confusion

# No image of the last class, and no answer for the third.
PETS = Confusion(["cat", "=1+1", "$a,^$", "NA"], Counter({(0, 0): 3, (0, 1): 1, (1, 1): 2, (2, 0): 1, (2, 3): 2}))


def test_the_figures_are_scikit_learns(small_model, split):
    model = small_model("oqc_lr")
    found, labels = Confusion.of(model, split, model.classes, batch_size=7), range(10)
    answers = model(split.images).argmax(1)
    assert found.matrix().to_numpy().tolist() == confusion_matrix(split.labels, answers, labels=labels).tolist()
    for column, score in (("accuracy", recall_score), ("precision", precision_score)):
        expected = 100 * score(split.labels, answers, labels=labels, average=None, zero_division=torch.nan)
        assert found.by_class()[column].to_numpy() == pytest.approx(expected, nan_ok=True)


def test_names_stay_text_and_what_is_undefined_stays_empty(tmp_path):
    PETS.write(tmp_path)
    accuracy, matrix = (
        list(csv.reader((tmp_path / f"{name}.csv").read_text().splitlines())) for name in ("accuracy", "confusion")
    )
    assert accuracy[1:] == [
        ["cat", "4", "3", "75.00", "75.00", "'=1+1"],
        ["'=1+1", "2", "2", "100.00", "66.67", ""],
        ["$a,^$", "3", "0", "0.00", "", "NA"],
        ["NA", "0", "0", "", "0.00", ""],
    ]
    assert (matrix[0], matrix[3]) == (["true", "cat", "'=1+1", "$a,^$", "NA"], ["$a,^$", "1", "0", "0", "2"])


def test_a_name_that_the_font_lacks_shows_as_its_row():
    found = Confusion(["größe", "猫"], Counter({(0, 0): 1, (1, 0): 1}))
    [ax] = draw_confusion(found.matrix(), found.by_class().set_index("class")["images"]).axes
    assert [label.get_text() for label in ax.get_xticklabels()] == ["größe", "#2"]


def test_of_very_many_classes_the_worst_are_shown_with_their_true_shares(monkeypatch):
    monkeypatch.setattr(module, "MOST_CLASSES", 2)
    [ax] = draw_confusion(PETS.matrix(), PETS.by_class().set_index("class")["images"]).axes
    assert [label.get_text() for label in ax.get_yticklabels()] == ["cat", "$a,^$"]
    assert ax.images[0].get_array().flatten().tolist() == pytest.approx([75, 0, 100 / 3, 0])
    assert {text.get_position(): text.get_text() for text in ax.texts} == {(0, 0): "3", (0, 1): "1"}
