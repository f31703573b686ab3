"""Merging the objects of overlapping tiles: cut ones are joined, and repeated ones are kept once."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cnncli.analysis.boxes import compute_areas, compute_ious, intersect_boxes
from cnncli.core.geometry import Box
from cnncli.core.results import Detections
from cnncli.core.strips import Array

MIN_SHARED_IOU = 0.5  # of two boxes, within the area that both their tiles cover
BORDER_MARGIN = 0.015  # of a tile's side: a box this close to its border may be cut
MIN_COVERAGE = 0.7


def merge_tiles(
    parts: Sequence[Detections], windows: Sequence[Box], image_size: tuple[int, ...]
) -> Detections:
    """`parts` has the objects of each of `windows`, in the image's coordinates. A window may be the image."""
    objects = Detections.concatenate(parts)
    window_array = np.array(windows, float)
    owners = np.repeat(np.arange(len(parts)), list(map(len, parts)))
    interiors = _get_interiors(window_array, image_size)
    is_cut = ~_is_inside(objects.boxes, interiors[owners])

    boxes, best_indices, is_joined = [], [], []
    for members in _cluster_matches(parts, window_array, owners):
        whole_members = members[~is_cut[members]]
        best = members[objects.scores[members].argmax()]
        if len(whole_members):
            box = objects.boxes[whole_members[objects.scores[whole_members].argmax()]]
        else:
            box = np.concatenate(
                [objects.boxes[members, :2].min(axis=0), objects.boxes[members, 2:].max(axis=0)]
            )
        boxes.append(box)
        best_indices.append(best)
        is_joined.append(not len(whole_members))
    merged = replace(objects.select(np.array(best_indices, int)), boxes=np.reshape(boxes, (-1, 4)).round(1))

    is_kept, areas = np.ones(len(merged), bool), compute_areas(merged.boxes)
    is_tile = compute_areas(window_array) < np.prod(image_size)
    for index in np.flatnonzero(is_joined):
        box = merged.boxes[index]
        is_covering = compute_areas(intersect_boxes(box, merged.boxes)) > MIN_COVERAGE * areas[index]
        is_part = (is_covering & (areas > areas[index]) & (merged.class_ids == merged.class_ids[index])).any()
        # A tile that saw all of this area, and no such object, outvotes one that saw a fragment.
        is_kept[index] = not (is_part or _is_inside(box, interiors[is_tile]).any())
    merged = merged.select(is_kept)
    return merged.select(np.argsort(-merged.scores, kind="stable"))


def _get_interiors(windows: Array, image_size: tuple[int, ...]) -> Array:
    """Return the windows without a margin at each side that is not the image's own border."""
    is_outer = windows == [0, 0, image_size[1], image_size[0]]
    margins = BORDER_MARGIN * (windows[:, 2:] - windows[:, :2])
    return np.where(is_outer, [-np.inf, -np.inf, np.inf, np.inf], windows + np.hstack([margins, -margins]))


def _is_inside(boxes: Array, windows: Array) -> Array:
    return np.asarray(
        ((boxes[..., :2] >= windows[..., :2]) & (boxes[..., 2:] <= windows[..., 2:])).all(axis=-1)
    )


def _cluster_matches(parts: Sequence[Detections], windows: Array, owners: Array) -> list[Array]:
    """Group each object's box indices, best matches first. A tile gives at most one to a group."""
    offsets = np.searchsorted(owners, np.arange(len(parts)))
    matches = []
    for first, part in enumerate(parts):
        shared_windows = intersect_boxes(windows[first], windows[:first])
        for second in np.flatnonzero(compute_areas(shared_windows)).tolist() if len(part) else ():
            other, shared = parts[second], shared_windows[second]
            ious = compute_ious(intersect_boxes(part.boxes, shared), intersect_boxes(other.boxes, shared))
            is_match = (ious > MIN_SHARED_IOU) & np.equal.outer(part.class_ids, other.class_ids)
            for row, column in zip(*np.nonzero(is_match), strict=True):
                matches.append((ious[row, column], int(offsets[first] + row), int(offsets[second] + column)))

    clusters = [[index] for index in range(len(owners))]
    for _, first, second in sorted(matches, reverse=True):
        if set(owners[clusters[first]]).isdisjoint(owners[clusters[second]]):
            joined = clusters[first] + clusters[second]
            for index in joined:
                clusters[index] = joined
    return [np.array(cluster) for index, cluster in enumerate(clusters) if cluster[0] == index]
