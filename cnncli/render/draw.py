"""Quantization of a raster to pixel levels, on a scale selected by its kind."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from cnncli.core.choices import View
from cnncli.core.colors import Color
from cnncli.core.pixels import compute_finite_extent
from cnncli.core.ranges import BYTE_RANGE, UNIT_RANGE, Range
from cnncli.core.rendered_image import ChannelGrid, RenderedImage, Scale
from cnncli.core.results import METRES, DepthMap, LabelMap, Probabilities
from cnncli.core.strips import Array, Strips
from cnncli.core.values import Kind, Raster
from cnncli.render.palettes import build_color_scale, get_palette

DEFAULT_COLORMAPS: dict[Kind, str] = {
    Kind.SIGNED: "red-green",
    Kind.DEPTH: "inferno",
    Kind.INVERSE_DEPTH: "inferno",
}


@dataclass(frozen=True)
class Style:
    """The user's rendering options. None selects the default for the result."""

    range: tuple[float, float] | None = None
    colormap: str | None = None
    bits: int | None = None
    view: View | None = None
    background: Color | None = None
    trim: bool = False
    invert: bool = False
    margin: float = 0  # of a crop, as a fraction of its size
    smoothed_range: Range | None = None  # for a video frame: `get_default_range`, smoothed over time


def draw(raster: Raster, style: Style) -> RenderedImage:
    """Quantize `raster` to pixel levels. For a label map, call `views.apply_view` first."""
    if isinstance(raster, LabelMap):
        return _draw_labels(raster, style)
    if raster.is_metres and raster.values.channels == 1 and not style.range:
        return _draw_millimetres(raster) if style.bits == 16 else _draw_inverse_depth(raster, style)
    if raster.kind is Kind.MASK and not (style.range or style.colormap or style.bits == 16):
        return RenderedImage(raster.exact)

    if isinstance(raster, Probabilities) and not style.range:
        style = replace(style, range=UNIT_RANGE)
    kind, values = raster.kind, raster.values
    needs_16_bits = kind is Kind.IMAGE and raster.storage.dtype not in ("uint8", "int8", "float32")
    bits = style.bits or (16 if needs_16_bits and not style.colormap else 8)
    if fixed_range := style.range or style.smoothed_range or _get_image_range(raster, bits):
        low, high = fixed_range
        needs_clipping = True
        if raster.storage.is_measurement and raster.is_range_estimated and bits == 16 and not style.range:
            values = values.with_cache()  # 16 bits can hold the outliers too, so they can be read back
            low, high = Range(low, high).merge(_compute_extent(values)[0])
    else:
        values = values.with_cache()
        (low, high), needs_clipping = _compute_display_range(values, kind)
        kind = Kind.SIGNED if kind is Kind.MAGNITUDE and low < 0 else kind
    scale = Scale.from_bits((low, high), bits, raster.unit if isinstance(raster, DepthMap) else None)
    levels = values.map(lambda strip: quantize(strip, scale, needs_clipping))

    grid = None
    if levels.channels > 1 and (style.colormap or not raster.is_rgb):
        grid = ChannelGrid(*levels.shape)
        levels = Strips.from_array(grid.join(levels.to_array()))
    palette = None
    if bits == 8 and levels.channels == 1:
        colormap = style.colormap or DEFAULT_COLORMAPS.get(kind, "gray")
        palette = build_color_scale(colormap, scale.steps, reverse=kind is Kind.DEPTH)  # near is bright
    if kind is Kind.IMAGE and palette is None and grid is None:
        is_displayable = _is_displayable(raster, style, bits)
        return RenderedImage(levels, bits, scale=None if is_displayable else scale, profile=raster.profile)
    return RenderedImage(levels, bits, palette, scale, sheet=grid)


def get_default_range(raster: Raster) -> Range:
    """Return the display range of a field, ignoring other frames."""
    values = raster.values.map(invert_depth) if raster.is_metres else raster.values
    return _compute_display_range(values, raster.kind)[0]


def _draw_millimetres(raster: Raster) -> RenderedImage:
    """Encode depth as 16-bit millimetres, as depth cameras do. Out-of-range values become 0."""

    def quantize_strip(strip: Array) -> Array:
        millimetres = np.rint(strip.astype(np.float64) * 1000)
        return np.where((millimetres > 0) & (millimetres <= 65535), millimetres, 0).astype(np.uint16)

    metres = raster.values.with_cache()
    out_of_range_count = sum(metres.map_strips(lambda strip: int(np.count_nonzero(strip >= 65.5355))))
    scale = Scale(0, 65.535, 65535, METRES, has_no_data=True)
    return RenderedImage(metres.map(quantize_strip), 16, scale=scale, out_of_range_count=out_of_range_count)


