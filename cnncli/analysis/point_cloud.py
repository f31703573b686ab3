"""From a depth map to points in space: x right, y down, z forward."""

import cv2
import numpy as np

from cnncli.core.camera import Camera
from cnncli.core.pixels import compute_finite_extent
from cnncli.core.strips import Array

WORKING_SIDE = 640  # about the networks' resolution
MAX_BLUR_RADIUS = 9  # in pixels at that size: how far a network blurs a depth discontinuity
GRAZING_SLOPE = 4  # the tangent of the angle between a ray and a surface's normal; 4 is 76 degrees
MAX_SLOPE = 100  # the same tangent, as a limit for any surface; reached just before the horizon
MIN_SLOPE_RATIO = 3
MIN_AREA_FRACTION = 0.001
MAX_DEPTH_RATIO = 10  # without a unit, the farthest point is at most this many times as far as the nearest


def compute_relative_distances(inverse: Array) -> Array:
    """Return z for relative inverse depth, with the nearest point at 1. The offset is a heuristic.

    An inverse depth of 0, which Depth Anything predicts for the sky, becomes infinity.
    """
    low, high = compute_finite_extent(inverse)
    offset = max(0, (high - MAX_DEPTH_RATIO * max(low, 0)) / (MAX_DEPTH_RATIO - 1))
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(inverse > 0, np.float32(high + offset) / (inverse + np.float32(offset)), np.inf)


def find_surface_pixels(distances: Array, camera: Camera) -> Array:
    """Return a mask of the pixels that have a distance and are not flying pixels between two surfaces.

    A network blurs a depth discontinuity into a ramp at a grazing angle. A distant floor has such an angle
    too, but a plane's inverse depth has a constant slope, whereas a ramp has a lower slope nearby.
    """
    height, width = distances.shape
    has_distance = (distances > 0) & (distances < np.inf)
    inverse = np.divide(1, distances, out=np.zeros(distances.shape, np.float32), where=has_distance)
    if (zoom := WORKING_SIDE / max(height, width)) < 1:
        size = max(1, round(width * zoom)), max(1, round(height * zoom))
        inverse = cv2.resize(inverse, size, interpolation=cv2.INTER_AREA)
    resized_camera = camera.resize((inverse.shape[0], inverse.shape[1]))
    dx, dy = (
        cv2.Sobel(inverse, -1, x, 1 - x, scale=focal / 8, borderType=cv2.BORDER_REPLICATE)
        for x, focal in ((1, resized_camera.fx), (0, resized_camera.fy))
    )
    slope = np.hypot(dx, dy)
    # Blur first, so that noise on a real floor does not count as a low slope.
    min_slope = cv2.erode(cv2.blur(slope, (3, 3)), np.ones((2 * MAX_BLUR_RADIUS + 1,) * 2, np.uint8))
    is_ramp = (slope > GRAZING_SLOPE * inverse) & (slope > MIN_SLOPE_RATIO * min_slope)
    is_ramp |= slope > MAX_SLOPE * inverse
    is_surface = cv2.erode((~is_ramp).view(np.uint8), np.ones((3, 3), np.uint8))
    # A small component surrounded by ramps is part of one.
    _, components, stats, _ = cv2.connectedComponentsWithStats(is_surface, connectivity=4)
    is_small = stats[:, cv2.CC_STAT_AREA] < MIN_AREA_FRACTION * is_surface.size
    is_surface[is_small[np.asarray(components, np.int32)]] = 0
    upsampled = cv2.resize(is_surface, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
    return np.asarray(has_distance & upsampled.view(bool))


def unproject_points(
    distances: Array, is_kept: Array, top: int, camera: Camera
) -> tuple[Array, Array, Array]:
    """Return x, y and z of the kept pixels of a strip whose first row is `top`."""
    rows, columns = np.nonzero(is_kept)
    z = distances[is_kept].astype(np.float32, copy=False)
    ray_x = ((np.arange(distances.shape[1]) - camera.cx) / camera.fx).astype(np.float32)
    ray_y = ((np.arange(top, top + len(distances)) - camera.cy) / camera.fy).astype(np.float32)
    return ray_x[columns] * z, ray_y[rows] * z, z
