"""Formatting of a network summary as a terminal table, CSV, Markdown or JSON."""

import json
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from cnncli.core.text import escape_unprintable, format_csv_row
from cnncli.shapes.folding import fold
from cnncli.shapes.layers import Formulas, Layer, Summary, format_shape, simplify_number

VERTICAL_BARS = "\u2581\u2582\u2583\u2584\u2585\u2586\u2587\u2588"
HORIZONTAL_BARS = "\u258f\u258e\u258d\u258c\u258b\u258a\u2589\u2588"
BAR_CELLS = 5
MIN_NAME_WIDTH = 12


class DetailLevel(NamedTuple):
    has_wide_bars: bool
    exact_macs: bool
    exact_params: bool
    gap: int


# The first level that fits the terminal width is used.
DETAIL_LEVELS = (
    DetailLevel(True, True, True, 2),
    DetailLevel(False, True, True, 2),
    DetailLevel(False, False, True, 1),
    DetailLevel(False, False, False, 1),
)


def render(
    summary: Summary,
    format: str,
    depth: int | None = None,
    explain: bool = False,
    width: int = 80,
    is_whole: bool = True,
) -> str:
    """Return `summary` in `format`. Omit the totals unless `is_whole`, as after a shape mismatch."""
    if format == "json":
        error = {} if is_whole else {"error": "the next layer does not fit"}
        return json.dumps(summary.as_json() | error) + "\n"
    layers = fold(summary, (depth or 0) if explain or format == "csv" else depth)
    if format == "csv":
        return _format_csv(layers)
    notes = list(_iter_footnotes(summary, layers)) if is_whole else []
    if format == "markdown":
        lines = [*_format_markdown(summary, layers), "", *(f"- {_escape_markdown(note)}" for note in notes)]
    else:
        lines = [escape_unprintable(summary.name), *_format_table(summary, layers, width), ""]
        lines += [line for note in notes for line in textwrap.wrap(escape_unprintable(note), width)]
    if explain:
        formulas = [
            line
            for layer in layers
            if layer.formulas
            for line in ("", escape_unprintable(layer.name), *format_formula_lines(layer.formulas, "  "))
        ]
        lines += ["", "```", *formulas[1:], "```"] if format == "markdown" else formulas
    return "\n".join(lines).rstrip() + "\n"


def format_formula_lines(formulas: Formulas, indent: str = "") -> list[str]:
    return [f"{indent}{name:<10} = {formula}" for name, formula in formulas]


def _format_table(summary: Summary, layers: Sequence[Layer], width: int) -> list[str]:
    for detail in DETAIL_LEVELS:
        rows = _build_rows(summary, layers, detail)
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        excess = sum(widths) + detail.gap * (len(widths) - 1) - width
        if excess <= 0:
            break
    # Numbers are never truncated. Truncate the end of the type first, then the start of the name.
    for column in (1, 0):
        cut = max(0, min(excess, widths[column] - MIN_NAME_WIDTH))
        widths[column] -= cut
        excess -= cut

    def format_line(row: Sequence[str]) -> str:
        name = row[0] if len(row[0]) <= widths[0] else "\u2026" + row[0][1 - widths[0] :]
        type = row[1] if len(row[1]) <= widths[1] else row[1][: widths[1] - 1] + "\u2026"
        cells = [name.ljust(widths[0]), type.ljust(widths[1]), *map(str.rjust, row[2:], widths[2:])]
        return (" " * detail.gap).join(cells).rstrip()

    rule = "\u2500" * (sum(widths) + detail.gap * (len(widths) - 1))
    return [format_line(rows[0]), rule, *map(format_line, rows[1:])]


def _build_rows(summary: Summary, layers: Sequence[Layer], detail: DetailLevel) -> list[Sequence[str]]:
    def format_column(counts: list[int], is_exact: bool) -> list[str]:
        max_count, total = max(counts, default=0), sum(counts)
        cells = []
        for count in counts:
            number = f"{count:,}" if is_exact else _format_short_count(count)
            cells.append(f"{number} {_format_fraction(count, max_count, total, detail)}" if count else "")
        return cells

    params = format_column([layer.params for layer in layers], detail.exact_params)
    macs = format_column([layer.macs for layer in layers], detail.exact_macs)
    indent = " " * (1 + len(_format_fraction(1, 1, 1, detail)))
    rows: list[Sequence[str]] = [
        ("Layer", "Type", "Output", f"Params{indent}", f"MACs{indent}", "Memory", "Field", "Step"),
        ("input", "", format_shape(summary.input), "", "", "", "", ""),
    ]
    for layer, params_cell, macs_cell in zip(layers, params, macs, strict=True):
        macs_cell = ("? " + (macs_cell or indent[1:])) if layer.uncounted else macs_cell
        sizes = format_shape(layer.output), params_cell, macs_cell, _format_short_count(layer.memory) + "B"
        rows.append(
            (
                escape_unprintable(layer.name),
                escape_unprintable(_format_layer_type(layer)),
                *sizes,
                *(_format_receptive_field(layer) or ("all", "")),
            )
        )
    return rows


