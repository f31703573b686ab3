"""The computation of one output cell, as grids and text lines that any format can render."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from cnncli.core.geometry import Sides
from cnncli.core.strips import Array
from cnncli.core.text import format_number
from cnncli.core.values import Raster
from cnncli.filters.convolution import Correlation
from cnncli.filters.pooling import Pooling
from cnncli.filters.worked_example import Neighborhood, Term, WorkedExample, compute_example
from cnncli.render.palettes import CHANNEL_NAMES

Role = Literal["input", "kernel", "products", "output"]

BORDER_DESCRIPTIONS = {
    "zero": "zeros",
    "edge": "its edge",
    "reflect": "its mirror image",
    "wrap": "its far side",
}


class Grid(NamedTuple):
    role: Role
    name: str
    caption: str
    values: Array
    texts: Sequence[Sequence[str]]
    is_marked: Array  # for each cell: whether it is in the window, or is the explained output
    is_padding: Array
    row_names: Sequence[str] = ()
    column_names: Sequence[str] = ()
    sums: Sequence[Sequence[str]] = ()  # for the products grid: "input x weight = product"

    @property
    def shape(self) -> Sides:
        return len(self.texts), len(self.texts[0])

    @property
    def heading(self) -> str:
        return ", ".join(filter(None, [self.name, self.caption]))


class Explanation(NamedTuple):
    title: str
    terms: list[list[Grid]]  # for each input channel: the input grid, then any kernel and products grids
    totals: list[tuple[str, str]]  # each step's name and arithmetic; the last is the result
    output: Grid


def build_explanation(
    filter: Correlation | Pooling, raster: Raster, row: int, column: int, channel: int
) -> Explanation:
    example = compute_example(filter, raster.pixels, row, column, channel)
    is_rgb = raster.is_rgb and raster.values.channels == 3
    title = f"Output at row {row}, column {column}"
    if filter.apply(raster.pixels).channels > 1:
        title += ", " + _get_channel_name(channel, is_rgb and not filter.mixes_channels)
    terms = []
    for term in example.terms:
        name = f"Input, {_get_channel_name(term.channel, is_rgb)}" if len(example.terms) > 1 else "Input"
        grid = _build_grid(
            "input", name, _describe_padding(filter, example), term.shown, example.rows, example.columns
        )
        if isinstance(filter, Correlation):
            terms.append([grid, *_build_product_grids(term, filter.is_flipped)])
        else:
            terms.append([grid])
    if isinstance(filter, Pooling):
        steps = _describe_pooling(filter, example)
    else:
        steps = _describe_sum(filter, example, channel)
    output = _build_grid("output", "Output", "", example.outputs, *example.output_axes)
    return Explanation(title, terms, [*steps, ("Result", format_number(example.output))], output)


def _build_grid(role: Role, name: str, caption: str, values: Array, *axes: Neighborhood) -> Grid:
    if not axes:
        return Grid(role, name, caption, values, _format_cells(values), *np.zeros((2, *values.shape), bool))
    rows, columns = axes
    is_marked = np.outer(np.isin(rows.shown, rows.window), np.isin(columns.shown, columns.window))
    names = [
        [str(position) if position in axis.inside else "pad" for position in axis.shown] for axis in axes
    ]
    is_padding = np.logical_or.outer(np.equal(names[0], "pad"), np.equal(names[1], "pad"))
    return Grid(role, name, caption, values, _format_cells(values), is_marked, is_padding, names[0], names[1])


def _build_product_grids(term: Term, is_flipped: bool) -> tuple[Grid, Grid]:
    assert term.weights is not None
    kernel = _build_grid(
        "kernel", "Kernel as applied", "turned by 180 degrees" if is_flipped else "", term.weights
    )
    products = _build_grid("products", "Products", "input x kernel", term.window.astype(float) * term.weights)
    rows = zip(_format_cells(term.window), kernel.texts, products.texts, strict=True)
    return kernel, products._replace(sums=[list(map("{} x {} = {}".format, *row)) for row in rows])


def _describe_pooling(filter: Pooling, example: WorkedExample) -> Iterator[tuple[str, str]]:
    window = example.terms[0].window
    values = [_format_short(value) for value in window.flat if value != -np.inf or filter.mode != "max"]
    if filter.mode == "max":
        yield "Maximum", f"max({', '.join(values)}) = {format_number(example.total)}"
    else:
        yield "Sum", f"{_format_sum(values)} = {format_number(example.total)}"
    if filter.mode == "avg":
        yield "Average", f"{format_number(example.total)} / {window.size} = {format_number(example.output)}"


def _describe_sum(filter: Correlation, example: WorkedExample, channel: int) -> Iterator[tuple[str, str]]:
    products = [term.window * term.weights for term in example.terms if term.weights is not None]
    if len(products) > 1:
        parts, suffix = [product.sum() for product in products], "  (channel by channel)"
    elif np.count_nonzero(products[0]) <= 9:
        parts, suffix = [product for product in products[0].flat if product], ""
    else:
        parts, suffix = list(products[0].sum(axis=1)), "  (row by row)"
    addition = f"{_format_sum([_format_short(part) for part in parts])} = " if len(parts) > 1 else ""
    yield "Sum", f"{addition}{format_number(example.total)}{suffix}"
    biased = format_number(example.biased)
    if filter.bias.any():
        bias = filter.bias[channel % len(filter.bias)]
        if np.float32(bias) == bias:  # a learned bias is printed with float32's precision
            bias = np.float32(bias)
        yield "Bias", f"{_format_sum([format_number(example.total), format_number(bias)])} = {biased}"
    if filter.activation != "none":
        yield "Activation", f"{filter.activation}({biased}) = {format_number(example.output)}"


def _describe_padding(filter: Correlation | Pooling, example: WorkedExample) -> str:
    if all(position in axis.inside for axis in (example.rows, example.columns) for position in axis.shown):
        return ""
    if isinstance(filter, Correlation):
        return f"padded with {BORDER_DESCRIPTIONS[filter.border]}"
    return "padded with cells that never win" if filter.mode == "max" else "padded with zeros"


def _get_channel_name(channel: int, is_rgb: bool) -> str:
    return f"channel {channel}" + (f" ({CHANNEL_NAMES[channel]})" if is_rgb else "")


def _format_cells(values: Array) -> list[list[str]]:
    return [[_format_short(value) for value in row] for row in values]


def _format_sum(terms: Sequence[str]) -> str:
    return " + ".join(terms).replace("+ -", "- ")


def _format_short(number: float | np.number) -> str:
    """Format an intermediate value with six significant digits. Totals use `format_number` instead."""
    return format_number(number) if float(number).is_integer() else f"{number:.6g}"
