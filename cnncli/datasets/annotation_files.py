"""Finding annotation files, and reading them in whichever format they have."""

import itertools
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from cnncli.core.context import get_reporter
from cnncli.core.errors import CnnError, InputError
from cnncli.datasets.drawn_masks import BACKGROUND
from cnncli.io.annotations import coco, label_studio, labelme, voc, yolo
from cnncli.io.annotations.records import AnnotatedImage, Annotations, name_errors
from cnncli.io.formats import INPUT_EXTENSIONS, get_extension
from cnncli.pipeline.inputs import sort_naturally

EXTENSIONS = (".json", ".xml", ".txt", ".yaml", ".yml")
# Lists of classes or of images, and notes, which lie among label files.
OTHER_TEXT = re.compile(
    r"(?i)(classes|labels|labelmap|\w+_names|train|val|valid|trainval|test|notes|readme.*|licen[sc]e)\.txt"
)
YOLO_ROW = re.compile(rb"\W*\d+(\s+[-+.\deE]+){4}")


def find_annotation_files(path: str, image_root: str | None = None) -> dict[str, str]:
    """Return the annotation files at `path` by relative path, or nothing if it holds masks."""
    if not os.path.exists(path):
        raise CnnError(f"{path}: no such file or directory")
    if _is_yaml(path):
        return _select_yolo_files(dict(_walk(os.path.dirname(path) or os.curdir)))
    if not os.path.isdir(path):
        return {os.path.basename(path): path} if get_extension(path) in EXTENSIONS else {}
    all_files = dict(_walk(path))
    if brushes := {
        name: file
        for name, file in all_files.items()
        if label_studio.BRUSH_FILE.fullmatch(os.path.basename(name))
    }:
        return brushes
    structured = {
        name: file
        for name, file in all_files.items()
        if get_extension(name) in (".json", ".xml")
        and not os.path.basename(name).startswith(("captions_", "person_keypoints_"))
    }
    images = [name for name in all_files if get_extension(name) in INPUT_EXTENSIONS]
    if {os.path.splitext(name)[0] for name in structured} & {os.path.splitext(name)[0] for name in images}:
        return structured  # they lie beside their images
    own_prefix, image_prefix = (
        os.path.join(os.path.abspath(root), "") for root in (path, image_root or os.sep)
    )

    def is_mask(name: str) -> bool:
        is_photo = get_extension(name) in (".jpg", ".jpeg") or "images" in name.lower().split("/")
        is_among_images = image_prefix.startswith(own_prefix) and (own_prefix + name).startswith(image_prefix)
        return not (is_photo or is_among_images)

    if not any(map(is_mask, images)):
        return structured | _select_yolo_files(all_files)
    if len(structured) == 1:
        get_reporter().log_message(f"reading the images in {path} as masks, and not {next(iter(structured))}")
    return {}


def _is_yaml(path: str) -> bool:
    return get_extension(path) in (".yaml", ".yml")


def _select_yolo_files(paths: dict[str, str]) -> dict[str, str]:
    """Return nothing unless a text file has a row of YOLO's numbers."""

    def has_row(path: str) -> bool:
        with open(path, "rb") as file:
            return bool(YOLO_ROW.match(file.read(200)))

    texts = {
        name: path
        for name, path in paths.items()
        if get_extension(name) == ".txt"
        and (not OTHER_TEXT.fullmatch(os.path.basename(name)) or has_row(path))
    }
    is_all_empty = not any(map(os.path.getsize, texts.values()))
    return texts if is_all_empty or any(map(has_row, texts.values())) else {}


def _walk(root: str) -> Iterator[tuple[str, str]]:
    for directory, subdirectories, names in os.walk(root, followlinks=True):
        is_cycle = (
            os.path.realpath(directory) in map(os.path.realpath, Path(directory).parents)
            and directory != root
        )
        subdirectories[:] = (
            [] if is_cycle else sort_naturally(name for name in subdirectories if name[0] != ".")
        )
        prefix = os.path.relpath(directory, root).replace(os.sep, "/") + "/"
        for name in () if is_cycle else sort_naturally(name for name in names if name[0] != "."):
            yield (prefix + name).removeprefix("./"), os.path.join(directory, name)


def read_annotations(
    paths: Sequence[str], names: Sequence[str] = (), image_root: str | None = None
) -> Annotations | None:
    """Read all of `paths`. Return None if they hold masks instead. `names` are those of YOLO's ids."""
    images: list[AnnotatedImage] = []
    categories: dict[int, str] = {}
    object_names = dict(enumerate(itertools.dropwhile(BACKGROUND.fullmatch, names)))  # YOLO has no background
    for path in paths:
        files = find_annotation_files(path, image_root)
        images += label_studio.group_brush_files(
            {os.path.basename(name): file for name, file in files.items()}
        )
        yolo_names: dict[str, Mapping[int, str]] = {}
        for name, file in files.items():
            stem, directory = os.path.splitext(name)[0], os.path.dirname(file)
            part = None
            if get_extension(name) == ".txt":
                if directory not in yolo_names:
                    name_file = path if _is_yaml(path) else yolo.find_name_file(directory)
                    yolo_names[directory] = yolo.read_names(name_file) if name_file else object_names
                part = Annotations(
                    [yolo.parse(file, stem, yolo_names[directory])], dict(yolo_names[directory])
                )
            elif get_extension(name) in (".json", ".xml"):
                part = _read_structured(file, stem)
                if part is None and file == path:
                    raise InputError(
                        f"{file} is not in the format of COCO, LabelMe, Label Studio or Pascal VOC"
                    )
            if part:
                images += part.images
                _merge_categories(categories, part.categories)
    return Annotations(images, categories) if images else None


def read_json(path: str) -> Any:
    with name_errors(f"{path}: not valid JSON"):
        return json.loads(Path(path).read_bytes())


def _read_structured(path: str, stem: str) -> Annotations | None:
    if get_extension(path) == ".xml":
        with name_errors(f"{path}: not valid XML"):
            root = ElementTree.parse(path).getroot()
        return Annotations([voc.parse(path, stem, root)], {}) if root.tag == "annotation" else None
    content = read_json(path)
    if isinstance(content, dict) and "shapes" in content:
        return Annotations([labelme.parse(path, stem, content)], {})
    if isinstance(content, dict) and "images" in content:
        return coco.parse(path, content)
    if (
        isinstance(content, list)
        and content
        and all(isinstance(task, dict) and "data" in task for task in content)
    ):
        return Annotations(label_studio.parse(path, content), {})
    return None


def _merge_categories(categories: dict[int, str], others: Mapping[int, str]) -> None:
    """Classes are identified by name. An id that another file has used is replaced by a free one."""
    if others.items() <= categories.items():
        return
    for id, name in others.items():
        if name not in categories.values():
            categories[max(categories) + 1 if id in categories else id] = name
