"""Thumbnails of rendered images that preserve thin lines."""

import cv2
import numpy as np

from cnncli.core.rendered_image import RenderedImage
from cnncli.core.strips import Array
from cnncli.core.values import Kind

CHECKERBOARD_COLUMNS = 60  # of the pattern behind transparent pixels


def create_thumbnail(rendered: RenderedImage, kind: Kind, max_height: int, max_width: int) -> Array:
    """Return 8-bit RGB within the maximum size. A small image is upsampled by an integer factor."""
    levels = rendered.levels.to_array()
    if rendered.bits == 16:
        levels = (levels >> 8).astype(np.uint8)
    zoom = min(max_height / levels.shape[0], max_width / levels.shape[1])
    zoom = int(zoom) if zoom >= 1 else zoom
    size = max(1, int(levels.shape[1] * zoom)), max(1, int(levels.shape[0] * zoom))

    if zoom >= 1 or kind is Kind.LABELS:
        thumbnail = cv2.resize(levels, size, interpolation=cv2.INTER_NEAREST_EXACT)
    elif kind in (Kind.SIGNED, Kind.MAGNITUDE):
        thumbnail = _downsample_extremes(levels, size, is_signed=kind is Kind.SIGNED)
    else:
        thumbnail = cv2.resize(levels, size, interpolation=cv2.INTER_AREA)
        if kind is Kind.MASK:  # averaging has dimmed the lines
            thumbnail = cv2.convertScaleAbs(thumbnail, alpha=255 / max(1, int(thumbnail.max())))
    if rendered.palette is not None:
        return np.asarray(rendered.palette[thumbnail.astype(np.uint8)])
    if thumbnail.shape[2:] == (4,):
        squares = np.indices(thumbnail.shape[:2]) // max(2, size[0] // CHECKERBOARD_COLUMNS)
        pattern = np.asarray(90 + 40 * (squares.sum(axis=0) % 2), np.uint8)
        return np.where(thumbnail[..., 3:] > 127, thumbnail[..., :3], pattern[..., None])
    return thumbnail if thumbnail.ndim == 3 else cv2.cvtColor(thumbnail, cv2.COLOR_GRAY2RGB)


def _downsample_extremes(levels: Array, size: tuple[int, int], is_signed: bool) -> Array:
    """Return the most extreme value of each block. An average would cancel the two sides of a line."""
    block = np.ones((-(-levels.shape[0] // size[1]), -(-levels.shape[1] // size[0])), np.uint8)
    highest, lowest = (
        cv2.resize(operation(levels, block), size, interpolation=cv2.INTER_NEAREST_EXACT)
        for operation in (cv2.dilate, cv2.erode)
    )
    return np.where(highest.astype(int) + lowest >= 254, highest, lowest) if is_signed else highest