def _format_fraction(count: int, max_count: int, total: int, detail: DetailLevel) -> str:
    """Return a bar for `count` relative to `max_count`; a wide one also has the percentage of `total`."""
    if not detail.has_wide_bars:
        return VERTICAL_BARS[round(7 * count / max_count)] if 50 * count >= max_count else " "
    cells, eighths = divmod(round(8 * BAR_CELLS * count / max_count), 8)
    bar = HORIZONTAL_BARS[-1] * cells + (HORIZONTAL_BARS[eighths - 1] if eighths else "")
    return f"{count / total:4.0%} {bar:{BAR_CELLS}}"


def _iter_footnotes(summary: Summary, rows: Sequence[Layer]) -> Iterator[str]:
    uncounted = {operation: layer.name for layer in reversed(summary.layers) for operation in layer.uncounted}
    unused = f", with {summary.unused_params:,} that no layer used" if summary.unused_params else ""
    qualifier = "at least " if uncounted else ""
    yield f"Parameters: {summary.params:,} ({_format_short_count(4 * summary.params)}B in float32){unused}"
    yield f"MACs: {qualifier}{summary.macs:,} ({_format_short_count(2 * summary.macs)} FLOPs, at 2 for each)"
    activation_bytes = sum(layer.memory for layer in summary.layers)
    yield f"Activations: {_format_short_count(activation_bytes)}B in float32, if all are kept"
    yield "Field is the receptive field and Step the total stride, in input pixels."
    if len(rows) < len(summary.layers):
        yield f"{len(summary.layers)} layers are folded into {len(rows)} rows; --depth 0 shows them all."
    for operation, layer_name in uncounted.items():
        yield f"Not counted: {operation}, first in {layer_name}."
    for note in dict.fromkeys(layer.note for layer in summary.layers if layer.note):
        first, *others = (layer.name for layer in summary.layers if layer.note == note)
        suffix = f" The same goes for {len(others)} more." if others else ""
        yield f"Note: {first} {note}.{suffix}"


def _format_markdown(summary: Summary, layers: Sequence[Layer]) -> Iterator[str]:
    yield "| Layer | Type | Output | Parameters | MACs | Memory | Field | Step |"
    yield "| --- | --- |" + " ---: |" * 6
    yield f"| input | | {format_shape(summary.input)} | | | | | |"
    for layer in layers:
        counts = (
            f"{layer.params:,}",
            "?" if layer.uncounted else f"{layer.macs:,}",
            _format_short_count(layer.memory) + "B",
        )
        names = (
            _escape_markdown(layer.name),
            _escape_markdown(_format_layer_type(layer)),
            format_shape(layer.output),
        )
        yield f"| {' | '.join((*names, *counts, *(_format_receptive_field(layer) or ('all', ''))))} |"


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*|<>\[\]&~$]|\b_|_\b", r"\\\g<0>", escape_unprintable(text))


def _format_csv(layers: Sequence[Layer]) -> str:
    headings = ("name", "type", "output", "params", "macs", "receptive_field", "stride", "activation_bytes")
    lines = [format_csv_row((*headings, "kernel", "kernel_stride", "padding", "dilation", "groups"), ())]
    for layer in layers:
        numbers = (
            format_shape(layer.output),
            layer.params,
            "" if layer.uncounted else layer.macs,
            *(_format_receptive_field(layer) or ("", "")),
            layer.memory,
            *(_format_window(layer) or [""] * 4),
            layer.groups if layer.window else "",
        )
        lines.append(format_csv_row((layer.name, layer.type, *numbers), text_indices=(0, 1)))
    return "".join(lines)


def _format_layer_type(layer: Layer) -> str:
    """Describe a layer's type and window as the notation does: conv7 s2 p3 g4."""
    if not (window := _format_window(layer)):
        return layer.type
    size, *settings = window
    extras = (
        f" {letter}{value}"
        for letter, value, default in zip("spd", settings, "101", strict=True)
        if value != default
    )
    separator = " " if layer.type[-1].isdigit() else ""
    return layer.type + separator + size + "".join(extras) + (f" g{layer.groups}" if layer.groups > 1 else "")


def _format_window(layer: Layer) -> list[str] | None:
    if not layer.window:
        return None
    slides = layer.window.rows, layer.window.columns
    paddings = (
        str(slide.before) if slide.before == slide.after else f"{slide.before}+{slide.after}"
        for slide in slides
    )
    return [
        _format_pair(slide.size for slide in slides),
        _format_pair(slide.stride for slide in slides),
        _format_pair(paddings),
        _format_pair(slide.dilation for slide in slides),
    ]


def _format_receptive_field(layer: Layer) -> tuple[str, str] | None:
    if not layer.receptive_field:
        return None
    size = _format_pair(round(field.size) for field in layer.receptive_field)
    stride = _format_pair(simplify_number(round(field.stride, 2)) for field in layer.receptive_field)
    return size, stride


def _format_pair(values: Iterable[object]) -> str:
    return "x".join(map(str, dict.fromkeys(values)))


def _format_short_count(count: float) -> str:
    """Format `count` with three digits and an SI prefix: 86.7M."""
    for prefix in ("", "k", "M", "G", "T"):
        if count < 999.5:
            return f"{count:.3g}{prefix}"
        count /= 1000
    return f"{count:.3g}P"
