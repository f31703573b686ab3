"""Encode a frame in an output format: apply the view, render it, and serialize it."""

import re
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from cnncli.core.choices import Format, View, check_choice
from cnncli.core.colors import parse_color
from cnncli.core.errors import UsageError
from cnncli.core.frame import Frame
from cnncli.core.parsing import parse_range
from cnncli.core.regions import Regions
from cnncli.core.rendered_image import Scale
from cnncli.core.results import Detections, LabelMap
from cnncli.core.strips import Strips
from cnncli.core.text import format_count
from cnncli.core.values import EIGHT_BITS, FrameContext, Raster, Timing
from cnncli.io.encode import encode_numbers, encode_rendered_image
from cnncli.io.formats import ANNOTATION_FORMATS, FIGURE_FORMATS, IMAGE_FORMATS, VECTOR_FORMATS
from cnncli.operations.chain import Chain
from cnncli.options.shared import VIEW_OPTIONS, RunOptions
from cnncli.render.draw import Style, draw
from cnncli.render.palettes import resolve_colormap
from cnncli.render.summaries import OBJECT_VIEWS, get_visible_classes
from cnncli.render.views import apply_view, check_view

if TYPE_CHECKING:
    from cnncli.render.figures.page import Page


class Encoded(NamedTuple):
    data: Any  # the lazy chunks of a file or, for a video, one of its frames
    shape: tuple[int, ...]
    scale: Scale | None = None
    out_of_range_count: int = 0
    crops: dict[str, bytes] | None = None  # by file name; `data` is then their list


def describe_out_of_range(pixel_count: int) -> str:
    pixels = format_count(pixel_count, "pixel")
    return f"{pixels} beyond 65.535 m became 0, as that is the maximum of 16-bit millimetres; use .tif"


def build_style(options: RunOptions) -> Style:
    """Parse and validate the options that select how a result is rendered."""
    view, bits = options.view, options.bits
    cmap = resolve_colormap(options.cmap) if options.cmap else None
    if view:
        check_choice("--view", view, View)
    if bits not in (None, "8", "16"):
        raise UsageError(f"--bits is {bits}; choose from 8, 16")
    if bits == "16" and cmap not in (None, "gray"):
        raise UsageError("--bits 16 writes gray, so it cannot be used with --cmap")
    for name, views in VIEW_OPTIONS.items():
        if getattr(options, name) not in (None, False) and view not in views:
            raise UsageError(f"--{name} is for --view {' or '.join(views)}")
    background = None if options.background is None else parse_color(options.background)
    if options.background is not None and not background:
        raise UsageError(f"--background {options.background}: expected a color, such as white or #00b140")
    margin = "0" if options.margin is None else options.margin.removesuffix("%")
    if not re.fullmatch(r"\d{1,4}(\.\d+)?", margin):
        raise UsageError(f"--margin {options.margin}: expected a percentage, such as 10")
    return Style(
        parse_range("--range", options.range),
        cmap,
        int(bits) if bits else None,
        view,
        background,
        options.trim,
        options.invert,
        float(margin) / 100,
    )


def check_style(style: Style, format: Format) -> None:
    if style.view == "figure" and (format not in FIGURE_FORMATS or style.bits == 16):
        unsupported = "16 bits" if format in FIGURE_FORMATS else format
        raise UsageError(f"a figure is written as png, svg, pdf or video, and not in {unsupported}")
    if style.view != "figure" and format in VECTOR_FORMATS:
        raise UsageError(f"{format} is for a figure, so it cannot be used with --view {style.view}")
    if style.bits == 16 and format in ("jpg", "webp", "mp4"):
        raise UsageError(f"--bits 16 needs png or pnm; {format} holds only 8 bits")


def check_has_objects(chain: Chain, format: str) -> None:
    if chain.result_types[-1] not in (Detections, Regions, LabelMap):
        raise UsageError(f"--format {format} holds objects, so it is for detect, segment, track and measure")


def check_output(chain: Chain, style: Style, format: Format) -> None:
    """Raise UsageError, before any work, if the chain's result cannot be written in `style` and `format`."""
    if format in ANNOTATION_FORMATS:
        check_has_objects(chain, format)
        if style != Style():
            raise UsageError(
                f"--format {format} writes no image, so it takes no --view, --range, --cmap or --bits"
            )
        return
    check_view(chain.result_types, style, format)
    check_style(style, format)
    if style.view in OBJECT_VIEWS and chain.result_types[-1] not in (Detections, Regions):
        for operation in chain.operations:
            if classes := getattr(operation, "declared_classes", None):
                get_visible_classes(classes, style.view)


def encode(
    frame: Frame,
    format: Format,
    style: Style,
    is_piped: bool = False,
    is_aligned: bool = False,
    image_path: str | None = None,
) -> Encoded:
    """Encode `frame`. `is_piped`: the destination is a pipe. `is_aligned`: pad the columns of text.

    `image_path` leads from the destination's directory to the input, for annotations.
    """
    if format in ANNOTATION_FORMATS:
        from cnncli.pipeline.annotations import encode_annotations

        return Encoded([encode_annotations(frame, format, image_path)], frame.image.size)
    raster, style = apply_view(frame, style, format)
    if format == "ply":
        from cnncli.io.arrays import ply
        from cnncli.render.clouds import build_cloud

        return Encoded(ply.encode(build_cloud(frame)), raster.values.shape)
    if format not in IMAGE_FORMATS:
        return Encoded(encode_numbers(raster, format, is_piped, is_aligned), raster.values.shape)
    rendered = draw(raster, style if format in ("png", "pnm") else replace(style, bits=8))
    if format == "mp4":
        from cnncli.io.video.writer import to_video_frame

        return Encoded(to_video_frame(rendered), raster.values.shape, rendered.scale)
    chunks = encode_rendered_image(raster, rendered, format)
    return Encoded(chunks, raster.values.shape, rendered.scale, rendered.out_of_range_count)


def encode_page(page: "Page", format: Format, time: Timing | None = None) -> Encoded:
    if format == "svg" or format == "pdf":
        from cnncli.render.figures.backend import encode_vector_page

        return Encoded([encode_vector_page(page, format)], page.pixels)
    return encode(Frame(rasterize_page(page, time)), format, Style())._replace(shape=page.pixels)


def rasterize_page(page: "Page", time: Timing | None = None) -> Raster:
    from cnncli.render.figures.backend import as_pixels

    return Raster(
        Strips.from_array(as_pixels(page)), storage=EIGHT_BITS, is_rgb=True, context=FrameContext(time=time)
    )
