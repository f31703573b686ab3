"""The result of `measure`: regions as horizontal runs of pixels, with their properties."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from cnncli.core.strips import Array

PIXELS = "px"


@dataclass(frozen=True, repr=False, eq=False)
class Regions:
    """Parallel arrays with an element for each region, and the runs of all regions."""

    image_size: tuple[int, int]
    class_ids: Array
    properties: dict[str, Array]  # by JSON key
    runs: Array  # N x 4: the region's index, in ascending order, then y, x0 and x1
    class_names: Sequence[str] = ()  # by id
    categories: Mapping[int, str] = field(default_factory=dict)  # as for `Detections`
    unit: str = PIXELS  # of lengths; areas are in its square

    @classmethod
    def concatenate(cls, parts: "Sequence[Regions]") -> "Regions":
        first = parts[0]
        offsets = np.cumsum([0, *map(len, parts[:-1])])
        return replace(
            first,
            class_ids=np.concatenate([part.class_ids for part in parts]),
            properties={
                key: np.concatenate([part.properties[key] for part in parts]) for key in first.properties
            },
            runs=np.concatenate(
                [part.runs + np.array([offset, 0, 0, 0]) for part, offset in zip(parts, offsets, strict=True)]
            ),
        )

    def __len__(self) -> int:
        return len(self.class_ids)

    @cached_property
    def labels(self) -> list[str]:
        names = self.class_names
        return [names[id] if id < len(names) else f"class {id}" for id in self.class_ids.tolist()]

    def select(self, is_selected: Array) -> "Regions":
        runs = self.runs[is_selected[self.runs[:, 0]]]
        runs[:, 0] = (np.cumsum(is_selected) - 1)[runs[:, 0]]
        properties = {key: values[is_selected] for key, values in self.properties.items()}
        return replace(self, class_ids=self.class_ids[is_selected], properties=properties, runs=runs)

    def get_pixels(self, index: int) -> Array:
        """Return the boolean pixels of one region, within its box."""
        left, top, right, bottom = self.properties["box"][index].tolist()
        _, rows, starts, stops = self.runs[self._run_offsets[index] : self._run_offsets[index + 1]].T
        changes = np.zeros((bottom - top, right - left + 1), bool)
        changes[rows - top, starts - left] = True
        changes[rows - top, stops - left] = True
        return np.logical_xor.accumulate(changes[:, :-1], axis=1)

    @cached_property
    def _run_offsets(self) -> Array:
        return np.searchsorted(self.runs[:, 0], np.arange(len(self) + 1))

    @property
    def json_fields(self) -> dict[str, Any]:
        columns = {"id": self.class_ids.tolist(), "label": self.labels}
        for key, values in self.properties.items():
            is_finite = np.isfinite(values)
            columns[key] = (
                values if is_finite.all() else np.where(is_finite, values, np.array(None))
            ).tolist()
        columns["number"] = list(range(1, len(self) + 1))
        objects = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        return {"objects": objects, "unit": self.unit}
