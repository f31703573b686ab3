"""Label Studio's exports: JSON with polygons, rectangles and brushes, or a PNG file for each brush."""

import functools
import math
import re
import urllib.parse
from collections.abc import Mapping
from typing import Any

import numpy as np

from cnncli.core.masks import InstanceMask
from cnncli.core.strips import Array
from cnncli.io.annotations.polygons import fill_polygons
from cnncli.io.annotations.records import (
    AnnotatedImage,
    AnnotatedObject,
    Size,
    get_bounds,
    name_errors,
    parse_points,
    parse_size,
)
from cnncli.io.read import Reader, read_file_bytes

BRUSH_FILE = re.compile(
    r"(?P<task>task-\d+)-annotation-(?P<annotation>\d+)-by-.+?-[^-]+-(?P<label>.+)-\d+\.(png|npy)"
)
UPLOAD_PREFIX = re.compile(r".*/upload/(\d+/)?[0-9a-f]{8}-")
SHAPE_TYPES = ("polygonlabels", "rectanglelabels", "brushlabels")


def parse(path: str, tasks: list[Any]) -> list[AnnotatedImage]:
    """Of a task's annotations, the last that was not skipped counts."""
    images = []
    for number, task in enumerate(tasks, 1):
        with name_errors(f"{path}: task {task.get('id', number)}"):
            annotations = [entry for entry in task["annotations"] if not entry.get("was_cancelled")]
            if not annotations:
                continue
            url = task["data"].get("image") or next(iter(task["data"].values()))
            name = UPLOAD_PREFIX.sub("", urllib.parse.unquote(url).rpartition("?d=")[2].partition("?")[0])
            image = AnnotatedImage(path, name.replace("\\", "/"), None, has_layers=True)
            for result in annotations[-1]["result"]:
                if "original_width" in result:
                    with name_errors(f"region {result.get('id', '')}".strip()):
                        image.size = parse_size(result["original_height"], result["original_width"])
                        image.objects += _parse_region(result["type"], result["value"], image.size)
            images.append(image)
    return images


def _parse_region(shape_type: str, value: Mapping[str, Any], size: Size) -> list[AnnotatedObject]:
    if shape_type in ("choices", "textarea", "rating", "number"):  # attributes of another region
        return []
    if shape_type not in SHAPE_TYPES:
        raise ValueError(f"its type is {shape_type!r}; the types are {', '.join(SHAPE_TYPES)}")
    label, pixels_per_percent = str(value[shape_type][0]), np.divide(size[::-1], 100)
    if shape_type == "brushlabels":
        mask = InstanceMask.from_array(_decode_brush(bytes(value["rle"]), size), size)
        return [AnnotatedObject(label, None, lambda _: mask)]
    if shape_type == "polygonlabels":
        points = parse_points(value["points"], 3) * pixels_per_percent
    else:  # it rotates about its first corner
        corner, sides = (
            parse_points([value[key] for key in ("x", "y", "width", "height")], 2) * pixels_per_percent
        )
        angle = math.radians(value.get("rotation") or 0)
        rotation = [[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]]
        points = corner + sides * [[0, 0], [1, 0], [1, 1], [0, 1]] @ rotation
    return [AnnotatedObject(label, get_bounds(points), functools.partial(fill_polygons, [points]))]


def _decode_brush(data: bytes, size: Size) -> Array:
    """Decode a bit stream of RGBA: a header, and then runs of one repeated value or of literal values."""
    bits, position = "".join(f"{byte:08b}" for byte in data), 0

    def read_number(bit_count: int) -> int:
        nonlocal position
        position += bit_count
        return int(bits[position - bit_count : position], 2)

    if read_number(32) != 4 * math.prod(size):
        raise ValueError("its brush RLE has another size than its image")
    value_bits, length_bits = read_number(5) + 1, [read_number(4) + 1 for _ in range(4)]
    values, start = np.zeros(4 * math.prod(size), np.uint8), 0
    while start < len(values):
        is_repeated = read_number(1)
        length = read_number(length_bits[read_number(2)]) + 1
        values[start : start + length] = [
            read_number(value_bits) for _ in range(1 if is_repeated else length)
        ]
        start += length
    return values[3::4].reshape(size) > 127


def group_brush_files(paths_by_name: Mapping[str, str]) -> list[AnnotatedImage]:
    """Return an image called task-N for the files of each task's last annotation."""
    tasks: dict[str, dict[int, dict[str, tuple[str, str]]]] = {}
    for name, path in sorted(paths_by_name.items()):
        if match := BRUSH_FILE.fullmatch(name):
            files = tasks.setdefault(match["task"], {}).setdefault(int(match["annotation"]), {})
            files[name.rpartition(".")[0]] = match["label"], path  # the same mask as .npy and .png is one
    images = []
    for task, annotations in tasks.items():
        brushes = list(annotations[max(annotations)].values())
        objects = [
            AnnotatedObject(label, None, functools.partial(_read_brush, path)) for label, path in brushes
        ]
        images.append(AnnotatedImage(brushes[0][1], task, None, objects))
    return images


def _read_brush(path: str, size: Size) -> InstanceMask:
    with read_file_bytes(path) as data, name_errors("the brush"):
        pixels = Reader(is_gray=True).read(data).values.to_array()
        if pixels.shape != size:
            raise ValueError("it has another size than its image")
        return InstanceMask.from_array(pixels > pixels.max() / 2, size)
