"""Running an image command or a chain: build the request, start the run, and report the results."""

import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, get_args

from cnncli.cli import process
from cnncli.cli.image_command import ParsedStage
from cnncli.cli.messages import print_line
from cnncli.cli.report import report_run
from cnncli.core.choices import Markup
from cnncli.core.context import get_context
from cnncli.core.errors import CnnError, UsageError, is_closed_pipe
from cnncli.core.text import escape_unprintable
from cnncli.io.files import STANDARD_STREAM, is_directory_path
from cnncli.io.formats import OUTPUT_EXTENSIONS, get_extension
from cnncli.options.shared import RunOptions, TerminalOptions
from cnncli.pipeline.request import Request, Stage
from cnncli.pipeline.run import start_run


def execute(
    parsed: Sequence[ParsedStage],
    shared: dict[str, Any],
    save_styles: list[dict[str, Any]],
    owns_process: bool,
) -> int:
    """Return the exit status."""
    *earlier_cells, cell = (getattr(stage.options, "explain", None) for stage in parsed)
    if any(earlier is not None for earlier in earlier_cells):
        raise UsageError("--explain ends the run, so it must be in the last stage of a chain")
    terminal_values = {name: shared.pop(name) for name in TerminalOptions.get_fields() if name in shared}
    terminal = TerminalOptions(**terminal_values)
    options = RunOptions(**shared)
    is_markup = options.format in get_args(Markup)
    if is_markup and cell is None:
        raise UsageError(f"--format {options.format} is for the worked example of --explain")
    # If stdout is not a terminal, the command is in the middle of a shell pipeline.
    shows_preview = (
        sys.stdout.isatty() and sys.stderr.isatty() and not (terminal.quiet or terminal.no_preview)
    )
    request = Request(
        [
            Stage.from_options(stage.name, stage.options, style)
            for stage, style in zip(parsed, save_styles, strict=True)
        ],
        [name for stage in parsed for name in stage.inputs],
        replace(options, format=None) if is_markup else options,
        prints_json=terminal.json,
        has_terminal=sys.stdout.isatty(),
        keeps_result=shows_preview,
    )
    # An exception loses its traceback when it is pickled in a child process.
    may_fork = owns_process and not terminal.debug
    context = replace(get_context(), threads=options.jobs or get_context().threads, may_fork=may_fork)
    if cell is not None:
        from cnncli.cli.explain import explain

        explain(request, context, cell, options.format)
        return 0

    if owns_process and request.chain.runs_model:
        process.use_huge_pages()
    with start_run(request, context) as run:
        if owns_process:
            process.start_work()
        try:
            failure_count = report_run(run, terminal.json, as_csv=request.prints_csv)
        except OSError as error:
            outputs = (output for item in run.items for output in item.outputs)
            if is_closed_pipe(error) and any(
                output.format and output.destination != STANDARD_STREAM for output in outputs
            ):
                raise CnnError("stdout was closed before all results were written") from error
            raise
    inputs = request.inputs
    if failure_count and len(inputs) == 2 and not options.output and _is_new_output_name(inputs[1]):
        print_line(escape_unprintable(f"To name the output, use -o: {inputs[0]} -o {inputs[1]}"), sys.stderr)
    return 1 if failure_count else 0


def _is_new_output_name(name: str) -> bool:
    return not os.path.exists(name) and (get_extension(name) in OUTPUT_EXTENSIONS or is_directory_path(name))
