"""Typer command classes that avoid two slow imports: Rich for help, and pydantic for values."""

import functools
import re
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from typer import TyperException
from typer.core import TyperArgument, TyperCommand, TyperGroup

from cnncli.cli.hints import get_option_hint
from cnncli.core.choices import check_choice
from cnncli.core.errors import UsageError

MAX_SUMMARY_LENGTH = 200  # more than any first sentence, so that none is truncated

HelpLine = tuple[str, str, str]  # heading, name, description


class _FastConversionMixin:
    """Converts text, flags, choices and numbers with a lower bound. Typer converts everything else."""

    callback: Any

    def get_params(self, ctx: Any) -> Any:
        parameters = super().get_params(ctx)  # type: ignore[misc]
        types = get_type_hints(self.callback)
        for parameter in parameters:
            type = _unwrap_optional(types.get(parameter.name))
            if parameter.callback or _is_simple(parameter, type):
                parameter.process_value = functools.partial(_convert, parameter, type)
        return parameters


class Command(_FastConversionMixin, TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        _write_sections(formatter, _list_help_lines(self, ctx))

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except TyperException as error:
            name = getattr(error, "option_name", "")
            known_options = [option for parameter in self.params for option in parameter.opts]
            if name not in known_options and (hint := get_option_hint(name, known_options)):
                raise UsageError(f"{ctx.info_name} has no option {name}. Did you mean {hint}?") from error
            raise


class Group(_FastConversionMixin, TyperGroup):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        commands: dict[str, Any] = dict(self.commands)
        entries = [
            (command.rich_help_panel, name, command.get_short_help_str(MAX_SUMMARY_LENGTH))
            for name, command in commands.items()
        ]
        _write_sections(formatter, entries + _list_help_lines(self, ctx))


def _unwrap_optional(type: Any) -> Any:
    members = get_args(type) if get_origin(type) in (Union, UnionType) else ()
    return members[0] if members[1:] == (NoneType,) else type


def _is_simple(parameter: Any, type: Any) -> bool:
    if get_origin(type) is Literal:
        return all(isinstance(choice, str) for choice in get_args(type))
    return type in (str, bool, list[str]) or (type in (int, float) and parameter.max is None)


def _convert(parameter: Any, type: Any, ctx: Any, value: Any) -> Any:
    if parameter.required and parameter.value_is_missing(value):
        raise UsageError(f"{parameter.get_error_hint()} is required", f"See '{ctx.command_path} --help'.")
    if parameter.callback:  # --help and the completion flags
        return parameter.callback(ctx, parameter, value)
    if value is None:
        return None
    if get_origin(type) is Literal:
        if parameter.name == "format" and value.lower() in {"json", "jsonl"} - {*get_args(type)}:
            raise UsageError(f"--format {value}: use --json, which prints a JSON line for each input")
        check_choice(parameter.opts[0], value := value.lower(), type)
    if type not in (int, float):
        return (list(value) or None) if get_origin(type) is list else value
    try:
        number = type(value)
    except ValueError:
        expected = "a whole number" if type is int else "a number"
        raise UsageError(f"{parameter.opts[0]} {value}: expected {expected}") from None
    if parameter.min is not None and not number >= parameter.min:
        raise UsageError(f"{parameter.opts[0]} {value}: must be at least {parameter.min}")
    return number


def _list_help_lines(command: Any, ctx: Any) -> list[HelpLine]:
    arguments: list[HelpLine] = []
    options: list[HelpLine] = []
    for parameter in command.get_params(ctx):
        if isinstance(parameter, TyperArgument):
            arguments.append(("Arguments", parameter.metavar or "", parameter.help or ""))
        elif not parameter.hidden:
            name, description = parameter.get_help_record(ctx)
            # Typer writes choices as <a|b>, a default in words as [default: (words)], and a bound as x>=1.
            name, description = re.sub("[<>]", "", name), re.sub(r"; x>=\d+|\s*\[x>=\d+\]", "", description)
            description = re.sub(r"\[default: \((.*)\)\]$", r"[default: \1]", description)
            options.append((parameter.rich_help_panel or "Options", name, description))
    return arguments + options


def _write_sections(formatter: Any, entries: list[HelpLine]) -> None:
    for heading in dict.fromkeys(entry[0] for entry in entries):
        with formatter.section(heading):
            formatter.write_dl([entry[1:] for entry in entries if entry[0] == heading], col_max=24)
