"""One class of a label list, before the list's ids are checked."""

import re
from typing import NamedTuple

from cnncli.core.colors import Color, parse_color

INTEGER = re.compile(r"-?\d{1,9}(\.\d*)?([eE]\+?\d\d?)?")  # pandas writes 1.0, and np.savetxt 1e+00
NAME_WITH_COLOR = re.compile(r"(.+?)(?:\s*=\s*(\S+)|[\s,;:]+(#[0-9a-fA-F]{6}))")


class LabelEntry(NamedTuple):
    name: str
    id: int | None = None  # None: the position in the list is the id
    color: Color | None = None

    @classmethod
    def from_text(cls, text: str, id: int | None = None) -> "LabelEntry":
        """Parse `NAME`, `NAME=COLOR` or `NAME #RRGGBB`."""
        match = NAME_WITH_COLOR.fullmatch(text)
        color = parse_color(match[2] or match[3]) if match else None
        return cls(match[1], id, color) if match and color else cls(text, id)


def parse_integer(value: object) -> int | None:
    text = str(value).strip()
    return int(float(text)) if INTEGER.fullmatch(text) and float(text).is_integer() else None


def put_background_first(entries: list[LabelEntry]) -> list[LabelEntry]:
    """Apply CVAT's numbering: id 0 is the black label, or else `background`, which is implied if absent."""
    candidates = [entry for entry in entries if entry.color == (0, 0, 0)]
    candidates += [entry for entry in entries if entry.name == "background"]
    background = candidates[0] if candidates else LabelEntry("background", color=(0, 0, 0))
    return [background, *(entry for entry in entries if entry is not background)]
