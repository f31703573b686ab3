"""The operations behind the filter commands. They also derive each result's kind and range."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from cnncli.core.frame import Frame, StageResult
from cnncli.core.pixels import to_rgb
from cnncli.core.ranges import BYTE_RANGE, Range
from cnncli.core.results import FeatureMaps
from cnncli.core.strips import Strips
from cnncli.core.values import EIGHT_BITS, Kind, Raster
from cnncli.operations.base import Dependencies, FilterOperation

if TYPE_CHECKING:
    from cnncli.core.planes import Planes
    from cnncli.filters.convolution import Correlation
    from cnncli.filters.pooling import Pooling


@dataclass(frozen=True)
class Filter(FilterOperation):
    """Any function of the pixels alone, whose result is always of one kind."""

    function: Callable[[Strips], Strips]
    kind: Kind
    is_gray: bool = False
    gain: float = 1  # the response to a step edge, as a fraction of its height
    title: str = "result"

    def filter_raster(self, raster: Raster) -> Raster:
        raster = raster.to_gray() if self.is_gray else raster
        values = self.function(raster.pixels)
        if self.kind is Kind.MASK:
            return create_mask(raster, values)
        if self.kind is Kind.IMAGE and (image := _build_image_result(raster, values)):
            return image
        is_signed = self.kind is Kind.SIGNED or (self.kind is Kind.IMAGE and _can_be_negative(raster))
        peak = self.gain * raster.range.span if raster.range else None
        return _build_field_result(raster, values, is_signed, peak, raster.is_rgb and values.channels == 3)


@dataclass(frozen=True)
class WindowFilter(FilterOperation):
    """A correlation or a pooling: each result comes from one window, so it can be explained."""

    filter: "Correlation | Pooling"
    is_gray: bool
    kernel_file: str | None = None
    title: str = "result"
    expands_gray: bool = False  # whether a grayscale image is replicated to RGB, as for a network
    hint: str | None = None

    def prepare_input(self, raster: Raster) -> Raster:
        """Return `raster` with the channels that the window is applied to."""
        raster = raster.to_gray() if self.is_gray else raster
        if self.expands_gray and raster.values.channels == 1:
            return replace(raster, values=raster.pixels.map(to_rgb, (*raster.values.shape, 3)), is_rgb=True)
        return raster

    def describe_result(self, frame: Frame) -> StageResult:
        rows, columns = self.filter.window.rows, self.filter.window.columns
        is_tiled = all(axis.stride == axis.span and not axis.padding for axis in (rows, columns))
        blocks = (rows.span, columns.span) if is_tiled and rows.span * columns.span > 1 else None
        return StageResult(self.title, frame, blocks)

    def create_plane_filter(self) -> "Callable[[Planes], Planes] | None":
        """Return the same filter for a video frame's YUV planes, if it needs no RGB."""
        from cnncli.filters import convolution, planes

        if self.is_gray or not isinstance(self.filter, convolution.Correlation):
            return None
        return planes.create_plane_filter(self.filter)

    @property
    def dependencies(self) -> Dependencies:
        return Dependencies((self.kernel_file,) if self.kernel_file else (), self._get_content)

    def _get_content(self) -> tuple[object, ...]:
        """Hash the weights: they may come from a pipe, an array or a model, or a file named like a kernel."""
        from cnncli.filters.convolution import Correlation

        if not isinstance(self.filter, Correlation):
            return ()
        arrays = (self.filter.kernel, self.filter.bias)
        return tuple((array.shape, hashlib.sha256(array.tobytes()).hexdigest()) for array in arrays)

    def filter_raster(self, raster: Raster) -> Raster:
        raster = self.prepare_input(raster)
        filter = self.filter
        values = filter.apply(raster.pixels)
        if raster.context.georeference:
            raster = raster.with_context(georeference=raster.context.georeference.apply_window(filter.window))
        if filter.selects_input_values and raster.kind in (Kind.MASK, Kind.LABELS):
            return replace(raster, values=values)
        if filter.preserves_image_range and (image := _build_image_result(raster, values)):
            return image
        peak = (filter.estimate_peak(raster.range) or 1.0) if raster.range else None
        is_signed = filter.can_be_negative(_can_be_negative(raster))
        is_rgb = raster.is_rgb and not filter.mixes_channels
        field = _build_field_result(raster, values, is_signed, peak, is_rgb)
        if isinstance(raster, FeatureMaps) and not filter.mixes_channels:
            return FeatureMaps(**vars(field), channel_ids=raster.channel_ids)
        return field


def create_mask(source: Raster, values: Strips) -> Raster:
    """Wrap `values`, which are 0 or 255, as a binary mask."""
    return Raster(values, Kind.MASK, BYTE_RANGE, storage=EIGHT_BITS, context=source.context)


def _build_image_result(source: Raster, values: Strips) -> Raster | None:
    """Return the result of a filter such as a blur with the kind of `source`, or None if that changes."""
    if source.kind in (Kind.SIGNED, Kind.MAGNITUDE, Kind.LABELS):
        return None
    kind = Kind.IMAGE if source.kind is Kind.MASK else source.kind
    return replace(source, values=values, kind=kind, alpha=None)


def _can_be_negative(raster: Raster) -> bool:
    return raster.kind is Kind.SIGNED or bool(raster.range and raster.range.low < 0)


def _build_field_result(
    source: Raster, values: Strips, is_signed: bool, peak: float | None, is_rgb: bool
) -> Raster:
    default_range = Range(-peak if is_signed else 0, peak) if peak else None
    kind = Kind.SIGNED if is_signed else Kind.MAGNITUDE
    return Raster(values, kind, default_range, is_rgb=is_rgb, context=source.context)
