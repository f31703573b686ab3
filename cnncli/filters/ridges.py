"""Converts a low-resolution edge probability map to lines at the image's full size.

Only the map's ridge points are upsampled, so a large image costs little more than a small one.
"""

from typing import NamedTuple

import cv2
import numpy as np

from cnncli.core.strips import Array

BLUR_SIGMA = 0.8  # in map pixels
MIN_POINTS = 8  # shorter lines are discarded as noise
MAX_SPUR_POINTS = 5  # side branches up to this length are pruned
BORDER_WIDTH = 5  # in map pixels
SEARCH_RADIUS = 1.25  # in map pixels: how far a line may move toward the image's edge
SAMPLE_COUNT = 11  # image samples along each normal, within that radius
MIN_STEP = 3  # in gray levels; without a larger step nearby, a line is not moved
SMOOTHING_ROUNDS = 4


class Ridges(NamedTuple):
    points: Array  # points x 2: subpixel x and y
    normals: Array  # points x 2
    links: Array  # 2 x links: the indices of adjacent points


def find_ridge_points(probability: Array, low: float, high: float) -> Ridges:
    """Find the ridges that stay above `low` and exceed `high` somewhere."""
    smooth = cv2.GaussianBlur(probability, (0, 0), BLUR_SIGMA, borderType=cv2.BORDER_REPLICATE)
    wide = cv2.GaussianBlur(smooth, (0, 0), 2 * BLUR_SIGMA, borderType=cv2.BORDER_REPLICATE)
    smooth, wide = (cv2.copyMakeBorder(values, 1, 1, 1, 1, cv2.BORDER_REPLICATE) for values in (smooth, wide))
    stride = smooth.shape[1]
    is_candidate = cv2.copyMakeBorder((probability > low).view(np.uint8), 1, 1, 1, 1, 0)
    indices = np.flatnonzero(is_candidate.view(bool))

    # A ridge's normal is the direction of greatest curvature.
    def compute_curvature(step: int) -> Array:
        return np.asarray(wide.take(indices - step) + wide.take(indices + step) - 2 * wide.take(indices))

    mixed_curvature = (compute_curvature(stride - 1) - compute_curvature(stride + 1)) / 2
    angles = np.arctan2(mixed_curvature, compute_curvature(stride) - compute_curvature(1)) / 2
    normals = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    # Each row or column that crosses a ridge has one maximum, so lines are connected and one pixel wide.
    is_vertical = abs(normals[:, 0]) > abs(normals[:, 1])
    steps = np.where(is_vertical, 1, stride)
    before, center, after = (smooth.take(indices + sign * steps) for sign in (-1, 0, 1))
    is_peak = (center > before) & (center >= after) & ~_is_along_border(indices, is_vertical, smooth.shape)
    shifts = (after - before)[is_peak] / (2 * (2 * center - before - after)[is_peak])
    indices, normals, is_vertical = indices[is_peak], normals[is_peak], is_vertical[is_peak]

    point_ids = np.full(smooth.size, -1, np.int32)
    point_ids[indices] = np.arange(len(indices))
    rows, columns = np.divmod(indices, stride)
    points = np.stack([columns - 1 + shifts * is_vertical, rows - 1 + shifts * ~is_vertical], axis=1)
    links = _remove_spurs(_find_links(point_ids, indices, stride), len(indices))
    lines = _find_components(links, len(indices))
    is_strong = np.bincount(lines, probability[rows - 1, columns - 1] > high, len(indices)) > 0
    is_kept = (is_strong & (np.bincount(lines, minlength=len(indices)) >= MIN_POINTS))[lines]
    return Ridges(points[is_kept], normals[is_kept], (np.cumsum(is_kept) - 1)[links[:, is_kept[links[0]]]])


def draw_lines(ridges: Ridges, image: Array, factor: int) -> Array:
    """Draw the ridges of a map that is downsampled by `factor`, snapped to the edges of `image`."""
    canvas = np.zeros(image.shape[:2], np.uint8)
    if not len(ridges.points):
        return canvas
    points = (ridges.points + 0.5) * factor - 0.5
    points += _compute_shifts(ridges, points, image, SEARCH_RADIUS * max(factor, 2))
    if SEARCH_RADIUS * factor > SAMPLE_COUNT / 2:  # the samples were over a pixel apart, so refine
        points += _compute_shifts(ridges, points, image, (SAMPLE_COUNT - 1) / 2)
    # An edge lies between two pixels. Bias toward one, or rounding would zigzag.
    ends = np.rint(points - 0.1).astype(np.int32).clip(0, np.array(canvas.shape[::-1], np.int32) - 1)
    cv2.polylines(canvas, ends[ridges.links.T], False, 255)  # type: ignore[call-overload]
    return canvas


