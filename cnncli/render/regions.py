"""The regions of `measure`, tinted and numbered like its rows."""

import cv2
import numpy as np

from cnncli.core.regions import Regions
from cnncli.core.strips import Array
from cnncli.render import masks
from cnncli.render.palettes import generate_bright_color

COLOR_COUNT = 255
DIGIT_HEIGHT = 22  # of OpenCV's font, at a scale of 1
MIN_DIGIT_HEIGHT = 8
MIN_NUMBERED_SIDE = 6  # a number would hide a smaller region and its neighbors


def draw_regions(image: Array, regions: Regions) -> Array:
    """`image` has 8 bits. It may be a resized copy of the one that was measured."""
    ids: Array = np.zeros(regions.image_size, np.uint8)
    indices, rows, starts, stops = regions.runs.T
    lengths = stops - starts
    pixel_offsets = np.repeat(rows * ids.shape[1] + stops - np.cumsum(lengths), lengths)
    ids.flat[pixel_offsets + np.arange(len(pixel_offsets))] = np.repeat(indices % COLOR_COUNT + 1, lengths)
    colors = np.array(list(map(generate_bright_color, range(COLOR_COUNT + 1))), np.uint8)
    ids = cv2.resize(ids, image.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    canvas = masks.draw_overlay(image, ids, colors, np.arange(len(colors)) > 0, []).to_array()

    zoom = len(image) / regions.image_size[0]
    sides = zoom * np.bincount(indices, lengths, len(regions)) ** 0.5
    for index in np.flatnonzero(sides >= MIN_NUMBERED_SIDE):
        scale = max(MIN_DIGIT_HEIGHT, min(sides[index] / 4, ids.size**0.5 / 30)) / DIGIT_HEIGHT
        text, thickness = str(index + 1), max(1, round(2 * scale))
        (width, height), _ = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, scale, thickness)
        x, y = (
            (zoom * regions.properties["centroid"][index] + [-width / 2, height / 2])
            .round()
            .astype(int)
            .tolist()
        )
        cv2.putText(canvas, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, scale, (0, 0, 0), thickness, cv2.LINE_AA)
    return canvas
