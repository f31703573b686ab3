"""Tracking of a tensor's spatial axes and receptive field through a network."""

import itertools
import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from cnncli.core.geometry import Slide, Window
from cnncli.shapes.layers import AxisField, ReceptiveField, Shape

# Axis roles: image rows, image columns, spatial positions in another order (tokens), or non-spatial.
ROWS, COLUMNS, POSITIONS, OTHER = "hws-"
FEATURE_MAP = "--hw"


@dataclass(frozen=True)
class TensorGeometry:
    shape: Shape  # with the batch axis
    axes: str
    receptive_field: ReceptiveField | None

    @classmethod
    def from_input(cls, shape: Shape) -> "TensorGeometry":
        """Treat a 3-D `shape` as an HxWxC image. Any other shape only gets a batch axis."""
        if len(shape) == 3:
            return cls((1, shape[2], shape[0], shape[1]), FEATURE_MAP, (AxisField(), AxisField()))
        return cls.from_shape((1, *shape))

    @classmethod
    def from_shape(cls, shape: Shape) -> "TensorGeometry":
        return cls(shape, OTHER * len(shape), None)

    @property
    def shown_shape(self) -> Shape:
        if self.axes == FEATURE_MAP and self.shape[0] == 1:
            return self.shape[2], self.shape[3], self.shape[1]
        return self.shape[1:] if self.shape[:1] == (1,) else self.shape

    def with_shape(self, shape: Shape) -> "TensorGeometry":
        """Return the geometry of another output of the same operation; unknown if its rank differs."""
        if len(shape) != len(self.axes):
            return TensorGeometry.from_shape(shape)
        return replace(self, shape=shape)

    def apply_window(self, window: Window, shape: Shape, transposed: bool = False) -> "TensorGeometry":
        if not self.receptive_field or self.axes != FEATURE_MAP:
            return TensorGeometry(shape, FEATURE_MAP, None)
        transform = _apply_transposed_slide if transposed else _apply_slide
        rows = transform(self.receptive_field[0], window.rows)
        columns = transform(self.receptive_field[1], window.columns)
        return TensorGeometry(shape, FEATURE_MAP, (rows, columns))

    def resize(self, shape: Shape, taps: int) -> "TensorGeometry":
        """Resize to `shape`, interpolating `taps` cells per axis: 1 for nearest, 2 for bilinear."""
        geometry = self
        for axis, (old, new) in enumerate(zip(self.shape, shape, strict=True)):
            if old != new and (field := geometry._get_field_along(axis)):
                stride = field.stride * old / new
                growth = (min(taps, old) - 1) * field.stride
                start = field.start + (stride - field.stride - growth) / 2
                geometry = geometry._with_field(axis, AxisField(field.size + growth, stride, start))
        return replace(geometry, shape=shape)

    def shift(self, axis: int, offset: int, step: int, shape: Shape) -> "TensorGeometry":
        """Apply a slice or padding, in which new cell i is old cell `offset` + i x `step`."""
        geometry = replace(self, shape=shape)
        if field := self._get_field_along(axis):
            return geometry._with_field(
                axis, AxisField(field.size, field.stride * step, field.start + offset * field.stride)
            )
        return geometry

    def permute(self, order: Sequence[int]) -> "TensorGeometry":
        return TensorGeometry(
            tuple(self.shape[i] for i in order), "".join(self.axes[i] for i in order), self.receptive_field
        )

    def reshape(self, shape: Shape) -> "TensorGeometry":
        """Reshape to `shape`. An axis keeps its role if it spans the same row-major strides as before."""
        old = [
            (span, role)
            for span, role in zip(_compute_spans(self.shape), self.axes, strict=True)
            if role != OTHER
        ]
        if shape[-2:] == self.shape[-2:] and self.axes[-2:] == ROWS + COLUMNS:  # even if they have length 1
            return TensorGeometry(shape, (ROWS + COLUMNS).rjust(len(shape), OTHER), self.receptive_field)
        axes = ""
        for low, high in _compute_spans(shape):
            overlapping = [(span, role) for span, role in old if max(low, span[0]) < min(high, span[1])]
            if overlapping:
                span, role = overlapping[0]
                axes += role if span == (low, high) else POSITIONS
            else:
                axes += OTHER
        return TensorGeometry(shape, axes, self.receptive_field)

    def mix_axes(self, axes: Iterable[int], shape: Shape) -> "TensorGeometry":
        """Apply a reduction, product or normalization along `axes`, which `shape` keeps or drops."""
        mixed_axes = {axis % len(self.axes) for axis in axes} if self.axes else set()
        roles = self.axes
        if len(shape) != len(roles):
            roles = "".join(role for axis, role in enumerate(roles) if axis not in mixed_axes)
        if len(shape) != len(roles):
            return TensorGeometry.from_shape(shape)
        return TensorGeometry(
            shape,
            roles,
            self.receptive_field if all(self.axes[axis] == OTHER for axis in mixed_axes) else None,
        )

    def _get_field_along(self, axis: int) -> AxisField | None:
        role = self.axes[axis]
        if not self.receptive_field or role not in (ROWS, COLUMNS):
            return None
        return self.receptive_field[role == COLUMNS]

    def _with_field(self, axis: int, field: AxisField) -> "TensorGeometry":
        assert self.receptive_field
        rows, columns = self.receptive_field
        return replace(self, receptive_field=(field, columns) if self.axes[axis] == ROWS else (rows, field))


def merge_geometries(geometries: Sequence[TensorGeometry], shape: Shape) -> TensorGeometry:
    """Merge branches elementwise or along the channels. The receptive field is the union of theirs."""
    layouts = [
        geometry.axes.rjust(len(shape), OTHER) for geometry in geometries if len(geometry.axes) <= len(shape)
    ]
    if len(layouts) < len(geometries) or not geometries:
        return TensorGeometry.from_shape(shape)
    axes = max(layouts, key=lambda layout: (layout.count(ROWS), layout.count(POSITIONS)))
    fields = [geometry.receptive_field for geometry in geometries if geometry.receptive_field]
    if len(fields) < len(geometries) or len(set(layouts)) > 1:
        return TensorGeometry(shape, axes, None)
    rows, columns = zip(*fields, strict=True)
    return TensorGeometry(shape, axes, (_merge_fields(rows), _merge_fields(columns)))


def _merge_fields(fields: Sequence[AxisField]) -> AxisField:
    start, stop = min(field.start for field in fields), max(field.start + field.size for field in fields)
    return AxisField(stop - start, min(field.stride for field in fields), start)


def _apply_slide(field: AxisField, slide: Slide) -> AxisField:
    size = field.size + (slide.span - 1) * field.stride
    return AxisField(size, field.stride * slide.stride, field.start - slide.before * field.stride)


def _apply_transposed_slide(field: AxisField, slide: Slide) -> AxisField:
    """Return the widest field after a transposed convolution, whose cells have different fields."""
    tap_spacing = slide.dilation // math.gcd(slide.dilation, slide.stride)
    growth = (slide.span - 1) // slide.stride // tap_spacing * tap_spacing * field.stride
    stride = field.stride / slide.stride
    return AxisField(
        field.size + growth,
        stride,
        field.start + (slide.before - (slide.span - 1) / 2) * stride - growth / 2,
    )


def _compute_spans(shape: Shape) -> list[tuple[int, int]]:
    return list(itertools.pairwise(itertools.accumulate(shape, operator.mul, initial=1)))
