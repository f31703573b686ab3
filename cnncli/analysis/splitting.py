"""Separating round objects that touch, by a watershed of the distance transform."""

import cv2
import numpy as np

from cnncli.core.strips import Array

MAX_ROUND_AREA = 1.25  # in areas of its largest inscribed circle; such a region is one object
MAX_NECK_RATIO = 0.88  # two objects meet in a neck that is narrower than this much of the smaller one
MIN_RADIUS_RATIO = 0.3  # of the largest part; a smaller one is a bump
MIN_RADIUS = 2
MAX_HOLE_FRACTION, MIN_SPECKLE_SOLIDITY = 0.03, 0.85


def split_region(pixels: Array) -> Array | None:
    """Return an id from 1 for each part of a boolean region, or None if it is one object."""
    solid = _fill_small_holes(np.pad(pixels, 1))
    distances = cv2.distanceTransform(solid.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    radius = distances.max()
    if radius < MIN_RADIUS or np.count_nonzero(solid) < MAX_ROUND_AREA * np.pi * radius**2:
        return None
    from skimage.morphology import local_maxima, reconstruction
    from skimage.segmentation import watershed

    distances = cv2.GaussianBlur(distances, (0, 0), 0.7) * solid
    # Lowering each peak and flooding it again merges those that no narrow neck separates.
    plateaus = reconstruction(MAX_NECK_RATIO * distances, distances)
    is_marker = local_maxima(plateaus) & (plateaus > MIN_RADIUS_RATIO * plateaus.max())
    marker_count, markers = cv2.connectedComponents(is_marker.view(np.uint8))
    if marker_count <= 2:  # with the background
        return None
    return np.asarray(watershed(-distances, markers, connectivity=2)[1:-1, 1:-1] * pixels)


def _fill_small_holes(pixels: Array) -> Array:
    """A speckle is convex, unlike the gap between three touching objects."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats((~pixels).view(np.uint8), connectivity=4)
    areas = stats[:, cv2.CC_STAT_AREA]
    is_solid = areas < MAX_HOLE_FRACTION * np.count_nonzero(pixels)
    is_solid[0], is_solid[labels[0, 0]] = True, False
    for label in np.flatnonzero(is_solid)[1:]:
        left, top, width, height = stats[label, :4]
        hole = (labels[top : top + height, left : left + width] == label).view(np.uint8)
        hull = cv2.fillConvexPoly(np.zeros_like(hole), cv2.convexHull(cv2.findNonZero(hole)), (1,))
        is_solid[label] = areas[label] >= MIN_SPECKLE_SOLIDITY * np.count_nonzero(hull)
    return np.asarray(is_solid[np.asarray(labels, int)])
