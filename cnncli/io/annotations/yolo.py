"""YOLO's labels: a text file for each image, with a box or a polygon per line, and the names in data.yaml."""

import functools
import os
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import yaml

from cnncli.core.errors import CnnError, InputError
from cnncli.core.masks import InstanceMask
from cnncli.core.results import Detections
from cnncli.core.strips import Array
from cnncli.io import files
from cnncli.io.annotations.polygons import fill_polygons, join_rings, trace_edges
from cnncli.io.annotations.records import (
    AnnotatedImage,
    AnnotatedObject,
    Size,
    get_bounds,
    name_errors,
    parse_points,
)

DESCRIPTION = "data.yaml"
HEADER = "# The classes of the label files that cnn wrote here.\n"
NAME_FILES = (DESCRIPTION, "data.yml", "dataset.yaml", "classes.txt", "obj.names")
LABEL_DIRECTORIES = {"labels", "obj_train_data"}
NAMES_KEY = re.compile(rb"^names\s*:", re.MULTILINE)
MAX_FRACTION = 1.5  # a box may extend beyond its image, but a larger number is in pixels


def encode(objects: Detections, size: Size) -> bytes:
    indices = {id: index for index, id in enumerate(objects.categories)}
    lines = []
    for index, (start, stop) in enumerate(objects.boxes.reshape(-1, 2, 2)):
        points = np.array([(start + stop) / 2, stop - start])
        if objects.masks is not None:  # a file has only boxes, or only polygons
            parts = trace_edges(objects.masks[index]) if objects.masks[index].area else []
            corners = np.array([start, (stop[0], start[1]), stop, (start[0], stop[1])])
            points = join_rings([ring for part in parts for ring in part] or [corners])
        numbers = " ".join(f"{number:.7f}" for number in (points / size[::-1]).ravel().tolist())
        lines.append(f"{indices[objects.class_ids[index]]} {numbers}\n")
    return "".join(lines).encode()


def write_description(directory: str, names: list[str], image_directory: str | None, force: bool) -> None:
    """Write data.yaml, unless `names` are listed already. Other names are overruled only by `force`."""
    path = os.path.join(directory, DESCRIPTION)
    if existing_path := find_name_file(directory):
        try:
            existing = list(read_names(existing_path).values())
        except InputError:
            existing = [""]
        if existing[: len(names)] == names:
            return
        is_own = Path(existing_path).read_bytes().startswith(HEADER.encode())
        if not (force or (is_own and names[: len(existing)] == existing)):
            raise CnnError(
                f"{existing_path} names other classes. Choose another -o, delete it, or add --force"
            )
    fields: dict[str, object] = {"nc": len(names), "names": names}
    if image_directory:
        images = os.path.relpath(os.path.realpath(image_directory), os.path.realpath(directory))
        fields = dict.fromkeys(("train", "val"), images.replace(os.sep, "/")) | fields
    files.write(path, [(HEADER + yaml.safe_dump(fields, allow_unicode=True, sort_keys=False)).encode()])


def find_name_file(directory: str) -> str | None:
    """Return the file with the class names for `directory`: there, or at the data set's root."""
    absolute = Path(os.path.abspath(directory))
    is_in_tree = not LABEL_DIRECTORIES.isdisjoint(absolute.parts[-2:])
    for parent in [absolute, *absolute.parents][: 3 if is_in_tree else 1]:
        for path in (parent / name for name in NAME_FILES):
            if path.is_file():
                return os.path.relpath(path)
        for path in parent.glob("*.y*ml") if parent != absolute else ():
            if NAMES_KEY.search(path.read_bytes()):
                return os.path.relpath(path)
    return None


def read_names(path: str) -> dict[int, str]:
    with name_errors(path):
        text = Path(path).read_text("utf-8-sig")
        if not path.endswith((".yaml", ".yml")):
            return dict(enumerate(line.strip() for line in text.strip().splitlines()))
        try:
            return _parse_names(text)
        except yaml.YAMLError as error:
            raise ValueError("not valid YAML") from error


@functools.lru_cache(4)
def _parse_names(description: str) -> dict[int, str]:
    names = yaml.load(description, yaml.BaseLoader)["names"]  # every value is text, even "no" and "007"
    if isinstance(names, str):
        raise ValueError("its names are not a list")
    entries = names.items() if isinstance(names, dict) else enumerate(names)
    return dict(sorted((int(id), name) for id, name in entries))


def parse(path: str, name: str, names: Mapping[int, str]) -> AnnotatedImage:
    """Coordinates stay fractions of the image's size. Without `names`, classes are named by their ids."""
    image = AnnotatedImage(path, name, None)
    with name_errors(path):
        for number, line in enumerate(Path(path).read_text("utf-8-sig").splitlines(), 1):
            if line.strip() and not line.lstrip().startswith("#"):
                with name_errors(f"line {number}"):
                    image.objects.append(_parse_object(list(map(float, line.split())), names))
    return image


def _parse_object(numbers: list[float], names: Mapping[int, str]) -> AnnotatedObject:
    class_id, *values = numbers
    if not class_id.is_integer() or class_id < 0 or (names and class_id not in names):
        raise ValueError(f"{class_id:g} is not the id of a class{' in the list of names' if names else ''}")
    score = values.pop() if len(values) % 2 else None
    points = parse_points(values, 2)
    if abs(points).max() > MAX_FRACTION or (len(points) == 2 and points[1].min() < 0):
        raise ValueError("expected coordinates from 0 to 1, as fractions of the image's size")
    label = names.get(int(class_id), f"class {int(class_id)}")
    if len(points) == 2:
        return AnnotatedObject(label, get_bounds(points[0] + points[1] * [[-0.5], [0.5]]), score=score)
    return AnnotatedObject(label, get_bounds(points), functools.partial(fill_fractions, points), score)


def fill_fractions(points: Array, size: Size) -> InstanceMask:
    return fill_polygons([(points * size[::-1]).round(2)], size)
