"""Parses --labels and --ignore for masks: classes by name, by id and by color."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from cnncli.core.colors import format_color, parse_color
from cnncli.core.errors import UsageError
from cnncli.core.parsing import split_list
from cnncli.masks.label_keys import Color
from cnncli.models.labels.entries import NAME_WITH_COLOR
from cnncli.models.labels.label_set import LabelsArgument, read_labels

IgnoreArgument: TypeAlias = int | str | Iterable[int | str] | None

VOID = 255
VOC_VOID_COLOR = (224, 224, 192)
BASIC_COLOR_NAMES = ("black", "white", "red", "lime", "green", "blue", "yellow", "cyan", "magenta")


@dataclass(frozen=True)
class LabelOptions:
    names: tuple[str, ...] = ()  # by id
    colors: Mapping[Color, int] = field(default_factory=dict)  # the ids of the names that have a color
    ignored: frozenset[int | Color] | None = None  # None for the default, `VOID`
    void_entries: frozenset[int | Color] = frozenset()  # that the label file marks as unlabelled

    @property
    def ignored_text(self) -> str:
        words = sorted(
            get_color_name(entry) if isinstance(entry, tuple) else str(entry) for entry in self.ignored or ()
        )
        return str(VOID) if self.ignored is None else ", ".join(words) or "NaN"

    @classmethod
    def from_options(cls, labels: LabelsArgument, ignore: IgnoreArgument) -> "LabelOptions":
        label_set = read_labels(labels)
        colors: dict[Color, int] = {}
        for id, color in enumerate(label_set.colors):
            if color and colors.setdefault(color, id) != id:
                raise UsageError(f"--labels assigns {get_color_name(color)} to two classes")
        named = {id: name for id, name in enumerate(label_set.names) if name != f"class {id}"}
        colorless = [name for id, name in named.items() if id not in colors.values()]
        if colorless and (colors or all(map(NAME_WITH_COLOR.fullmatch, colorless))):
            raise UsageError(f"--labels: '{colorless[0]}' has no color; expected e.g. =red or =#ff8000")
        return cls(
            label_set.names, colors, None if ignore is None else _parse_ignored(ignore), label_set.ignored
        )


def get_color_name(color: Color) -> str:
    return next((name for name in BASIC_COLOR_NAMES if parse_color(name) == color), format_color(color))


def _parse_ignored(ignore: int | str | Iterable[int | str]) -> frozenset[int | Color]:
    ignored: set[int | Color] = set()
    for word in split_list(ignore):
        if re.fullmatch(r"-?\d{1,9}", word):
            ignored.add(int(word))
        elif color := parse_color(word):
            ignored.add(color)
        elif word.lower() != "none":
            raise UsageError(f"--ignore {word}: expected an id, a color such as white or #ff8000, or none")
    return frozenset(ignored)
