"""Parsing a command line in which `then` joins several commands."""

from collections.abc import Sequence
from typing import Any

from cnncli.cli.image_command import ParsedStage
from cnncli.core.errors import UsageError
from cnncli.options.shared import STYLE_OPTIONS

THEN = "then"


def split_first_stage(arguments: list[str], command: Any) -> tuple[list[str], list[str] | None]:
    """Split `arguments` at the first `then` that is not an option's value. Without one, the rest is None."""
    value_options = {
        name
        for parameter in command.params
        if parameter.param_type_name == "option" and not parameter.is_flag
        for name in parameter.opts
    }
    remaining = iter(enumerate(arguments))
    for index, argument in remaining:
        if argument == THEN:
            return arguments[:index], arguments[index + 1 :]
        if argument == "--":
            break
        if argument in value_options or _has_trailing_short_option(argument, value_options):
            next(remaining, None)
    return arguments, None


def _has_trailing_short_option(argument: str, value_options: set[str]) -> bool:
    """Return whether `argument` ends in a short option that needs a value: true for -qo, but not -oq."""
    if not argument.startswith("-") or argument.startswith("--"):
        return False
    indices = [index for index, letter in enumerate(argument[1:], 1) if f"-{letter}" in value_options]
    return indices[:1] == [len(argument) - 1]


def merge_shared_options(stages: Sequence[ParsedStage]) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Return the shared options of all `stages`, merged, and the style options of each stage's --save."""
    values: dict[str, Any] = {}
    save_styles: list[dict[str, Any]] = [{} for _ in stages]
    for stage, save_style in zip(stages, save_styles, strict=True):
        for name, value in stage.shared.items():
            if name in STYLE_OPTIONS and stage.options.save is not None and stage is not stages[-1]:
                save_style[name] = value
            elif values.setdefault(name, value) != value:
                option = "--" + name.replace("_", "-")
                raise UsageError(
                    f"{option} applies to the whole chain, but it is given as {values[name]} and as {value}"
                )
    return values, save_styles
