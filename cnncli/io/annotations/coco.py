"""COCO's dataset file, with polygons or RLE."""

import contextlib
import functools
import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from cnncli.core.masks import InstanceMask
from cnncli.io.annotations.polygons import fill_polygons
from cnncli.io.annotations.records import (
    AnnotatedImage,
    AnnotatedObject,
    Annotations,
    Size,
    name_errors,
    parse_label,
    parse_points,
    parse_size,
)

SHARD = re.compile(rb'\{"info": \{"description": "cnn", "shard": "(\d+/\d+)"')


def encode(iter_entries: Callable[[], Iterator[dict[str, Any]]], shard: str | None) -> Iterator[bytes]:
    """Stream the file, in two passes over the images' entries."""
    info = {"description": "cnn", **({"shard": shard} if shard else {})}
    yield f'{{"info": {json.dumps(info)}, "licenses": [],\n"images": ['.encode()
    ids: dict[str, int] = {}  # by name, since masks in colors each number their own classes
    for image_id, entry in enumerate(iter_entries(), 1):
        for id, name in entry["categories"]:
            if name not in ids:
                ids[name] = max(ids.values()) + 1 if id in ids.values() else id
        image = {
            "id": image_id,
            "file_name": entry["name"],
            "width": entry["width"],
            "height": entry["height"],
        }
        yield _encode_element(image)
    listed = [{"id": id, "name": name} for name, id in sorted(ids.items(), key=lambda pair: pair[1])]
    yield f'],\n"categories": {json.dumps(listed)},\n"annotations": ['.encode()
    objects = (
        (image_id, found) for image_id, entry in enumerate(iter_entries(), 1) for found in entry["objects"]
    )
    for id, (image_id, found) in enumerate(objects, 1):
        left, top, right, bottom = found["box"]
        width, height = round(right - left, 6), round(bottom - top, 6)
        annotation = {
            "id": id,
            "image_id": image_id,
            "category_id": ids[found["label"]],
            "bbox": [left, top, width, height],
            "area": found.get("area", round(width * height, 6)),
            "iscrowd": 0,
            "score": found["score"],
            "segmentation": found.get("mask", []),
        }
        yield _encode_element(
            annotation | {key: found[key] for key in ("track_id", "distance") if key in found}
        )
    yield b"]}\n"


def _encode_element(element: dict[str, Any]) -> bytes:
    """Ids count from 1 in each list."""
    return f"{',' if element['id'] > 1 else ''}\n{json.dumps(element)}".encode()


def read_shard(path: str) -> str | None:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        if match := SHARD.match(file.read(100)):
            return match[1].decode()
    return None


def parse(path: str, content: Mapping[str, Any]) -> Annotations:
    images: dict[Any, AnnotatedImage] = {}
    with name_errors(path):
        categories = {int(entry["id"]): parse_label(entry["name"]) for entry in content["categories"]}
        for number, entry in enumerate(content["images"], 1):
            with name_errors(f"image {number}"):
                if entry["id"] in images:
                    raise ValueError(f"its id, {entry['id']}, is that of another image")
                size = parse_size(entry["height"], entry["width"])
                images[entry["id"]] = AnnotatedImage(
                    path, entry["file_name"].replace("\\", "/"), size, id=entry["id"]
                )
        add_objects(content.get("annotations", []), images, categories)
    return Annotations(list(images.values()), categories)


def add_objects(
    entries: list[Any], images: Mapping[Any, AnnotatedImage], categories: Mapping[int, str]
) -> None:
    for number, entry in enumerate(entries, 1):
        with name_errors(f"annotation {entry.get('id', number)}"):
            if entry["image_id"] not in images:
                raise ValueError(f"there is no image with the id {entry['image_id']}")
            if int(entry["category_id"]) not in categories:
                raise ValueError(f"there is no category with the id {entry['category_id']}")
            image = images[entry["image_id"]]
            image.objects.append(_parse_object(entry, categories[int(entry["category_id"])], image.size))


def _parse_object(entry: Mapping[str, Any], label: str, size: Size | None) -> AnnotatedObject:
    segmentation = entry.get("segmentation")
    draw_mask: Callable[[Size], InstanceMask] | None = None
    if isinstance(segmentation, dict):
        mask = InstanceMask.from_rle(segmentation)  # type: ignore[arg-type]
        if mask.image_size != size:
            raise ValueError("its RLE has another size than its image")

        def draw_mask(_: Size) -> InstanceMask:
            return mask

    elif segmentation and any(segmentation):
        # COCO itself has stray polygons of two points, which enclose nothing.
        polygons = [
            points for points in (parse_points(polygon, 0) for polygon in segmentation) if len(points) > 2
        ]
        draw_mask = functools.partial(fill_polygons, polygons or [parse_points(segmentation[0], 3)])
    box = None
    if entry.get("bbox") or not draw_mask:
        (left, top), (width, height) = parse_points(entry["bbox"], 2).tolist()
        if min(width, height) < 0:
            raise ValueError("its bbox has a negative width or height")
        box = [left, top, left + width, top + height]
    score, area = (None if entry.get(key) is None else float(entry[key]) for key in ("score", "area"))
    return AnnotatedObject(label, box, draw_mask, score, bool(int(entry.get("iscrowd") or 0)), area)
