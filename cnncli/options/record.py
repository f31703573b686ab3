"""Declaring an option, and serializing a record of them. Nothing here imports NumPy or Typer."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from types import NoneType
from typing import Any, ClassVar, Literal, NamedTuple, get_args, get_origin

from cnncli.core.text import format_number

REQUIRED: Any = dataclasses.MISSING
IMAGE_FORMATS_HELP = "An image: png, jpg, webp, pnm. A video: mp4. A figure: svg, pdf."
ANNOTATION_FORMATS_HELP = "Annotations: coco, yolo, labelme, geojson."
NUMBER_FORMATS_HELP = f"{IMAGE_FORMATS_HELP} The exact numbers: npy, tif, txt, csv."


class OptionSpec(NamedTuple):
    help: str
    metavar: str | None = None
    flags: tuple[str, ...] = ()  # by default, the field's name
    default_text: str | None = None  # shown instead of the default value
    panel: str | None = None  # its section in the help
    minimum: int | None = None
    separator: str | None = None  # on the command line, between the elements of a Python sequence
    is_repeated: bool = False
    complete: Callable[[], list[str]] | None = None
    # "result": it affects the result, and is part of the resume key. "speed": it does not.
    # "run": it has no meaning for the Python function of a single image.
    scope: Literal["result", "speed", "run"] = "result"


def option(default: Any, help: str, metavar: str | None = None, **spec: Any) -> Any:
    return dataclasses.field(default=default, metadata={"spec": OptionSpec(help, metavar, **spec)})


class OptionField(NamedTuple):
    name: str
    type: Any  # on the command line: str, bool, int, float or a Literal
    default: Any
    spec: OptionSpec

    def is_default(self, value: Any) -> bool:
        return bool(self.serialize(value) == self.serialize(self.default))

    def serialize(self, value: Any) -> Any:
        """Return `value` in its command-line form, so that Python and the shell have equal resume keys."""
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, str | os.PathLike):
            parts = [os.fspath(value)]
        elif self.type in (int, float):
            return self.type(value)
        elif isinstance(value, Mapping):
            parts = [f"{_join(key, ',')}={_join(element, ',')}" for key, element in value.items()]
        elif (
            self.spec.is_repeated and isinstance(value, list) and all(isinstance(text, str) for text in value)
        ):
            parts = value
        elif (
            self.spec.is_repeated
            and isinstance(value, list | tuple)
            and all(isinstance(row, list | tuple) for row in value)
        ):
            parts = [_join(row, ",") for row in value]
        elif self.spec.separator or not isinstance(value, Iterable):
            parts = [_join(value, self.spec.separator or ",")]
        else:
            return "an array"  # the operation's dependencies have its content
        return parts if self.spec.is_repeated else ",".join(parts)


def _join(value: Any, separator: str) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, Iterable):
        return separator.join(_join(element, separator) for element in value)
    return format_number(value)


@dataclass(kw_only=True, repr=False, eq=False)
class Options:
    """A field takes the command line's text or a Python value.

    Records have no `repr` or `eq` and are not frozen, since generating those methods would slow every start.
    """

    @classmethod
    def get_fields(cls) -> dict[str, OptionField]:
        return {
            field.name: OptionField(
                field.name, _get_cli_type(field.type), field.default, field.metadata["spec"]
            )
            for field in dataclasses.fields(cls)
        }

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Any:
        """Copy any iterator, which would be exhausted before its values reach the resume key."""
        copies = {name: list(value) for name, value in keywords.items() if isinstance(value, Iterator)}
        return cls(**{**keywords, **copies})

    def to_json(self) -> dict[str, Any]:
        """Return the options that affect results. Unset ones are omitted, so a release can add options."""
        fields = (field for field in self.get_fields().values() if field.spec.scope == "result")
        values = {field.name: field.serialize(getattr(self, field.name)) for field in fields}
        return {name: value for name, value in values.items() if value is not None and value is not False}


def _get_cli_type(annotation: Any) -> Any:
    members = [annotation] if get_origin(annotation) is Literal else get_args(annotation) or [annotation]
    first, *others = (member for member in members if member is not NoneType)
    return first if not others and (first in (bool, int, float) or get_origin(first) is Literal) else str


@dataclass(kw_only=True, repr=False, eq=False)
class StageOptions(Options):
    """The options of one command in a chain. A subclass's docstring is the command's help."""

    heading: ClassVar[str] = "Filters"
    format_help: ClassVar[str] = NUMBER_FORMATS_HELP
    views: ClassVar[Mapping[str, str]] = {}  # with their descriptions; every command also has `figure`
    unused_options: ClassVar[tuple[str, ...]] = ()  # the shared ones that its help omits

    save: str | os.PathLike[str] | None = option(
        None, "In a chain: also write this stage's result, as -o would.", "PATH", panel="Output", scope="run"
    )
