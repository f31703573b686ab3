"""`--view`: selecting and rendering a view of a frame's results, and which formats can hold each."""

from collections.abc import Sequence

import numpy as np

from cnncli.analysis.instances import paint_masks
from cnncli.core.choices import Format, View
from cnncli.core.errors import UsageError
from cnncli.core.frame import Frame
from cnncli.core.pixels import make_palette_mapper, resize_image, to_bytes
from cnncli.core.ranges import BYTE_RANGE, Range, estimate_range
from cnncli.core.regions import Regions
from cnncli.core.results import Classification, DepthMap, Detections, Heatmap, LabelMap
from cnncli.core.strips import Array, Strips
from cnncli.core.values import EIGHT_BITS, Kind, Raster
from cnncli.io.formats import IMAGE_FORMATS
from cnncli.render import boxes, masks
from cnncli.render.draw import Style
from cnncli.render.palettes import generate_bright_color, get_palette, get_vivid_palette
from cnncli.render.summaries import OBJECT_VIEWS, get_visible_classes, summarize_result

NEEDS_SEGMENT = "needs segment, detect or heatmap. Without --classes, a max pool may follow segment"


def check_view(result_types: Sequence[type], style: Style, format: Format) -> None:
    """Raise UsageError if stages with these `result_types` cannot be written in `style` and `format`."""
    view, output_type = style.view, result_types[-1]
    model_types = [result_type for result_type in result_types if result_type is not Raster]
    model_type = model_types[-1] if model_types else None
    if view == "figure":
        return
    if output_type is Classification:
        raise UsageError(
            "classify prints its rows, and draws only --view figure",
            "Keep the rows with: --format csv > FILE",
        )
    if view == "cutout" and format in ("jpg", "pnm") and not style.background:
        raise UsageError(f"{format} has no transparency; write a cutout to a .png, or add --background COLOR")
    if view == "crops" and format not in ("png", "jpg", "webp", "tif"):
        raise UsageError(f"crops are written as png, jpg, webp or tif, not as {format}")
    if style.trim and format == "mp4":
        raise UsageError("--trim gives each frame another size, so write them to a directory")
    if output_type in (Detections, Regions):
        if view == "mask":
            raise UsageError("--view mask is for segment, which also takes a detector as its model")
        if format not in (*IMAGE_FORMATS, "tif"):
            raise UsageError(
                f"objects are drawn as an image or a video, not as {format}",
                "Its rows go to stdout; keep them with: --format csv > objects.csv",
            )
    elif format == "ply" and model_type is not DepthMap:
        raise UsageError("a point cloud needs depth, so only cnn depth writes ply")
    elif view in OBJECT_VIEWS and model_type is Heatmap:
        raise UsageError(f"--view {view} is for segment and detect; heatmap has overlay, mask and figure")
    elif view == "overlay":
        if not {LabelMap, Detections, Heatmap}.intersection(model_types):
            raise UsageError(f"--view {view} {NEEDS_SEGMENT}")
    elif view and model_type not in (LabelMap, Heatmap):
        raise UsageError(f"--view {view} {NEEDS_SEGMENT}")
    elif (
        format == "jpg"
        and view not in OBJECT_VIEWS
        and (output_type is LabelMap or (view and model_type is LabelMap))
    ):
        raise UsageError("JPEG would blur a mask's values; write it as PNG, or use --view overlay")


def apply_view(frame: Frame, style: Style, format: Format) -> tuple[Raster, Style]:
    """Return the raster to write in `format`, and the part of `style` that is left for drawing it."""
    view = style.view or _get_default_view(frame, format, style.bits)
    raster = render_view(frame, view, style)
    if view == "overlay":  # the overlay has already applied the range and the colormap
        return raster, Style(bits=style.bits)
    return raster, style


def _get_default_view(frame: Frame, format: Format, bits: int | None) -> View | None:
    """Default to an overlay for detections, heatmaps, and label maps in a video."""
    output = frame.output
    if isinstance(output, Heatmap) and frame.results and format in IMAGE_FORMATS and bits != 16:
        return "overlay"
    if isinstance(output, LabelMap) and frame.results and format == "mp4":
        return "overlay"
    return "overlay" if isinstance(output, Detections | Regions) else None


def render_view(frame: Frame, view: View | None, style: Style | None = None) -> Raster:
    output, style = frame.output, style or Style()
    if view in OBJECT_VIEWS:
        from cnncli.render import objects

        check_has_objects(frame, view)
        if view == "crops":
            raise UsageError("crops are several images; use .crops(), or cnncli.run with view='crops'")
        return objects.render_cutout(frame, style) if view == "cutout" else objects.render_blur(frame, style)
    if isinstance(output, Regions):
        from cnncli.render.regions import draw_regions

        pixels, (black, white) = get_model_input(frame.image)
        canvas = Strips.from_array(draw_regions(to_bytes(pixels, black, white), output))
        return Raster(
            canvas, storage=EIGHT_BITS, is_rgb=True, profile=frame.image.profile, context=frame.image.context
        )
    if view == "overlay" or not isinstance(output, Raster):
        return _render_overlay(frame, style)
    return apply_class_selection(output)


