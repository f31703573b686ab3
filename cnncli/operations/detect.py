"""`detect`: objects with bounding boxes and, given depth, distances."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cnncli.analysis.object_distances import measure_distances
from cnncli.core.errors import UsageError
from cnncli.core.frame import Frame
from cnncli.core.results import DepthMap, Detections, StoredDetections
from cnncli.core.strips import Array
from cnncli.models.class_names import UNUSED
from cnncli.operations.classes import parse_classes, resolve_class_ids
from cnncli.operations.depth_source import DepthSource
from cnncli.operations.models import check_tile_side, create_network
from cnncli.operations.objects import (
    ObjectOperation,
    check_min_score,
    create_mask_model,
    create_word_network,
)
from cnncli.options.models import DetectOptions

WEAK_FACTOR = 0.4


@dataclass(frozen=True)
class Detect(ObjectOperation):
    depth: DepthSource | None
    is_tracked: bool = False  # whether `track` follows, which needs candidates
    result_type = Detections

    @property
    def title(self) -> str:  # type: ignore[override]
        return f"objects, by {self.model_name}"

    @property
    def depth_source(self) -> DepthSource | None:
        return self.depth

    def compute_results(self, frames: Sequence[Frame]) -> list[Detections]:
        depth_maps = [self._get_metres(frame) for frame in frames]  # first, so that a bad map fails early
        batch = self.detect_objects(frames, WEAK_FACTOR if self.is_tracked else 1)
        labels = self.network.get_known_labels()
        class_ids = resolve_class_ids(self.requested_classes, labels, self.network.model)
        categories = {
            id: labels[id] for id in sorted(class_ids or range(len(labels))) if labels[id] != UNUSED
        }
        results = []
        for frame, detections, metres in zip(frames, batch, depth_maps, strict=True):
            if metres is not None:  # before classes are dropped, since any object may occlude another
                detections = replace(
                    detections, distances=_measure_distances(detections, metres, frame.image.size)
                )
            if class_ids and not self.is_tracked:  # a track's class is known only after its vote
                detections = detections.select(np.isin(detections.class_ids, class_ids))
            if self.mask_model:
                detections = self.add_object_masks(frame.image.values, detections)
            detections = replace(detections, categories=categories)
            results.append(attach_candidates(detections) if self.is_tracked else detections)
        return results

    def apply(self, frames: Sequence[Frame]) -> list[Frame]:
        if not isinstance(image := frames[0].image, StoredDetections):
            check_min_score(self.min_score)
            return super().apply(frames)
        if self.mask_model or self.depth or self.requested_classes or self.network.model.task == "find":
            raise UsageError(
                "a file of detections has only boxes, so it takes no --masks, --depth, --classes or --find"
            )
        min_score = image.default_min_score if self.min_score is None else self.min_score
        return [
            frames[0].with_result(
                attach_candidates(replace(image.objects, is_weak=image.objects.scores < min_score))
            )
        ]

    def _get_metres(self, frame: Frame) -> Array | None:
        """Return the map of --depth, or else an earlier stage's depth if that is in metres."""
        if self.depth:
            location = frame.image.context.location
            if location and (location.frame or not location.is_only_input) and not self.depth.is_directory:
                raise UsageError(
                    "--depth names one map, but there are several images; name a directory of maps"
                )
            return self.depth.read_metres(frame.image)
        depth_map = frame.find_result(DepthMap)
        if not (depth_map and depth_map.is_metres):
            return None
        metres = depth_map.values.to_array()
        return np.where(metres > 0, metres, np.float32("nan"))


def _measure_distances(objects: Detections, metres: Array, size: tuple[int, int]) -> Array:
    """Weak boxes are mostly duplicates, so they must not count as occluding the others."""
    assert objects.is_weak is not None
    distances = np.full(len(objects), np.nan)
    distances[~objects.is_weak] = measure_distances(objects.boxes[~objects.is_weak], metres, size)
    return distances


def attach_candidates(candidates: Detections) -> Detections:
    """Return the objects that `detect` reports, with all of `candidates` for the tracker."""
    assert candidates.is_weak is not None
    is_reported = ~candidates.is_weak & np.isin(candidates.class_ids, list(candidates.categories))
    return replace(candidates.select(is_reported), candidates=candidates)


def build(options: DetectOptions) -> Detect:
    check_min_score(options.min_score)
    check_tile_side(options.tile)
    if options.mask_model is not None and not options.masks:
        raise UsageError("--mask-model is for --masks, which is not given")
    if options.depth_unit is not None and options.depth is None:
        raise UsageError("--depth-unit is for the depth map of --depth, which is not given")
    network = create_network("detect", options) if options.find is None else create_word_network(options)
    classes = parse_classes(options.classes)
    source = None
    if options.depth is not None:
        source = DepthSource.from_option("--depth", options.depth, options.depth_unit)
    if network.declared_labels:  # an unknown class fails before any download
        resolve_class_ids(classes, network.declared_labels, network.model)
    mask_model = create_mask_model(options, options.mask_model) if options.masks else None
    return Detect(network, classes, options.min_score, mask_model, options.tile, source)
