"""Pascal VOC's XML file for each image: boxes of whole pixels, counted from 1."""

import functools
from typing import Any

from cnncli.io.annotations.polygons import fill_polygons
from cnncli.io.annotations.records import (
    AnnotatedImage,
    AnnotatedObject,
    name_errors,
    parse_points,
    parse_size,
)


def parse(path: str, name: str, root: Any) -> AnnotatedImage:
    with name_errors(path):
        image = AnnotatedImage(
            path, name, parse_size(_get_text(root, "size/height"), _get_text(root, "size/width"))
        )
        for number, element in enumerate(root.findall("object"), 1):
            with name_errors(f"object {number}"):
                image.objects.append(_parse_object(element))
    return image


def _parse_object(element: Any) -> AnnotatedObject:
    corners = [_get_text(element, f"bndbox/{key}") for key in ("xmin", "ymin", "xmax", "ymax")]
    (left, top), (right, bottom) = parse_points(corners, 2).tolist()
    if right < left or bottom < top:
        raise ValueError("its box has xmax below xmin, or ymax below ymin")
    draw_mask = None
    if vertices := [child.text for child in element.findall("polygon/*")]:  # Roboflow's extension
        draw_mask = functools.partial(fill_polygons, [parse_points(vertices, 3)])
    is_difficult = element.findtext("difficult", "").strip() == "1"
    return AnnotatedObject(
        _get_text(element, "name"), [left - 1, top - 1, right, bottom], draw_mask, is_crowd=is_difficult
    )


def _get_text(element: Any, path: str) -> str:
    if not (text := element.findtext(path, "").strip()):
        raise KeyError(path)
    return str(text)
