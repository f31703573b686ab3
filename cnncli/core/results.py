"""The typed results of models. Each defines its JSON fields; `render/` draws them."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, NotRequired, TypedDict

import cv2
import numpy as np

from cnncli.core.colors import Color
from cnncli.core.geometry import Box
from cnncli.core.masks import CocoRle, InstanceMask
from cnncli.core.pixels import upsample
from cnncli.core.regions import Regions
from cnncli.core.strips import Array, Strips
from cnncli.core.values import Kind, Raster

METRES = "m"
PROMPTED_LABEL = "object"  # of one that a point or a box selects


class ClassFraction(TypedDict):
    id: int
    label: str
    share: float


class Prediction(TypedDict):
    id: int
    label: str
    probability: float


class Detection(TypedDict):
    id: int
    label: str
    score: float
    box: list[float]  # x0, y0, x1, y1
    track_id: NotRequired[int]
    distance: NotRequired[float | None]  # in metres, along the optical axis
    top: NotRequired[list[Prediction]]
    area: NotRequired[int]  # of the mask, in pixels
    mask: NotRequired[CocoRle]


class MissedWord(TypedDict):
    """A word of --find that found nothing, with its best score."""

    label: str
    score: float


@dataclass(frozen=True)
class Classes:
    """The meaning of a label map's ids."""

    names: tuple[str, ...]  # by id
    selected: tuple[int, ...] = ()  # the ids that --classes selects
    colors: tuple[Color | None, ...] = ()  # by id, where the user chose them

    @property
    def has_background(self) -> bool:
        return self.names[0].lower().strip("_") in ("background", "class 0")

    @property
    def provided_names(self) -> dict[int, str]:
        """The names by id, without the placeholders of unnamed classes."""
        return {id: name for id, name in enumerate(self.names) if name != f"class {id}"}

    @property
    def id_type(self) -> np.dtype[Any]:
        return np.min_scalar_type(len(self.names) - 1)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class LabelMap(Raster):
    """A class id for every pixel."""

    classes: Classes
    instances: "Detections | None" = None  # the objects from which it was painted
    scale_note: str | None = None  # the scale that a trained segmenter chose, for the summary

    @property
    def pixels(self) -> Strips:
        return self.values if self.classes.id_type == np.uint8 else self.values.astype(np.float32)

    @property
    def has_named_instances(self) -> bool:
        """Whether views show a detector's objects. Those of points and boxes each have a class instead."""
        if self.instances is None or 0 in self.classes.selected:
            return False
        return any(self.instances.labels != PROMPTED_LABEL)

    @property
    def exact(self) -> Strips:
        return self.values.astype(self.classes.id_type)

    def get_ids(self, size: tuple[int, ...]) -> Array:
        """Return the ids at `size`, which differs from their own after pooling."""
        ids = self.exact.to_array()
        return ids if ids.shape == size else upsample(ids, size)

    @functools.cached_property
    def class_fractions(self) -> list[ClassFraction]:
        """The classes that occur, each with its fraction of the pixels, largest first."""
        names = self.classes.names
        histograms = self.exact.map_strips(
            lambda ids: cv2.calcHist([ids], [0], None, [len(names)], [0, len(names)])
        )
        pixel_counts = np.sum(list(histograms), axis=0, dtype=np.int64).ravel()
        return [
            ClassFraction(id=int(id), label=names[id], share=float(pixel_counts[id] / self.values.size))
            for id in np.argsort(-pixel_counts, kind="stable")
            if pixel_counts[id]
        ]

    @property
    def json_fields(self) -> dict[str, Any]:
        instance_fields = {} if self.instances is None else self.instances.json_fields
        return {"classes": self.class_fractions, **instance_fields}


class Probabilities(Raster):
    """Class probabilities, which are always drawn from 0 to 1."""


class DepthFit(NamedTuple):
    """The residual of fitting a depth map to known distances."""

    error: float  # the mean of |fitted - known| / known, without the outliers
    point_count: int
    outlier_count: int


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class DepthMap(Raster):
    """Depth or inverse depth, depending on `kind`."""

    unit: str | None = None
    fit: DepthFit | None = None

    @property
    def is_metres(self) -> bool:
        return self.kind is Kind.DEPTH and self.unit == METRES

    @property
    def description(self) -> str:
        if self.kind is Kind.INVERSE_DEPTH:
            return "relative inverse depth: larger is nearer, no unit"
        unit = "metres" if self.is_metres else self.unit or "the model's own unit"
        return f"depth: larger is farther, in {unit}"

    @property
    def json_fields(self) -> dict[str, Any]:
        fields: dict[str, Any] = {"kind": self.kind.value}
        if self.unit:
            fields["unit"] = self.unit
        if self.fit:
            fields |= {
                "fit_error": self.fit.error,
                "points": self.fit.point_count,
                "strays": self.fit.outlier_count,
            }
        return fields


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class FeatureMaps(Raster):
    """The output of one layer."""

    channel_ids: tuple[int, ...] = ()  # in the layer, if only some were selected

    @property
    def json_fields(self) -> dict[str, Any]:
        return {"channels": list(self.channel_ids)} if self.channel_ids else {}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Heatmap(Raster):
    """Grad-CAM for one class, from 0 to 1."""

    prediction: Prediction
    crop_box: Box  # the part of the image that the classifier received

    @property
    def json_fields(self) -> dict[str, Any]:
        return {**self.prediction, "seen": list(self.crop_box)}


