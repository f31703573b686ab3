"""A depth map as a point cloud, colored by its photo."""

import numpy as np

from cnncli.analysis.point_cloud import compute_relative_distances, find_surface_pixels, unproject_points
from cnncli.core.camera import Camera
from cnncli.core.colors import convert_to_srgb
from cnncli.core.errors import InputError
from cnncli.core.frame import Frame
from cnncli.core.pixels import resize_image, to_bytes
from cnncli.core.ranges import BYTE_RANGE
from cnncli.core.rendered_image import VERTEX, Cloud
from cnncli.core.results import DepthMap
from cnncli.core.strips import Array, Strips
from cnncli.core.values import Kind, Raster
from cnncli.render.draw import Style, draw
from cnncli.render.masks import SummaryLine


def build_cloud(frame: Frame) -> Cloud:
    """Unproject the frame's depth map. Color it by depth if it was read from a file and has no photo."""
    raster, photo = frame.output, frame.image if frame.results else None
    if not isinstance(raster, DepthMap) or raster.values.channels > 1:
        raise InputError("a point cloud needs depth, but the last stage's result is not a depth map")
    values, camera = raster.values.to_array(), get_camera(raster)
    distances = values if raster.kind is Kind.DEPTH else compute_relative_distances(values)
    is_kept, colors = find_surface_pixels(distances, camera), _get_colors(raster, photo)
    if photo and photo.alpha is not None:
        is_kept &= resize_image(photo.alpha, camera.size) > 0

    def compute_vertices(start: int, stop: int) -> Array:
        kept = is_kept[start:stop]
        strip = np.empty(np.count_nonzero(kept), VERTEX)
        strip["x"], strip["y"], strip["z"] = unproject_points(distances[start:stop], kept, start, camera)
        pixels = np.atleast_3d(colors[start:stop])
        for channel, name in enumerate(("red", "green", "blue")):
            strip[name] = pixels[..., channel % pixels.shape[2]][kept]
        return strip

    comments = tuple(line.text for line in summarize_cloud(raster))
    return Cloud(Strips(values.shape, compute_vertices), int(np.count_nonzero(is_kept)), comments)


def summarize_cloud(raster: Raster) -> list[SummaryLine]:
    camera, unit = get_camera(raster), "in metres" if raster.is_metres else "no unit"
    if raster.kind is Kind.INVERSE_DEPTH:
        unit += ", and only roughly the right shape without --known"
    intrinsics = ",".join(f"{value:.6g}" for value in camera[:4])
    return [
        SummaryLine(f"x right, y down, z forward; {unit}"),
        SummaryLine(f"the camera is {intrinsics}, {camera.fov:.3g} degrees across, {camera.origin}"),
    ]


def get_camera(raster: Raster) -> Camera:
    camera = raster.context.camera
    return camera.resize(raster.size) if camera else Camera.from_default_fov(raster.size)


def _get_colors(depth: Raster, photo: Raster | None) -> Array:
    if not photo:
        return draw(depth, Style(bits=8)).to_rgb().to_array()
    return convert_to_srgb(
        resize_image(to_bytes(photo.values.to_array(), *BYTE_RANGE), depth.size), photo.profile
    )
