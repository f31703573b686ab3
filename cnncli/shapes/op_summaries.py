"""Shapes, MACs and formulas of each kind of operation, shared by the notation, PyTorch and ONNX.

A source that knows the output shape passes it as `shape`; the size formula then only explains it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from cnncli.core.errors import InputError
from cnncli.core.geometry import Slide, Window
from cnncli.core.text import format_count
from cnncli.shapes.layers import Formulas, Shape, format_shape, simplify_number
from cnncli.shapes.tensor_geometry import TensorGeometry, merge_geometries

LAYOUT = "reshape"  # the type of operations that only rearrange values; they get no table row


def split_names(text: str) -> frozenset[str]:
    return frozenset(text.split())


@dataclass(frozen=True)
class OpSummary:
    """The output geometry and cost of one operation."""

    type: str
    geometry: TensorGeometry
    macs: int = 0
    window: Window | None = None
    formulas: Formulas = ()
    note: str = ""
    is_counted: bool = True
    groups: int = 1  # of a convolution
    feature_map_shapes: tuple[Shape, ...] = ()  # shapes that this operation implies are NCHW


def summarize_convolution(
    x: TensorGeometry,
    weights: Shape,
    window: Window | None,
    groups: int,
    transposed: bool,
    shape: Shape | None = None,
) -> OpSummary:
    """Summarize a convolution whose `weights` shape is in PyTorch's order. `window` is None unless 2-D."""
    inputs, outputs = (weights[0], weights[1] * groups) if transposed else (weights[1] * groups, weights[0])
    if window:
        _check_feature_map(x)
    if x.shape[1] != inputs:
        raise InputError(f"needs {inputs} channels, but gets {x.shape[1]}")
    type = "deconv" if transposed else "conv"
    if window:
        op_summary = _summarize_window(type, x, window, outputs, transposed, shape)
    else:
        assert shape
        op_summary = OpSummary(type, TensorGeometry.from_shape(shape))
    positions = (x if transposed else op_summary.geometry).shape
    batch = positions[:1] if positions[0] > 1 else ()
    return _add_mac_count(replace(op_summary, groups=groups), [*weights[::-1], *positions[2:], *batch])


def summarize_pooling(type: str, x: TensorGeometry, window: Window, shape: Shape | None = None) -> OpSummary:
    _check_feature_map(x)
    return _summarize_window(type, x, window, x.shape[1], False, shape)