@dataclass(frozen=True)
class Classification:
    """The most probable classes of an image, best first."""

    predictions: list[Prediction]

    @property
    def json_fields(self) -> dict[str, Any]:
        return {"top": self.predictions}


class Tally(NamedTuple):
    """The lines and zones of `track`, and its counts up to one frame."""

    lines: Sequence[Array]
    zones: Sequence[Array]
    counts: dict[str, Any]  # the JSON fields


@dataclass(frozen=True, repr=False, eq=False)
class Detections:
    """Objects as parallel arrays, best first."""

    boxes: Array  # N x 4: x0, y0, x1, y1
    scores: Array
    class_ids: Array
    labels: Array
    distances: Array | None = None  # in metres; NaN where unknown
    classifications: Array | None = None  # of `Classification` objects, from a later `classify`

    masks: Array | None = None  # of `InstanceMask` objects
    missed_words: tuple[MissedWord, ...] = ()
    categories: Mapping[int, str] = field(default_factory=dict)  # the names of all possible classes, by id
    candidates: "Detections | None" = None  # for a tracker: with all classes, and with weak boxes
    is_weak: Array | None = None  # whether a score is below the threshold
    track_ids: Array | None = None
    trails: Array | None = None  # of tuples: a track's recent centers
    tally: Tally | None = None

    @classmethod
    def from_dicts(cls, objects: Sequence[Detection]) -> "Detections":
        distances = masks = None
        if any("distance" in detection for detection in objects):
            distances = np.array([detection.get("distance") for detection in objects], float)
        if rles := [detection["mask"] for detection in objects if "mask" in detection]:
            height, width = rles[0]["size"]
            empty = InstanceMask.from_array(np.zeros((1, 1), bool), (height, width))  # views then use the box
            masks = np.array(
                [InstanceMask.from_rle(entry["mask"]) if "mask" in entry else empty for entry in objects],
                object,
            )
        return cls(
            np.reshape([detection["box"] for detection in objects], (-1, 4)),
            np.array([detection["score"] for detection in objects], float),
            np.array([detection["id"] for detection in objects], int),
            np.array([detection["label"] for detection in objects], object),
            distances,
            masks=masks,
        )

    @classmethod
    def concatenate(cls, parts: "Sequence[Detections]") -> "Detections":
        names = (name for name, value in vars(parts[0]).items() if isinstance(value, np.ndarray))
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts]) for name in names
        }
        return replace(parts[0], **arrays)

    def __len__(self) -> int:
        return len(self.scores)

    def select(self, index: Array) -> "Detections":
        """Return the objects at `index`, which is a boolean mask or an array of indices."""
        arrays: dict[str, Any] = {
            name: value[index] for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        return replace(self, **arrays)

    def to_dicts(self) -> list[Detection]:
        objects = []
        for index, box in enumerate(self.boxes.tolist()):
            detection = Detection(
                id=int(self.class_ids[index]),
                label=self.labels[index],
                score=float(self.scores[index]),
                box=box,
            )
            if self.track_ids is not None:
                detection["track_id"] = int(self.track_ids[index])
            if self.distances is not None:
                distance = float(self.distances[index])
                detection["distance"] = None if np.isnan(distance) else distance
            if self.classifications is not None:
                detection["top"] = self.classifications[index].predictions
            if self.masks is not None:
                detection["area"] = self.masks[index].area
                detection["mask"] = self.masks[index].to_rle()
            objects.append(detection)
        return objects

    @property
    def json_fields(self) -> dict[str, Any]:
        missed_fields = {"not_found": list(self.missed_words)} if self.missed_words else {}
        return {"objects": self.to_dicts(), **missed_fields}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class StoredDetections(Raster):
    """A frame of a file of detections: a blank image, with the boxes that a detector would find."""

    objects: Detections
    default_min_score: float


Result = Raster | Classification | Detections | Regions
