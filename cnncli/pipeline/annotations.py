"""A frame's objects as annotations."""

import os
from dataclasses import replace
from typing import Any

import numpy as np

from cnncli.analysis.boxes import compute_areas
from cnncli.core.frame import Frame
from cnncli.core.regions import Regions
from cnncli.core.results import Detections, LabelMap
from cnncli.core.values import Raster
from cnncli.io.annotations import geojson, labelme, yolo
from cnncli.io.encode import encode_rendered_image
from cnncli.models.class_names import UNUSED
from cnncli.render.draw import Style, draw
from cnncli.render.objects import get_objects
from cnncli.render.summaries import get_visible_classes


def get_categories(frame: Frame) -> dict[int, str]:
    """Return the names of the classes that the last stage may output, by id."""
    output = frame.output
    if isinstance(output, LabelMap):
        ids = np.flatnonzero(get_visible_classes(output.classes, None)).tolist()
        return {id: output.classes.names[id] for id in ids if output.classes.names[id] != UNUSED}
    assert isinstance(output, Detections | Regions)
    categories = dict(output.categories)
    if (last_id := int(output.class_ids.max(initial=0))) and last_id not in categories:  # a mask of bare ids
        categories |= {id: f"class {id}" for id in range(max(categories, default=0) + 1, last_id + 1)}
    return categories


def collect_objects(frame: Frame) -> Detections:
    """Return the last stage's objects, with boxes inside the image."""
    objects = get_objects(frame, None)
    boxes = objects.boxes.clip(0, frame.image.size[::-1] * 2)
    objects = replace(objects, boxes=boxes, categories=get_categories(frame))
    return objects.select(compute_areas(boxes) > 0)


def describe_annotations(frame: Frame, format: str) -> dict[str, Any]:
    """Return the plain values from which a run's COCO or MOT file is written."""
    if format == "mot":
        assert isinstance(frame.output, Detections)
        return {"objects": replace(frame.output, masks=None).to_dicts()}
    objects, (height, width) = collect_objects(frame), frame.image.size
    return {
        "width": width,
        "height": height,
        "categories": list(objects.categories.items()),
        "objects": objects.to_dicts(),
    }


def encode_annotations(frame: Frame, format: str, image_path: str | None) -> bytes:
    objects, image = collect_objects(frame), frame.image
    if format == "yolo":
        return yolo.encode(objects, image.size)
    if format == "geojson":
        rows = (
            frame.output.json_fields["objects"] if isinstance(frame.output, Regions) else objects.to_dicts()
        )
        return geojson.encode(objects, rows, image.context.georeference)
    if image_path:
        return labelme.encode(objects, image.size, image_path.replace(os.sep, "/"), None)
    return labelme.encode(objects, image.size, "image.jpg", _encode_jpeg(image))  # a frame has no file


def _encode_jpeg(image: Raster) -> bytes:
    return b"".join(encode_rendered_image(image, draw(image, Style(bits=8)), "jpg"))
