"""The views of objects: a cutout, a blur, and crops. Each uses masks if there are any, and else boxes."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import cv2
import numpy as np

from cnncli.analysis.boxes import to_pixel_box
from cnncli.analysis.instances import to_detections
from cnncli.analysis.regions import measure_regions
from cnncli.core.choices import View
from cnncli.core.frame import Frame
from cnncli.core.geometry import Box
from cnncli.core.pixels import resize_image, to_bytes, to_rgb
from cnncli.core.ranges import BYTE_RANGE
from cnncli.core.regions import Regions
from cnncli.core.results import Detections, LabelMap
from cnncli.core.strips import Array, Strips
from cnncli.core.values import EIGHT_BITS, Raster
from cnncli.render import compositing
from cnncli.render.draw import Style
from cnncli.render.summaries import get_visible_classes

MIN_REGION_FRACTION = 0.0002  # of the image; a smaller region of a class mask gets no crop
MAX_LABEL_BYTES = 100  # in a file's name


def render_cutout(frame: Frame, style: Style) -> Raster:
    image, output = frame.image, frame.output
    if isinstance(output, LabelMap) and output.size != image.size:  # pooling has downsampled the labels
        alpha = None if image.alpha is None else resize_image(image.alpha, output.size)
        pixels = Strips.from_array(resize_image(image.values.to_array(), output.size))
        image = replace(image, values=pixels, alpha=alpha, context=output.context)
    opacity = _compute_opacity(frame, image)
    left, top, width, height = cv2.boundingRect(opacity)
    box = (left, top, left + width, top + height) if style.trim and width else (0, 0, *image.size[::-1])
    return _cut_out(image, box, _crop(opacity, box), style)


def render_blur(frame: Frame, style: Style) -> Raster:
    image = frame.image
    canvas = to_rgb(to_bytes(image.values.to_array(), *BYTE_RANGE)).copy()
    if style.invert:
        canvas = compositing.blur_background(canvas, _compute_opacity(frame, image))
    else:
        for box, pixels in _iter_shapes(get_objects(frame), image.size):
            compositing.blur_object(canvas, box, pixels)
    return Raster(
        Strips.from_array(canvas),
        storage=EIGHT_BITS,
        is_rgb=True,
        profile=image.profile,
        context=image.context,
    )


def iter_crops(frame: Frame, style: Style) -> Iterator[tuple[str, Raster]]:
    """Yield each object's name, LABEL-N, and its crop. Outside a mask, the crop is transparent."""
    image = frame.image
    height, width = image.size
    objects, counts = get_objects(frame, min_area=MIN_REGION_FRACTION * height * width), Counter[str]()
    for label, (box, pixels) in zip(objects.labels, _iter_shapes(objects, image.size), strict=True):
        left, top, right, bottom = box
        x_margin, y_margin = (round(side * style.margin) for side in (right - left, bottom - top))
        window = (
            max(0, left - x_margin),
            max(0, top - y_margin),
            min(width, right + x_margin),
            min(height, bottom + y_margin),
        )
        opacity = None
        if pixels is not None:
            is_object = np.pad(
                pixels, [(top - window[1], window[3] - bottom), (left - window[0], window[2] - right)]
            )
            opacity = compositing.compute_soft_alpha(
                _crop(image.values.to_array(), window), is_object, image.size
            )
        name = _to_file_name(label)
        counts[name.casefold()] += 1
        yield f"{name}-{counts[name.casefold()]}", _cut_out(image, window, opacity, style)


def get_objects(frame: Frame, view: View | None = "crops", min_area: float = 0) -> Detections:
    """Return the last stage's objects that `view` shows. Those of a class mask are its connected regions."""
    output = frame.output
    if isinstance(output, Detections):
        return output
    if isinstance(output, Regions):
        return to_detections(output)
    assert isinstance(output, LabelMap)
    is_visible = get_visible_classes(output.classes, view)
    if output.instances is not None and not is_visible[0]:  # the background has no instances
        return output.instances.select(is_visible[output.instances.class_ids])
    ids = (
        output.exact
        if output.size == frame.image.size
        else Strips.from_array(output.get_ids(frame.image.size))
    )
    shifted_ids = ((np.arange(len(is_visible)) + 1) * is_visible).astype(np.min_scalar_type(len(is_visible)))
    regions = measure_regions(ids.map(shifted_ids.take))
    regions = replace(regions, class_ids=regions.class_ids - 1, class_names=output.classes.names)
    regions = regions.select(regions.properties["area"] >= min_area)
    return to_detections(regions).select(np.argsort(-regions.properties["area"], kind="stable"))


def _iter_shapes(objects: Detections, size: tuple[int, int]) -> Iterator[tuple[Box, Array | None]]:
    """Yield each object's box, of at least one pixel within the image, and its mask in that box, if any."""
    for index, box in enumerate(objects.boxes.tolist()):
        if objects.masks is not None and (mask := objects.masks[index]).area:
            yield mask.box, mask.to_array()
        else:
            yield to_pixel_box(box, size), None


def _compute_opacity(frame: Frame, image: Raster) -> Array:
    """Return the 8-bit alpha of all objects together. A mask's is soft, and a box's is hard."""
    output = frame.output
    if isinstance(output, LabelMap):
        is_object = get_visible_classes(output.classes, "cutout").take(output.get_ids(image.size))
    else:
        objects, is_object = get_objects(frame), np.zeros(image.size, bool)
        for box, pixels in _iter_shapes(objects, image.size):
            _crop(is_object, box)[...] |= True if pixels is None else pixels
        if objects.masks is None:
            return np.asarray(is_object * np.uint8(255))
    return compositing.compute_soft_alpha(image.values.to_array(), is_object, image.size)


def _cut_out(image: Raster, box: Box, opacity: Array | None, style: Style) -> Raster:
    pixels = _crop(image.values.to_array(), box)
    own_alpha = None if image.alpha is None else _crop(image.alpha, box)
    if opacity is None and own_alpha is None:
        values = Strips.from_array(np.ascontiguousarray(to_rgb(to_bytes(pixels, *BYTE_RANGE))))
    else:
        values = compositing.apply_alpha(pixels, own_alpha, opacity, style.background)
    # The georeferencing and the camera describe the whole image.
    context = (
        image.context
        if pixels.shape[:2] == image.size
        else image.context._replace(georeference=None, camera=None)
    )
    return Raster(values, storage=EIGHT_BITS, is_rgb=True, profile=image.profile, context=context)


def _crop(array: Array, box: Box) -> Array:
    return array[box[1] : box[3], box[0] : box[2]]


def _to_file_name(label: str) -> str:
    """A label is the user's or a model's text, so it must not become a path or a hidden file."""
    name = re.sub(r'[\x00-\x1f\x7f/\\:*?"<>|]|^[. -]', "_", label)
    return name.encode(errors="replace")[:MAX_LABEL_BYTES].decode(errors="ignore") or "_"
