"""Building a Typer command from an options record and the shared options."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import typer

from cnncli.cli.messages import set_verbosity
from cnncli.options.record import REQUIRED, OptionField, Options, StageOptions
from cnncli.options.shared import VIEW_OPTIONS, RunOptions, TerminalOptions

SHARED_FIELDS = RunOptions.get_fields() | TerminalOptions.get_fields()
INPUTS_HELP = "Images, directories, videos, .npy arrays or text matrices; - is stdin."


class ParsedStage(NamedTuple):
    """A parsed image command. It runs once the rest of its chain has been parsed."""

    name: str
    options: StageOptions
    inputs: list[str]
    shared: dict[str, Any]  # the shared options that were given
    get_help: Callable[[], str]


def create_command(record_type: type[StageOptions]) -> Callable[..., ParsedStage]:
    command_fields = record_type.get_fields()

    def command(context: typer.Context, inputs: list[str] | None, **values: Any) -> ParsedStage:
        set_verbosity(values["quiet"], values["debug"])
        options = record_type(**{name: values[name] for name in command_fields})
        shared = {
            name: values[name] for name, field in SHARED_FIELDS.items() if values[name] != field.default
        }
        return ParsedStage(context.info_name or "", options, inputs or [], shared, context.get_help)

    views = {**record_type.views, "figure": "the input beside each result, with titles and a legend"}
    overrides: dict[str, dict[str, Any]] = {name: {"hidden": True} for name in record_type.unused_options}
    overrides |= {name: {"hidden": True} for name, users in VIEW_OPTIONS.items() if users[0] not in views}
    overrides["format"] = {"help": record_type.format_help}
    overrides["view"] = {
        "help": " ".join(f"{name}: {text}." for name, text in views.items()),
        "metavar": "|".join(views),
    }
    # The help lists the options that the command's own class declares before the inherited ones.
    declared = inspect.get_annotations(record_type)
    fields = sorted(
        command_fields.values(), key=lambda field: (field.spec.panel is not None, field.name not in declared)
    )
    annotations = {
        "context": typer.Context,
        "inputs": Annotated[list[str] | None, typer.Argument(metavar="INPUT", help=INPUTS_HELP)],
    }
    defaults = {"context": inspect.Parameter.empty, "inputs": None}
    for field in (*fields, *SHARED_FIELDS.values()):
        annotations[field.name] = get_annotation(field, **overrides.get(field.name, {}))
        defaults[field.name] = (
            inspect.Parameter.empty if field.default is REQUIRED else field.serialize(field.default)
        )

    # Typer reads the help and the options from these three attributes.
    command.__doc__, command.__annotations__ = record_type.__doc__, annotations
    parameters = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=defaults[name], annotation=annotation)
        for name, annotation in annotations.items()
    ]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return command


def add_options(record_type: type[Options]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Declare the fields of `record_type` as options of a command that takes them as `**values`."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        *parameters, _ = inspect.signature(command).parameters.values()
        fields = sorted(record_type.get_fields().values(), key=lambda field: field.spec.panel is not None)
        parameters += [
            inspect.Parameter(
                field.name,
                inspect.Parameter.KEYWORD_ONLY,
                default=field.default,
                annotation=get_annotation(field),
            )
            for field in fields
        ]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return command

    return decorate


def get_annotation(field: OptionField, **overrides: Any) -> Any:
    """Return the `Annotated` type from which Typer builds the option."""
    spec = field.spec
    settings: dict[str, Any] = {
        "help": spec.help,
        "metavar": spec.metavar,
        "min": spec.minimum,
        "show_default": spec.default_text or True,
        "autocompletion": spec.complete,
        "rich_help_panel": spec.panel,
    }
    flags = spec.flags or (f"--{field.name.replace('_', '-')}",)
    value_type = list[str] if spec.is_repeated else field.type
    if field.default is None:
        value_type = value_type | None
    return Annotated[value_type, typer.Option(*flags, **settings | overrides)]
