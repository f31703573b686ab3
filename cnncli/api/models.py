"""The models, as functions of one image. Their keywords are the fields in `options/models.py`."""

import os
from dataclasses import replace
from typing import Any, cast

from cnncli.api.inputs import (
    ImageLike,
    InputRange,
    apply_command,
    apply_operation,
    create_operation,
    document_options,
)
from cnncli.api.results import (
    DepthResult,
    DetectionList,
    Drawable,
    HeatmapResult,
    Provenance,
    ResultArray,
    Segmentation,
)
from cnncli.core.choices import View, check_choice
from cnncli.core.errors import UsageError
from cnncli.core.results import (
    Classification,
    DepthMap,
    Detections,
    FeatureMaps,
    Heatmap,
    LabelMap,
    Prediction,
)
from cnncli.core.strips import Strips
from cnncli.core.values import Kind
from cnncli.io.depth_maps import StoredDepth
from cnncli.models.model import DepthKind
from cnncli.operations.segment import Segment
from cnncli.render.summaries import get_visible_classes


@document_options("segment")
def segment(
    image: ImageLike, *, view: View | None = None, input_range: InputRange = None, **options: Any
) -> Any:
    """Predict a class id for every pixel. `point` and `box` take one tuple of numbers, or a list of them.

    Args:
        view: The default view of the result's `save` and `draw`: "mask", "overlay", "cutout" or "blur".

    Returns:
        A `Segmentation`: the class `ids` at the image's size, with their `labels`. With `soft`, an array.
    """
    if view:
        check_choice("view", view, View)
    if view == "crops" or (view and options.get("soft")):
        raise UsageError(f"view={view!r} cannot be the default; call the result's crops() or draw()")
    operation = create_operation("segment", options)
    if isinstance(operation, Segment) and operation.declared_classes:  # fail before a download
        get_visible_classes(operation.declared_classes, view)
    provenance = _copy_image(apply_operation(operation, image, input_range), image)
    label_map = provenance.raster
    if not isinstance(label_map, LabelMap):
        return ResultArray.from_values(label_map.values.to_array(), provenance)
    return Segmentation(label_map.values.to_array(), label_map.classes.names, provenance._replace(view=view))


@document_options("depth")
def depth(image: ImageLike, *, input_range: InputRange = None, **options: Any) -> DepthResult:
    """Estimate relative depth or, given known distances, metres.

    `known` also takes {(x, y): metres}, an array, or a result in metres.

    Args:

    Returns:
        The `values` at the image's size, with their `kind` (depth or inverse depth) and `unit`.
    """
    options["known"] = _unwrap_depth("known", options.get("known"))
    provenance = _copy_image(apply_command("depth", image, input_range, options), image)
    depth_map = cast(DepthMap, provenance.frame.output)
    return DepthResult(depth_map.values.to_array(), cast(DepthKind, depth_map.kind.value), provenance)


@document_options("detect")
def detect(image: ImageLike, *, input_range: InputRange = None, **options: Any) -> DetectionList:
    """Detect objects. `depth` also takes an array, or a result of `depth` in metres.

    Args:

    Returns:
        A list of {"id", "label", "score", "box"}, best first. A box is [x0, y0, x1, y1], in pixels.
    """
    options["depth"] = _unwrap_depth("depth", options.get("depth"))
    provenance = _copy_image(apply_command("detect", image, input_range, options), image)
    return DetectionList(cast(Detections, provenance.frame.output).to_dicts(), provenance)


@document_options("classify")
def classify(image: ImageLike, *, input_range: InputRange = None, **options: Any) -> list[Prediction]:
    """Classify a whole image.

    Args:

    Returns:
        The most probable classes, best first, each as {"id", "label", "probability"}.
    """
    return cast(
        Classification, apply_command("classify", image, input_range, options).frame.output
    ).predictions


@document_options("features")
def features(image: ImageLike, *, input_range: InputRange = None, **options: Any) -> ResultArray:
    """Return the output of one layer of a classifier, before any activation that follows it.

    Args:

    Returns:
        Height x width x channels, in float32.
    """
    provenance = apply_command("features", image, input_range, options)
    return ResultArray.from_values(cast(FeatureMaps, provenance.frame.output).values.to_array(), provenance)


@document_options("heatmap")
def heatmap(image: ImageLike, *, input_range: InputRange = None, **options: Any) -> HeatmapResult:
    """Compute Grad-CAM: the regions that support a classifier's score for a class.

    Args:

    Returns:
        The `values` at the image's size, from 0 to 1, with the class as `guess`.
    """
    provenance = _copy_image(apply_command("heatmap", image, input_range, options), image)
    result = cast(Heatmap, provenance.frame.output)
    return HeatmapResult(result.values.to_array(), result.prediction, result.crop_box, provenance)


def _unwrap_depth(option: str, value: Any) -> Any:
    """Extract the depth values if `value` is an API result. Return any other `value` unchanged."""
    if not isinstance(value, Drawable):
        return value
    raster = value._get_provenance().raster
    if raster.is_metres:
        return StoredDepth(raster.values.to_array(), "the depth map", Kind.DEPTH, is_metres=True)
    if isinstance(raster, DepthMap):
        raise UsageError(f"{option}= is {raster.kind} without a unit; give known= to depth() for metres")
    if raster.storage.dtype != "float32":  # read_image has scaled it to 0..255
        raise UsageError(f"{option}= was read as an image; give its path instead")
    return raster.values.to_array()


def _copy_image(provenance: Provenance, image: ImageLike) -> Provenance:
    """Copy the input pixels, since the caller may reuse its array before it draws the result."""
    if isinstance(image, str | os.PathLike):
        return provenance
    frame = provenance.frame
    copy = replace(frame.image, values=Strips.from_array(frame.image.values.to_array().copy()))
    return provenance._replace(frame=frame._replace(image=copy))
