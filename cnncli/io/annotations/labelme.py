"""LabelMe's JSON file for each image. Its polygons pass through pixel centers, and include their outlines."""

import base64
import functools
import io
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageDraw

from cnncli.core.masks import InstanceMask
from cnncli.core.results import Detections
from cnncli.core.strips import Array
from cnncli.io.annotations.polygons import join_rings, trace_centers
from cnncli.io.annotations.records import (
    AnnotatedImage,
    AnnotatedObject,
    Size,
    get_bounds,
    name_errors,
    parse_label,
    parse_points,
    parse_size,
)

VERSION = "5.5.0"
IGNORE = "__ignore__"
MIN_POINTS = {
    "polygon": 3,
    "rectangle": 2,
    "oriented_rectangle": 4,
    "circle": 2,
    "line": 2,
    "linestrip": 2,
    "point": 1,
    "points": 1,
    "mask": 2,
}
LINE_WIDTH, POINT_RADIUS = 10, 5  # as LabelMe's own converters draw them
TOLERANCES = (2, 1, 0.6)  # in pixels; fewer points are easier to correct
MAX_CHANGED_FRACTION = 0.015

Shape = tuple[str, Array, Array | None]  # its type, its points and, for a mask, its pixels


def encode(objects: Detections, size: Size, image_path: str, image_data: bytes | None) -> bytes:
    shapes = []
    for index, label in enumerate(objects.labels):
        outlines = [("rectangle", objects.boxes[index].reshape(2, 2))]
        if objects.masks is not None and (mask := objects.masks[index]).area:
            outlines = [("polygon", points + mask.box[:2]) for points in _trace_simplified(mask.to_array())]
        group_id = index + 1 if objects.track_ids is None else int(objects.track_ids[index])
        for shape_type, points in outlines:
            shapes.append(
                {
                    "label": label,
                    "points": points.astype(float).tolist(),
                    "group_id": group_id if len(outlines) > 1 or objects.track_ids is not None else None,
                    "description": "",
                    "shape_type": shape_type,
                    "flags": {},
                    "score": float(objects.scores[index]),
                }
            )
    content: dict[str, Any] = {
        "version": VERSION,
        "flags": {},
        "shapes": shapes,
        "imagePath": image_path,
        "imageData": image_data and base64.b64encode(image_data).decode(),
        "imageHeight": size[0],
        "imageWidth": size[1],
    }
    return f"{json.dumps(content)}\n".encode()


def _trace_simplified(pixels: Array) -> list[Array]:
    """Return a polygon for each part, with as few points as keep the mask nearly the same."""
    parts = trace_centers(pixels)
    for tolerance in (*TOLERANCES, 0):
        polygons = [
            join_rings(
                [cv2.approxPolyDP(ring, tolerance, True)[:, 0] if tolerance else ring for ring in part]
            )
            for part in parts
        ]
        polygons = [np.resize(points, (max(3, len(points)), 2)) for points in polygons]
        drawn = _draw_shapes([("polygon", points, None) for points in polygons], pixels.shape)
        if np.count_nonzero(drawn != pixels) <= MAX_CHANGED_FRACTION * np.count_nonzero(pixels):
            break
    return polygons


def parse(path: str, name: str, content: Mapping[str, Any]) -> AnnotatedImage:
    """Shapes with one label and one group_id are one object."""
    groups: dict[tuple[str, Any], list[Shape]] = {}
    scores: dict[tuple[str, Any], float | None] = {}
    with name_errors(path):
        for number, entry in enumerate(content["shapes"], 1):
            with name_errors(f"shape {number}"):
                group_id = entry.get("group_id")
                key = parse_label(entry["label"]), (number,) if group_id is None else group_id
                groups.setdefault(key, []).append(_parse_shape(entry))
                scores[key] = None if entry.get("score") is None else float(entry["score"])
        if "imageHeight" in content or not content.get("imageData"):
            size = parse_size(content["imageHeight"], content["imageWidth"])
        else:  # as before version 3.4
            size = Image.open(io.BytesIO(base64.b64decode(content["imageData"]))).size[::-1]
    objects = []
    for key, shapes in groups.items():
        is_box = all(shape_type == "rectangle" for shape_type, *_ in shapes)
        box = get_bounds(np.concatenate([points for _, points, _ in shapes])) if is_box else None
        objects.append(
            AnnotatedObject(key[0], box, functools.partial(_draw_mask, shapes), scores[key], key[0] == IGNORE)
        )
    embedded_image = functools.partial(_read_embedded_image, path) if content.get("imageData") else None
    return AnnotatedImage(path, name, size, objects, has_layers=True, embedded_image=embedded_image)


def _read_embedded_image(path: str) -> bytes:
    with name_errors(f"{path}: imageData"):
        return base64.b64decode(json.loads(Path(path).read_bytes())["imageData"])


def _parse_shape(entry: Mapping[str, Any]) -> Shape:
    shape_type = entry.get("shape_type") or "polygon"
    if shape_type not in MIN_POINTS:
        raise ValueError(f"its type is {shape_type!r}; the types are {', '.join(MIN_POINTS)}")
    pixels = None
    if shape_type == "mask":
        pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(entry["mask"]))).convert("L")) > 0
    return shape_type, parse_points(entry["points"], MIN_POINTS[shape_type]), pixels


def _draw_mask(shapes: list[Shape], size: Size) -> InstanceMask:
    return InstanceMask.from_array(_draw_shapes(shapes, size), size)


def _draw_shapes(shapes: list[Shape], size: tuple[int, ...]) -> Array:
    canvas = Image.new("L", (size[1], size[0]))
    drawer = ImageDraw.Draw(canvas)
    for shape_type, array, pixels in shapes:
        points = list(map(tuple, array.tolist()))
        if pixels is not None:
            canvas.paste(1, (int(points[0][0]), int(points[0][1])), Image.fromarray(pixels))
        elif shape_type == "rectangle":
            drawer.rectangle(get_bounds(array), 1, 1)
        elif shape_type in ("line", "linestrip"):
            drawer.line(points, 1, LINE_WIDTH)
        elif shape_type in ("circle", "point", "points"):
            is_circle = shape_type == "circle"
            radius = math.dist(*points[:2]) if is_circle else POINT_RADIUS
            for x, y in points[:1] if is_circle else points:
                drawer.ellipse([x - radius, y - radius, x + radius, y + radius], 1, 1)
        else:
            drawer.polygon(points, 1, 1)
    return np.asarray(canvas) > 0
