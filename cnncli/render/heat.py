"""Heatmap overlays, and the outline of the crop that a network received."""

import cv2
import numpy as np

from cnncli.core.geometry import Box
from cnncli.core.pixels import make_palette_mapper, to_rgb
from cnncli.core.ranges import UNIT_RANGE
from cnncli.core.rendered_image import Scale
from cnncli.core.strips import Array
from cnncli.render.draw import Style, quantize
from cnncli.render.palettes import build_color_table

DEFAULT_COLORMAP = "turbo"
OPACITY = 0.5
OUTSIDE_CROP_BRIGHTNESS = 0.4
IMAGE_SIDE_PER_LINE_WIDTH = 220


def blend_heatmap(image: Array, heatmap: Array, crop_box: Box | None, style: Style) -> Array:
    """Blend a heatmap of values from 0 to 1 into an 8-bit image. Dim the area outside `crop_box`."""
    levels = quantize(heatmap, Scale(*style.range or UNIT_RANGE, 255), needs_clipping=True)
    colors = make_palette_mapper(build_color_table(style.colormap or DEFAULT_COLORMAP, 255))(levels)
    photo = to_rgb(image)
    tinted = cv2.addWeighted(photo, 1 - OPACITY, colors, OPACITY, 0)
    if not crop_box:
        return tinted
    left, top, right, bottom = np.maximum(crop_box, 0)
    canvas = cv2.convertScaleAbs(photo, alpha=OUTSIDE_CROP_BRIGHTNESS)
    canvas[top:bottom, left:right] = tinted[top:bottom, left:right]
    return draw_outline(canvas, crop_box)


def draw_outline(canvas: Array, box: Box) -> Array:
    """Draw `box` on an RGB image, in white with a dark border so that it is visible on any background."""
    line_width = max(1, round((canvas.shape[0] * canvas.shape[1]) ** 0.5 / IMAGE_SIDE_PER_LINE_WIDTH))
    corners = (box[0], box[1]), (box[2] - 1, box[3] - 1)
    cv2.rectangle(canvas, *corners, (40, 40, 40), line_width + 2)
    return cv2.rectangle(canvas, *corners, (255, 255, 255), line_width)