def summarize_adaptive_pooling(type: str, x: TensorGeometry, size: Shape) -> OpSummary:
    """Summarize pooling to the output `size`. If that divides the input size, it has a regular window."""
    _check_feature_map(x)
    shape = (*x.shape[:2], *size)
    if size == (1, 1):
        return OpSummary("gap" if type == "avgpool" else type, x.mix_axes((2, 3), shape))
    if x.shape[2] % size[0] or x.shape[3] % size[1]:
        max_window_size = max(-(-old // new) + 1 for old, new in zip(x.shape[2:], size, strict=True))
        return OpSummary(type, x.resize(shape, max_window_size))
    steps = x.shape[2] // size[0], x.shape[3] // size[1]
    return summarize_pooling(type, x, Window.from_options(steps, steps))


def summarize_dense(x: TensorGeometry, inputs: int, outputs: int) -> OpSummary:
    """Summarize a dense layer on the last axis, applied at each position of the other axes."""
    if x.shape[-1] != inputs:
        raise InputError(f"needs {inputs} inputs, but gets {x.shape[-1]}")
    geometry = x.mix_axes([-1], (*x.shape[:-1], outputs))
    return _add_mac_count(
        OpSummary("fc", geometry), [inputs, outputs, *(length for length in x.shape[:-1] if length > 1)]
    )


def summarize_matrix_product(inner: int, shape: Shape) -> OpSummary:
    return _add_mac_count(
        OpSummary("matmul", TensorGeometry.from_shape(shape)),
        [inner, *(length for length in shape if length > 1)],
    )


def summarize_attention(queries: Shape, keys: Shape, values: Shape) -> OpSummary:
    """Count attention as two matrix products: queries x keys, then the scores x values."""
    op_summary = OpSummary("attention", TensorGeometry.from_shape((*queries[:-1], values[-1])))
    return _add_mac_count(
        op_summary, [math.prod(queries[:-2]), queries[-2], keys[-2], queries[-1] + values[-1]]
    )


def summarize_concatenation(geometries: Sequence[TensorGeometry], axis: int, shape: Shape) -> OpSummary:
    geometry = merge_geometries(geometries, shape)
    return OpSummary("concat", geometry.mix_axes([axis], shape) if len(geometries) > 1 else geometry)


def _add_mac_count(op_summary: OpSummary, factors: Sequence[int]) -> OpSummary:
    macs = math.prod(factors)
    return replace(
        op_summary,
        macs=macs,
        formulas=(*op_summary.formulas, ("MACs", f"{format_product(factors)} = {macs:,}")),
    )


def format_product(factors: Sequence[int]) -> str:
    return " x ".join(map(str, factors)) or "1"


def _check_feature_map(x: TensorGeometry) -> None:
    if len(x.shape) != 4:
        raise InputError(f"needs a height x width x channels input, but gets {format_shape(x.shown_shape)}")


def _summarize_window(
    type: str, x: TensorGeometry, window: Window, channels: int, transposed: bool, shape: Shape | None
) -> OpSummary:
    slides, lengths = (window.rows, window.columns), x.shape[2:]
    if transposed:
        size = tuple(
            slide.get_transposed_output_size(length) for slide, length in zip(slides, lengths, strict=True)
        )
        min_size = tuple(math.ceil((1 + slide.padding - slide.span) / slide.stride) + 1 for slide in slides)
    else:
        size = window.get_output_size(*lengths)
        min_size = tuple(slide.span - slide.padding for slide in slides)
    shape = shape or (x.shape[0], channels, *size)
    if min(shape[2:]) < 1:
        raise InputError(
            f"needs an input of at least {format_shape(min_size)}, but gets {format_shape(lengths)}"
        )

    geometry = x.apply_window(window, shape, transposed)
    axes = list(zip(slides, lengths, shape[2:], strict=True))
    spans = [
        f"{slide.dilation} x ({slide.size} - 1) + 1 = {slide.span}" for slide in slides if slide.dilation > 1
    ]
    formulas = [("span", span) for span in dict.fromkeys(spans)]
    formulas += [
        (name, _format_size_formula(*axis, transposed))
        for name, axis in zip(("height", "width"), axes, strict=True)
    ]
    if x.receptive_field and geometry.receptive_field and not transposed:
        fields = [
            f"{simplify_number(old.size)} + ({slide.span} - 1) x {simplify_number(old.stride)}"
            f" = {simplify_number(new.size)}"
            for old, slide, new in zip(x.receptive_field, slides, geometry.receptive_field, strict=True)
        ]
        formulas += [("field", field) for field in dict.fromkeys(fields)]
    note = "" if transposed else _describe_unused(axes)
    return OpSummary(
        type,
        geometry,
        window=window,
        formulas=tuple(formulas),
        note=note,
        feature_map_shapes=(x.shape, shape),
    )


def _format_size_formula(slide: Slide, length: int, result: int, transposed: bool) -> str:
    padding = f"2 x {slide.before}" if slide.before == slide.after else f"({slide.before} + {slide.after})"
    if transposed:
        extra = result - slide.get_transposed_output_size(length)
        if extra > 0:
            padding += f" + {extra}"
        return f"({length} - 1) x {slide.stride} + {slide.span} - {padding} = {result}"
    rounding = "floor" if result == slide.get_output_size(length) else "ceil"
    return f"{rounding}(({length} + {padding} - {slide.span}) / {slide.stride}) + 1 = {result}"


def _describe_unused(axes: Sequence[tuple[Slide, int, int]]) -> str:
    if any(slide.stride > slide.span and length > 1 for slide, length, _ in axes):
        return "skips input cells: its stride is wider than its window"
    unused_counts = [length - slide.get_input_range(0, result).stop for slide, length, result in axes]
    parts = [
        format_count(count, name)
        for count, name in zip(unused_counts, ("row", "column"), strict=True)
        if count > 0
    ]
    return f"leaves the last {' and '.join(parts)} of its input unused" if parts else ""
