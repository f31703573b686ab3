"""Bounding boxes, with labels that are legible at any image size."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cnncli.analysis.boxes import compute_areas, intersect_boxes
from cnncli.core.colors import Color
from cnncli.core.geometry import Box
from cnncli.core.masks import InstanceMask
from cnncli.core.pixels import to_rgb
from cnncli.core.results import Detection, Detections
from cnncli.core.strips import Array
from cnncli.core.text import escape_unprintable
from cnncli.render.fonts import load_font
from cnncli.render.palettes import generate_bright_color

MIN_FONT_SIZE = 11  # pixels
IMAGE_SIDE_PER_FONT_SIZE = 42


def draw_boxes(image: Array, detections: Detections, colors: Sequence[Color] = ()) -> Array:
    """Return an RGB copy of an 8-bit image with labeled boxes. The highest score is drawn on top.

    `colors` default to those of the tracks or classes. Objects with masks get only their labels.
    """
    canvas = to_rgb(image).copy()
    height, width = canvas.shape[:2]
    font_size = max(MIN_FONT_SIZE, round((height * width) ** 0.5 / IMAGE_SIDE_PER_FONT_SIZE))
    line_width = max(1, round(font_size / 8))
    boxes = np.rint(detections.boxes).clip(0, [width - 1, height - 1] * 2).astype(int).tolist()
    color_ids = detections.class_ids if detections.track_ids is None else detections.track_ids
    colors = colors or [generate_bright_color(id) for id in color_ids.tolist()]
    occupied = np.zeros((len(boxes), 4), int)
    entries = replace(detections, masks=None).to_dicts()
    labels: list[tuple[Box, Array]] = []
    for index, (detection, box, color) in enumerate(zip(entries, boxes, colors, strict=True)):
        # Small objects are often dense, so full-size labels would cover them and each other.
        label_size = max(MIN_FONT_SIZE, font_size * 2 // 3, min(font_size, (box[2] - box[0]) // 4))
        label = _render_label(_format_caption(detection), label_size, color)[:height, :width]
        if detections.masks is not None and detections.masks[index].area:
            box = _find_mask_anchor(detections.masks[index], label.shape[1])
        occupied[index] = position = _find_label_position(box, label, canvas, occupied[:index])
        labels.append((position, label))
    for (x0, y0, x1, y1), color in zip(
        boxes[::-1] if detections.masks is None else (), colors[::-1], strict=False
    ):
        canvas[y0 : y0 + line_width, x0 : x1 + 1] = color
        canvas[max(y0, y1 + 1 - line_width) : y1 + 1, x0 : x1 + 1] = color
        canvas[y0 : y1 + 1, x0 : x0 + line_width] = color
        canvas[y0 : y1 + 1, max(x0, x1 + 1 - line_width) : x1 + 1] = color
    for (x0, y0, x1, y1), label in reversed(labels):
        canvas[y0:y1, x0:x1] = label
    return canvas


def _format_caption(detection: Detection) -> str:
    distance = detection.get("distance")
    suffix = f"{detection['score']:.0%}"
    if distance is not None:
        suffix = f"{distance:.1f} m" if distance < 20 else f"{distance:.0f} m"
    caption = f"{detection['label']} {suffix}"
    if "track_id" in detection:  # a score would flicker
        caption = f"#{detection['track_id']} {detection['label'] if distance is None else caption}"
    if "top" in detection:
        prediction = detection["top"][0]
        caption += f": {prediction['label'].split(', ')[0]} {prediction['probability']:.0%}"
    return escape_unprintable(caption)


def _render_label(text: str, size: int, color: tuple[int, int, int]) -> Array:
    from PIL import Image, ImageDraw

    font, margin = load_font(text, size), size // 4
    image = Image.new("RGB", (round(font.getlength(text)) + 2 * margin, size + 2 * margin), color)
    ImageDraw.Draw(image).text((margin, image.height // 2), text, "black", font, anchor="lm")
    return np.asarray(image)


def _find_mask_anchor(mask: InstanceMask, label_width: int) -> Box:
    """Return a box as wide as the label, around the mask's central column."""
    pixels = mask.to_array()
    areas = np.count_nonzero(pixels, axis=0).cumsum()
    column = int(np.searchsorted(areas, areas[-1] / 2))
    top, bottom = mask.box[1] + np.flatnonzero(pixels[:, column])[[0, -1]]
    left = mask.box[0] + column - label_width // 2
    return left, int(top), left + label_width - 1, int(bottom)


def _find_label_position(box: Box, label: Array, canvas: Array, occupied: Array) -> Box:
    """Return the first position along the top or bottom of `box` that least overlaps `occupied`."""
    rows, columns = label.shape[:2]

    def clamp_box(x: int, y: int) -> Box:
        x, y = max(0, min(x, canvas.shape[1] - columns)), max(0, min(y, canvas.shape[0] - rows))
        return x, y, x + columns, y + rows

    left, top, right, bottom = box
    tops = (top - rows, bottom + 1, top, bottom + 1 - rows)
    candidates = [clamp_box(x, y) for y in tops for x in (left, right + 1 - columns)]
    overlaps = compute_areas(intersect_boxes(np.array(candidates)[:, None], occupied)).sum(axis=1)
    return candidates[int(overlaps.argmin())]