def check_has_objects(frame: Frame, view: View | None) -> None:
    if not (isinstance(frame.output, LabelMap | Detections | Regions) and frame.results):
        raise UsageError(f"--view {view} {NEEDS_SEGMENT}")


def apply_class_selection(raster: Raster) -> Raster:
    """Turn a label map with `--classes` into a binary mask. Return any other raster unchanged."""
    if not (isinstance(raster, LabelMap) and raster.classes.selected):
        return raster
    levels = get_visible_classes(raster.classes, None) * np.uint8(255)
    return Raster(raster.exact.map(levels.take), Kind.MASK, storage=EIGHT_BITS, context=raster.context)


def _render_overlay(frame: Frame, style: Style) -> Raster:
    """Draw the latest label map or heatmap on the image, and the latest objects on top."""
    layers = [result for result in frame.results if isinstance(result, LabelMap | Heatmap)]
    detections = frame.find_result(Detections)
    if not layers and detections is None:
        raise UsageError(f"--view overlay {NEEDS_SEGMENT}")
    photo = frame.image
    # Boxes are in the image's coordinates; without any, pooled labels keep their smaller size.
    reference = layers[-1] if detections is None else photo
    pixels = to_bytes(resize_image(photo.values.to_array(), reference.size), *BYTE_RANGE)
    if not layers:
        canvas = Strips.from_array(pixels)
    elif not isinstance(layer := layers[-1], LabelMap):
        canvas = _tint_heatmap(pixels, layer, style)
    elif layer.instances and layer.has_named_instances and layer.size == photo.size:
        is_visible = get_visible_classes(layer.classes, "overlay")[layer.instances.class_ids]
        canvas = _draw_objects(
            pixels, layer.instances.select(is_visible), is_video=photo.context.time is not None
        )
    else:
        canvas = _tint_classes(pixels, layer, has_legend=not (detections is not None and detections.tally))
    if detections is not None and detections.tally:
        from cnncli.render import tracks

        canvas = _draw_objects(tracks.draw_paths(canvas.to_array(), detections), detections, is_video=True)
        tracks.draw_counts(canvas.to_array(), detections)
    elif detections is not None:
        canvas = _draw_objects(canvas.to_array(), detections, is_video=photo.context.time is not None)
    return Raster(canvas, storage=EIGHT_BITS, is_rgb=True, profile=photo.profile, context=reference.context)


def _draw_objects(pixels: Array, objects: Detections, is_video: bool) -> Strips:
    """Each mask has its own color. In a video that would flicker, so it has that of its track or class."""
    if objects.masks is None:
        return Strips.from_array(boxes.draw_boxes(pixels, objects))
    numbers = np.arange(1, len(objects) + 1)
    color_ids = objects.class_ids if is_video else numbers
    colors = list(
        map(generate_bright_color, (color_ids if objects.track_ids is None else objects.track_ids).tolist())
    )
    ids = paint_masks(objects.masks.tolist(), numbers, pixels.shape[:2])
    tinted = masks.draw_overlay(
        pixels, ids, np.array([(0, 0, 0), *colors], np.uint8), np.arange(len(objects) + 1) > 0, []
    )
    return Strips.from_array(boxes.draw_boxes(tinted.to_array(), objects, colors))


def _tint_classes(pixels: Array, label_map: LabelMap, has_legend: bool) -> Strips:
    ids, classes = label_map.get_ids(pixels.shape[:2]), label_map.classes
    legend = [line for line in summarize_result(label_map, "overlay") if line.color and has_legend]
    return masks.draw_overlay(
        pixels, ids, get_vivid_palette(classes), get_visible_classes(classes, "overlay"), legend
    )


def _tint_heatmap(pixels: Array, heatmap: Heatmap, style: Style) -> Strips:
    from cnncli.render import heat

    canvas = heat.blend_heatmap(pixels, heatmap.values.to_array(), heatmap.crop_box, style)
    panel = masks.draw_legend_panel(summarize_result(heatmap, None), *canvas.shape[:2])
    canvas[: len(panel), : panel.shape[1]] = panel
    return Strips.from_array(canvas)


def get_model_input(raster: Raster) -> tuple[Array, Range]:
    """Return the pixels that a model or an edge detector receives, and their black and white points."""
    if isinstance(raster, LabelMap):  # class ids are not ordinal, so use their colors
        colors = raster.exact.map(make_palette_mapper(get_palette(raster.classes)), (*raster.values.shape, 3))
        return colors.to_array(), BYTE_RANGE
    pixels = raster.values.to_array()
    if raster.range and raster.kind in (Kind.IMAGE, Kind.MASK):
        return pixels, raster.range
    return pixels, estimate_range(pixels).used
