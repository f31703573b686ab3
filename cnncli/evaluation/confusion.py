"""Segmentation metrics from a confusion matrix."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from cnncli.core.strips import Array
from cnncli.masks.legend import UNLABELLED


@dataclass
class Confusion:
    """Pixel counts by true class and predicted class."""

    counts: Counter[tuple[int, int]] = field(default_factory=Counter)

    @classmethod
    def from_cross_table(cls, table: Array, true_ids: Array, predicted_ids: Array) -> "Confusion":
        """The ids label the rows and columns of `table`. An UNLABELLED prediction counts as wrong."""
        confusion = cls()
        rows, columns = np.nonzero(table)
        cells = zip(true_ids[rows].tolist(), predicted_ids[columns].tolist(), strict=True)
        for cell, count in zip(cells, table[rows, columns].tolist(), strict=True):
            if cell[0] != UNLABELLED:
                confusion.counts[cell] += count
        return confusion

    def compute_ious(self, classes: Collection[int] | None = None) -> dict[int, float]:
        """Return the intersection over union of each class in the ground truth or the prediction."""
        union = Counter[int]()
        for cell, count in self.counts.items():
            union.update(dict.fromkeys(cell, count))
        ids = sorted(id for id in union if id != UNLABELLED and (classes is None or id in classes))
        return {id: self.counts[id, id] / union[id] for id in ids}

    def to_matrix(self, ids: Collection[int]) -> list[list[int]]:
        """Return the counts with a row for each true class, and a column for each predicted one."""
        return [[self.counts[true, predicted] for predicted in ids] for true in ids]

    def compute_miou(self, classes: Collection[int] | None = None) -> float | None:
        ious = self.compute_ious(classes)
        return sum(ious.values()) / len(ious) if ious else None

    def compute_accuracy(self, classes: Collection[int] | None = None) -> float | None:
        """Return the fraction of labelled pixels that are correct, or None if none is labelled."""
        cells = {cell: count for cell, count in self.counts.items() if classes is None or cell[0] in classes}
        correct = sum(count for (true, predicted), count in cells.items() if true == predicted)
        return correct / sum(cells.values()) if cells else None


def normalize_class_name(name: str) -> str:
    """Return a key that is equal for `Traffic_Light` and `traffic light`."""
    return " ".join(name.casefold().replace("_", " ").replace("-", " ").split()) or name
