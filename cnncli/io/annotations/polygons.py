"""Converting between instance masks and polygons."""

from collections.abc import Sequence

import cv2
import numpy as np

from cnncli.core.masks import InstanceMask
from cnncli.core.strips import Array

Part = list[Array]  # rings of N x 2 points: an outline, and then its holes
MAX_BRIDGE_CANDIDATES = 500


def trace_centers(pixels: Array) -> list[Part]:
    """Return outlines through the centers of the boolean region's border pixels."""
    contours, hierarchy = cv2.findContours(
        np.ascontiguousarray(pixels).view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE
    )
    parts: dict[int, Part] = {}
    for index, contour in enumerate(contours):
        parent = hierarchy[0, index, 3]
        part = parts.setdefault(index if parent < 0 else parent, [])
        part.insert(0 if parent < 0 else len(part), contour[:, 0])
    return list(parts.values())


def trace_edges(mask: InstanceMask) -> list[Part]:
    """Return outlines along the edges of the mask's pixels, which enclose exactly its area."""
    doubled = mask.to_array().repeat(2, axis=0).repeat(2, axis=1)
    return [
        [_drop_repeats((ring + 1) // 2) + mask.box[:2] for ring in part] for part in trace_centers(doubled)
    ]


def _drop_repeats(ring: Array) -> Array:
    return np.asarray(ring[(ring != np.roll(ring, 1, axis=0)).any(axis=1)])


def join_rings(rings: Sequence[Array]) -> Array:
    """Return one ring, in which a line of no width leads to each further ring and back."""
    joined = rings[0]
    for ring in rings[1:]:
        own_step, other_step = (1 + len(points) // MAX_BRIDGE_CANDIDATES for points in (joined, ring))
        distances = np.square(joined[::own_step, None] - ring[::other_step].astype(float)).sum(axis=2)
        own, other = np.multiply(
            np.unravel_index(distances.argmin(), distances.shape), [own_step, other_step]
        )
        joined = np.concatenate([joined[: own + 1], ring[other:], ring[: other + 1], joined[own:]])
    return joined


def fill_polygons(polygons: Sequence[Array], size: tuple[int, int]) -> InstanceMask:
    """Rasterize the union of `polygons` by COCO's rule, in which a pixel is a unit square."""
    from pycocotools import mask as coco_mask

    rles = coco_mask.frPyObjects([polygon.ravel().tolist() for polygon in polygons], *size)
    return InstanceMask.from_rle(coco_mask.merge(rles))