def _draw_inverse_depth(raster: Raster, style: Style) -> RenderedImage:
    """Draw 1 / metres, since a linear scale to the horizon would make all near pixels one color."""
    rendered = draw(replace(raster, values=raster.values.map(invert_depth), kind=Kind.INVERSE_DEPTH), style)
    assert rendered.scale
    return replace(rendered, scale=replace(rendered.scale, is_inverse=True))


def invert_depth(metres: Array) -> Array:
    """Return 1 / metres. Missing depth becomes 0 (infinitely far), so it is not read back as a distance."""
    return np.divide(1, metres, out=np.zeros_like(metres), where=metres > 0)


def _get_image_range(raster: Raster, bits: int) -> Range | None:
    """Return the black and white points of an image or a mask, or None for other kinds."""
    if _is_lossless(raster, bits):
        return Range(0, 65535 / raster.storage.gain)
    return raster.range if raster.kind in (Kind.IMAGE, Kind.MASK) else None


def _is_lossless(raster: Raster, bits: int) -> bool:
    """Return True if a uint16 image is written in 16 bits, and so needs no rescaling."""
    return bits == 16 and raster.is_range_estimated and raster.storage.dtype == "uint16"


def _is_displayable(raster: Raster, style: Style, bits: int) -> bool:
    """Return True if the levels are the image's intensities, so no scale is needed to read them back."""
    if raster.storage.is_measurement:
        return False
    is_standard_range = raster.range in (UNIT_RANGE, BYTE_RANGE) or _is_lossless(raster, bits)
    return is_standard_range or not raster.is_range_estimated or style.range is not None


def _draw_labels(raster: LabelMap, style: Style) -> RenderedImage:
    ids, palette = raster.exact, get_palette(raster.classes)
    if style.bits == 8 and len(palette) > 256:  # too many classes for a palette, so write RGB
        return RenderedImage(RenderedImage(ids, palette=palette).to_rgb())
    if style.bits == 16 or len(palette) > 256:
        return RenderedImage(ids.astype(np.uint16), 16)
    return RenderedImage(ids, palette=palette)


def _compute_extent(values: Strips) -> tuple[Range, bool]:
    """Return the range of the finite values, and whether any value is non-finite."""
    extents = np.array(list(values.map_strips(lambda strip: (strip.min(), strip.max()))), float)
    has_non_finite = not np.isfinite(extents).all()
    if has_non_finite:
        extents = np.array(list(values.map_strips(compute_finite_extent)))
    return Range(float(extents[:, 0].min()), float(extents[:, 1].max())), has_non_finite


def _compute_display_range(values: Strips, kind: Kind) -> tuple[Range, bool]:
    """Return the display range of a field, and whether any value is non-finite."""
    (low, high), has_non_finite = _compute_extent(values)
    if kind in (Kind.DEPTH, Kind.INVERSE_DEPTH) and low <= high:
        return Range(low, high if high > low else low + 1), has_non_finite
    peak = max(high, -low)
    peak = peak if peak > 1e-30 else 1.0
    # An unsigned kind can have negative values too, such as the sums of a sharpened image.
    return Range(-peak if kind is Kind.SIGNED or low < 0 else 0.0, peak), has_non_finite


def quantize(strip: Array, scale: Scale, needs_clipping: bool) -> Array:
    """Map values to levels. Set `needs_clipping` if they can be NaN or outside `scale`."""
    if strip.dtype == np.uint8 and scale == Scale(0, 255, 255):
        return strip
    if needs_clipping:
        strip = np.clip(strip, scale.low, scale.high)
        if np.isnan(strip.max()):
            strip[np.isnan(strip)] = np.clip(0, scale.low, scale.high)
    gain = scale.steps / (scale.high - scale.low)
    if scale.steps > 255:
        return np.asarray(np.rint((strip.astype(np.float64) - scale.low) * gain), np.uint16)
    flat = strip.reshape(len(strip), -1)
    return cv2.convertScaleAbs(flat, alpha=gain, beta=-scale.low * gain).reshape(strip.shape)