def _is_along_border(indices: Array, is_vertical: Array, shape: tuple[int, ...]) -> Array:
    """Flag ridges parallel to a nearby border: scans and video frames often have a dark margin."""
    rows, columns = np.divmod(indices, shape[1])
    position, length = np.where(is_vertical, columns, rows), np.where(is_vertical, shape[1], shape[0])
    return np.asarray(np.minimum(position, length - 1 - position) <= BORDER_WIDTH)


def _remove_spurs(links: Array, count: int) -> Array:
    """Prune the short side branches that thinning leaves, without shortening the lines."""
    pruned = []
    for _ in range(MAX_SPUR_POINTS):
        is_tip = (np.bincount(links.ravel(), minlength=count) == 1)[links].any(axis=0)
        pruned.append(links[:, is_tip])
        links = links[:, ~is_tip]
    for tips in reversed(pruned):  # restore one branch at each line end
        is_end = (np.bincount(links.ravel(), minlength=count) == 1)[tips]
        is_growing = is_end.any(axis=0)
        roots = np.where(is_end[0], tips[0], tips[1])[is_growing]
        links = np.hstack([links, tips[:, is_growing][:, np.unique(roots, return_index=True)[1]]])
    return links


def _find_links(point_ids: Array, indices: Array, stride: int) -> Array:
    """Link each point to its neighbors, and bridge one-pixel gaps at line ends."""
    right, below, left = (point_ids[indices + step] for step in (1, stride, -1))
    neighbors = [
        right,
        below,
        np.where((right < 0) & (below < 0), point_ids[indices + stride + 1], -1),  # no redundant diagonal
        np.where((left < 0) & (below < 0), point_ids[indices + stride - 1], -1),
    ]
    links = np.hstack([[np.flatnonzero(neighbor >= 0), neighbor[neighbor >= 0]] for neighbor in neighbors])
    ends = np.flatnonzero(np.bincount(links.ravel(), minlength=len(indices)) <= 1)
    lines = _find_components(links, len(indices))
    ring = sorted(
        ((dy, dx) for dy in range(-3, 4) for dx in range(-3, 4) if 2 < dy**2 + dx**2 <= 10),
        key=lambda step: step[0] ** 2 + step[1] ** 2,
    )
    dy, dx = np.array(ring).T
    is_within = abs(indices[ends, None] % stride + dx - (stride - 1) / 2) < stride / 2
    near = np.where(is_within, point_ids.take(indices[ends, None] + dy * stride + dx, mode="clip"), -1)
    is_other = (near >= 0) & (lines[near] != lines[ends, None])
    has_other = is_other.any(axis=1)
    bridges = [ends[has_other], near[np.arange(len(ends)), is_other.argmax(axis=1)][has_other]]
    return np.hstack([links, np.unique(np.sort(bridges, axis=0), axis=1)]).astype(np.intp)


def _find_components(links: Array, count: int) -> Array:
    """Label each point with the lowest index in its connected component."""
    parents = np.arange(count)
    while True:
        roots = parents[links]
        is_apart = roots[0] != roots[1]
        if not is_apart.any():
            return parents
        roots, links = roots[:, is_apart], links[:, is_apart]
        parents[roots.max(axis=0)] = roots.min(axis=0)
        while not np.array_equal(grandparents := parents[parents], parents):
            parents = grandparents


def _compute_shifts(ridges: Ridges, points: Array, image: Array, radius: float) -> Array:
    """Return each point's offset to the steepest step along its normal, smoothed along its line."""
    offsets = np.linspace(-1, 1, SAMPLE_COUNT) * radius
    samples = np.rint(points[:, None] + offsets[:, None] * ridges.normals[:, None]).astype(np.intp)
    x, y = samples[..., 0].clip(0, image.shape[1] - 1), samples[..., 1].clip(0, image.shape[0] - 1)
    colors = image.reshape(image.shape[0] * image.shape[1], -1).take(y * image.shape[1] + x, axis=0)
    changes = np.diff(colors.astype(np.float32), axis=1)
    # Count only changes in the direction of the total change; texture oscillates.
    total_change = colors[:, -1] - colors[:, 0].astype(np.float32)
    length = np.sqrt((total_change * total_change).sum(axis=1)) + MIN_STEP
    weights = np.maximum(np.einsum("psc,pc->ps", changes, total_change / length[:, None]), 0) ** 2
    totals = weights.sum(axis=1)
    weighted_shifts = (weights * ((offsets[1:] + offsets[:-1]) / 2)).sum(axis=1)[:, None] * ridges.normals
    sums = np.column_stack([weighted_shifts, totals + MIN_STEP**2]).T
    links = np.hstack([ridges.links, ridges.links[::-1]])
    for _ in range(SMOOTHING_ROUNDS):
        sums = np.array([values + np.bincount(links[0], values[links[1]], len(values)) for values in sums])
    return np.asarray(sums[:2] / sums[2]).T
