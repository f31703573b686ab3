"""`--explain`: one output cell, step by step, on the terminal, as markup or as a figure."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from cnncli.cli.messages import print_status
from cnncli.core.context import RunContext, use_context
from cnncli.core.errors import InputError, UsageError
from cnncli.core.values import Raster
from cnncli.io import files
from cnncli.io.formats import FIGURE_EXTENSIONS, resolve_format
from cnncli.io.read import FirstFrame
from cnncli.operations.chain import prepare_input
from cnncli.operations.filters import WindowFilter
from cnncli.pipeline.output import encode_page
from cnncli.pipeline.request import Request
from cnncli.pipeline.run import create_opener, find_inputs
from cnncli.render import markup
from cnncli.render.explanation import Explanation, Grid, build_explanation

EXTENSIONS = {**FIGURE_EXTENSIONS, ".md": "markdown", ".tex": "latex", ".txt": "txt"}
MAX_EXPANDED_PRODUCTS = 5  # per row; more would not fit on a line

Span = tuple[str, str]  # text and its Rich style; the text must be readable without color


def explain(request: Request, context: RunContext, cell: str, format: str | None) -> None:
    """Show the arithmetic behind one output cell of the request's last stage."""
    if not re.fullmatch(r"\d{1,9}(\s*,\s*\d{1,9}){1,2}", cell.strip()):
        raise UsageError(f"--explain {cell}: expected ROW,COL or ROW,COL,CHANNEL, counting from 0")
    if any(stage.options.save is not None for stage in request.stages):
        raise UsageError("--explain writes only its worked example, so it cannot be used with --save")
    if request.prints_json:
        raise UsageError("--explain has no JSON output; use --format markdown or latex")
    output = files.resolve_output_path(request.options.output or files.STANDARD_STREAM)
    format = resolve_format(output, format, EXTENSIONS, "png" if request.options.view == "figure" else "txt")
    is_figure = format in FIGURE_EXTENSIONS.values()
    if is_figure and output == files.STANDARD_STREAM and sys.stdout.isatty():
        raise UsageError("the worked example is drawn into a file; name one, such as -o example.png")
    row, column, *selected = map(int, cell.split(","))
    operation = request.stages[-1].operation
    assert isinstance(operation, WindowFilter)

    with use_context(context):
        source, *others = find_inputs(replace(request, options=replace(request.options, output=None)))[0]
        if others:
            raise UsageError("--explain takes one input")
        input_paths = [source.path, *request.chain.input_paths, request.options.files_from or os.devnull]
        files.check_inputs_not_replaced([output], input_paths)
        try:
            first = create_opener(request).open(source, all_frames=False)
            assert isinstance(first, FirstFrame)
            (history,) = request.chain.apply([first.raster])  # lazily, so the last stage costs nothing
            frame = prepare_input(history[-2], operation) if len(request.stages) > 1 else history[0]
            assert isinstance(frame.output, Raster)
            raster = operation.prepare_input(frame.output)
            channel_count = operation.filter.apply(raster.pixels).channels
            channels = selected or range(channel_count if channel_count <= 3 and not is_figure else 1)
            explanations = [
                build_explanation(operation.filter, raster, row, column, channel) for channel in channels
            ]
        except InputError as error:
            raise InputError(f"{source.name}: {error}") from error

    hint = ""
    if not selected and len(channels) < channel_count:
        hint = f"There are {channel_count} channels. --explain {row},{column},1 shows the next."
    if format == "txt" and output == files.STANDARD_STREAM:
        hint_lines: list[list[Span]] = [[], [(hint, "")]] if hint else []
        _print_styled_lines([*_format_lines(explanations), *hint_lines])
        return
    files.write(output, _encode_explanations(explanations, format))
    if output != files.STANDARD_STREAM:
        print_status(f"wrote {output}")
    if hint:
        print_status(hint)


def _encode_explanations(explanations: Sequence[Explanation], format: Any) -> Any:
    if format == "txt":
        return ["".join(text for text, _ in line).encode() + b"\n" for line in _format_lines(explanations)]
    if format_markup := {"markdown": markup.format_markdown, "latex": markup.format_latex}.get(format):
        return ["\n".join(map(format_markup, explanations)).encode()]
    from cnncli.render.figures.worked_example import build_explanation_figure

    return encode_page(build_explanation_figure(explanations[0]), format).data


def _print_styled_lines(lines: Sequence[Sequence[Span]]) -> None:
    from rich.console import Console
    from rich.text import Text

    console = Console(markup=False, highlight=False, soft_wrap=True)
    for line in lines:
        console.print(Text.assemble(*line))


def _format_lines(explanations: Sequence[Explanation]) -> Iterator[list[Span]]:
    for index, explanation in enumerate(explanations):
        if index:
            yield []
        yield [(explanation.title, "bold underline")]
        for grid in (grid for term in explanation.terms for grid in term):
            yield []
            yield [(grid.heading + ("; the window is in brackets" if grid.role == "input" else ""), "bold")]
            yield from _format_input_lines(grid) if grid.role == "input" else _format_plain_lines(grid)
        yield []
        for name, text in explanation.totals:
            yield [(f"{name:<12}{text}", "bold" if name == "Result" else "")]


def _format_input_lines(grid: Grid) -> Iterator[list[Span]]:
    width = max(len(text) for row in [*grid.texts, grid.column_names] for text in row)
    margin = max(map(len, grid.row_names))
    header = "".join(f"  {name:>{width}} " for name in grid.column_names).rstrip()
    yield [(f"  {'':{margin}} {header}", "cyan")]
    for name, *cells in zip(grid.row_names, grid.texts, grid.is_marked, grid.is_padding, strict=True):
        line = [(f"  {name:>{margin}} ", "cyan")]
        for text, is_marked, is_padding in zip(*cells, strict=True):
            if is_marked:
                line.append((f" [{text:>{width}}]", "yellow" if is_padding else "bold yellow"))
            else:
                line.append((f"  {text:>{width}} ", "dim" if is_padding else ""))
        yield [*line[:-1], (line[-1][0].rstrip(), line[-1][1])]


def _format_plain_lines(grid: Grid) -> Iterator[list[Span]]:
    cells = grid.sums if grid.sums and grid.shape[1] <= MAX_EXPANDED_PRODUCTS else grid.texts
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        yield [("  " + "   ".join(cell.rjust(width) for cell, width in zip(row, widths, strict=True)), "")]
