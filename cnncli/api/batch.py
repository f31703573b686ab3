"""Running a command over directories and videos, as the command line does."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from cnncli.core.choices import Format, check_choice
from cnncli.core.context import CORES, RunContext
from cnncli.core.errors import InputError, UsageError, suggest_name
from cnncli.core.text import format_count
from cnncli.options import COMMANDS
from cnncli.options.record import REQUIRED
from cnncli.options.shared import STYLE_OPTIONS, RunOptions
from cnncli.pipeline.request import Request, Stage
from cnncli.pipeline.run import start_run

PathLike: TypeAlias = str | os.PathLike[str]
Step: TypeAlias = str | tuple[str, Mapping[str, Any]]

SHARED_FIELDS = RunOptions.get_fields()


class FailedInputsError(InputError):
    """Some inputs of a run failed; the others were processed. `results` has a dict for every input."""

    results: list[dict[str, Any]]


def run(
    command: str | Sequence[Step],
    inputs: PathLike | Iterable[PathLike],
    output: PathLike | None = None,
    **options: Any,
) -> list[dict[str, Any]]:
    """Run an image command over files, directories or videos, and write its results.

    Args:
        command: A name such as "edges". Or a chain: a list of names, and of (name, options) pairs.
        inputs: A path, or several.
        output: As `-o`: a file, or a directory if it exists or ends in "/". Defaults as in the command.
        **options: The command's options, and the shared ones such as `resume`, `jobs` and `view`.

    Returns:
        What `--json` prints: a dict for each input or, from a model, for each frame.

    Raises:
        FailedInputsError: At the end, if some inputs failed.
    """
    shared = {
        name: field.serialize(options.pop(name)) for name, field in SHARED_FIELDS.items() if name in options
    }
    if options and not isinstance(command, str):
        raise UsageError(f"{next(iter(options))} is not a shared option; pass it to its stage of the chain")
    steps = [(command, options)] if isinstance(command, str) else command
    if any(isinstance(step, Mapping) for step in steps):
        raise UsageError('a chain is a list of steps, such as [("convolve", {"kernel": "box"}), "pool"]')
    names = [os.fspath(path) for path in ([inputs] if isinstance(inputs, str | os.PathLike) else inputs)]
    if not steps or not (names or shared.get("files_from")):
        raise UsageError("a run needs at least one command and one input")
    if any(shared.get(name) is not None and shared[name] < 1 for name in ("jobs", "every")):
        raise UsageError("jobs and every must be at least 1")
    if shared.get("format"):
        check_choice("format", shared["format"], Format)

    stages = [_build_stage(step, {}) if isinstance(step, str) else _build_stage(*step) for step in steps]
    run_options = RunOptions(**shared, output=None if output is None else os.fspath(output))
    request = Request(stages, names, run_options)
    with start_run(request, RunContext(threads=run_options.jobs or CORES)) as active_run:
        results = [
            item_result.as_json()
            for item_result in active_run.item_results
            if item_result.has_json_line(request.chain.runs_model)
        ]
    if failures := [result for result in results if "error" in result]:
        error = FailedInputsError(
            f"{format_count(len(failures), 'input')} failed. {failures[0]['input']}: {failures[0]['error']}"
        )
        error.results = results
        raise error
    return results


def _build_stage(name: str, options: Mapping[str, Any]) -> Stage:
    command = name.replace("_", "-")
    if command not in COMMANDS:
        advice = suggest_name(command, list(COMMANDS), f"Choose from {', '.join(COMMANDS)}")
        raise UsageError(f"no image command is called '{name}'. {advice}")
    fields = COMMANDS[command].get_fields()
    fields.pop("explain", None)  # a command-line option only
    options = dict(options)
    save_style = {}
    if options.get("save") is not None:
        save_style = {
            key: SHARED_FIELDS[key].serialize(options.pop(key)) for key in STYLE_OPTIONS if key in options
        }
    unknown = options.keys() - fields.keys()
    if unknown:
        advice = suggest_name(min(unknown), [*fields, *SHARED_FIELDS], f"Its options are {', '.join(fields)}")
        raise UsageError(f"{command} has no option '{min(unknown)}'. {advice}")
    for field in fields.values():
        if field.default is REQUIRED and field.name not in options:
            raise UsageError(f"{command} needs {field.name}=")
    return Stage.from_options(command, COMMANDS[command].from_keywords(options), save_style)
