"""Which classes a model gets right, and what it takes the others for."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import torch
from torch import nn

from oqc.analysis.observe import device_of, evaluating
from oqc.files import csv_safe, write_atomically
from oqc.tasks.images.analysis.confusion_figure import draw_confusion
from oqc.tasks.images.analysis.pictures import FORMATS, rendered
from oqc.tasks.images.data.dataset import Split

MOST_CLASSES = 1_000  # in the matrix, which grows with their square


@dataclass(frozen=True)
class Confusion:
    classes: Sequence[str]
    pairs: Counter[tuple[int, int]]  # images, by true and predicted class

    @classmethod
    def of(cls, model: nn.Module, split: Split, classes: Sequence[str], batch_size: int) -> "Confusion":
        with evaluating(model):
            answers = [model(batch.to(device_of(model))).argmax(1) for batch in split.images.split(batch_size)]
        return cls(classes, Counter(zip(split.labels.tolist(), torch.cat(answers).tolist(), strict=True)))

    @property
    def top1(self) -> float:
        return 100 * sum(self.pairs[label, label] for label in range(len(self.classes))) / self.pairs.total()

    def by_class(self) -> pd.DataFrame:
        """Accuracy and precision are in percent. They are missing for a class without images or without predictions."""
        images, answers, mistaken_for = Counter[int](), Counter[int](), dict[int, str]()
        for (true, answer), count in sorted(self.pairs.items(), key=lambda pair: (-pair[1], pair[0])):
            images[true] += count
            answers[answer] += count
            if answer != true:
                mistaken_for.setdefault(true, self.classes[answer])
        labels = range(len(self.classes))
        table = pd.DataFrame({"class": self.classes, "images": [images[label] for label in labels]})
        table["correct"] = [self.pairs[label, label] for label in labels]
        table["accuracy"] = 100 * table["correct"] / table["images"]
        table["precision"] = 100 * table["correct"] / pd.Series([answers[label] for label in labels])
        table["most_mistaken_for"] = [mistaken_for.get(label, "") for label in labels]
        return table

    def matrix(self) -> pd.DataFrame:
        """Count images, with a row for each true class. Of very many classes, keep those with the most mistakes."""
        table = self.by_class()
        labels = sorted((table["images"] - table["correct"]).nlargest(MOST_CLASSES).index)
        names = [self.classes[label] for label in labels]
        return pd.DataFrame([[self.pairs[true, answer] for answer in labels] for true in labels], names, names)

    def write(self, folder: Path) -> None:
        table, matrix = self.by_class(), self.matrix()
        accuracy = table.map(csv_safe).to_csv(index=False, float_format="%.2f", lineterminator="\n")
        counts = matrix.rename(index=csv_safe, columns=csv_safe).to_csv(index_label="true", lineterminator="\n")
        write_atomically(folder / "accuracy.csv", accuracy)
        write_atomically(folder / "confusion.csv", counts)
        figure = draw_confusion(matrix, table.set_index("class")["images"])
        for kind in FORMATS:
            write_atomically(folder / f"confusion.{kind}", rendered(figure, kind))
