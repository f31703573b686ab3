"""Label lists as CSV: with a header, or with columns of ids or colors."""

import csv
import io
import re
from dataclasses import dataclass

from cnncli.core.colors import Color, parse_color
from cnncli.models.labels.entries import LabelEntry, parse_integer

DELIMITERS = "\t;,"
# `train` names classes #rrggbb, so a hexadecimal color does not start a comment.
COMMENT = re.compile(r'\s*"?(#(?![0-9a-fA-F]{6}\b|[A-Z/0]+[!?]|N/A)|//|sep=.|```)')
NAME_HEADING = re.compile(
    r"((class|label|category|display)[ _]?)?names?|class(es)?|labels?|categor(y|ies)|title", re.IGNORECASE
)
ID_HEADING = re.compile(
    r"((class|label|category|train|pixel)[ _]?)?(id|idx|index|value|number|no\.?)|class|label", re.IGNORECASE
)
CHANNEL_HEADINGS = (("r", "red"), ("g", "green"), ("b", "blue"))
MAX_TITLE_ROWS = 5


@dataclass(frozen=True, eq=False)
class Column:
    heading: str
    cells: list[str]
    line_numbers: list[int]

    @property
    def kind(self) -> str:
        """I for mostly integers, C for colors, and T for other text."""
        if 2 * sum(parse_integer(cell) is not None for cell in self.cells) > len(self.cells):
            return "I"
        return "C" if all(map(parse_color, self.cells)) else "T"

    def parse_integers(self) -> list[int]:
        integers = [parse_integer(cell) for cell in self.cells]
        if None in integers:
            row = integers.index(None)
            raise ValueError(f"line {self.line_numbers[row]}: '{self.cells[row]}' is not an integer")
        return [integer or 0 for integer in integers]


@dataclass(frozen=True)
class Layout:
    names: list[Column]  # several if a name has unquoted commas
    id: Column | None
    color: list[Column]  # none, one, or one for each channel


def parse_table(text: str) -> list[LabelEntry] | None:
    """Return None if `text` is not a table, as with ImageNet's lines of synonyms."""
    lines = ["" if COMMENT.match(line) else line for line in text.splitlines()]
    delimiter = max(DELIMITERS, key=lambda candidate: sum(candidate in line for line in lines))
    reader = csv.reader(io.StringIO("\n".join(lines)), delimiter=delimiter, skipinitialspace=True)
    rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader if "".join(cells).strip()]
    first_row = rows[0] if rows else None
    header, rows = _split_header(rows)
    multi_cell_count = sum(sum(map(bool, cells)) > 1 for _, cells in rows)
    if not header and (2 * multi_cell_count <= len(rows) or not _has_numbers(rows)):
        return None
    if not rows:
        raise ValueError("the file has a header, but no classes")

    columns = []
    for index in range(max(len(cells) for _, cells in rows)):
        cells = ["".join(cells[index : index + 1]) for _, cells in rows]
        if any(cells):
            columns.append(Column("".join(header[index : index + 1]), cells, [number for number, _ in rows]))
    layout = _select_by_heading(columns) if header else _select_by_content(columns)
    names = [
        ", ".join(filter(None, cells))
        for cells in zip(*(column.cells for column in layout.names), strict=True)
    ]
    ids = layout.id.parse_integers() if layout.id else [None] * len(rows)
    if first_row != rows[0] and layout.id and not _is_header(header) and 0 not in ids:
        raise ValueError("the first row may be a header or class 0; use the header 'id,name'")
    if not layout.id and names[-1].lower() in ("total", "sum"):
        raise ValueError(f"line {rows[-1][0]}: '{names[-1]}' may be a class or a total; add an id column")
    entries = [LabelEntry.from_text(name, id) for name, id in zip(names, ids, strict=True)]
    if not layout.color:
        return entries
    return [entry._replace(color=color) for entry, color in zip(entries, _parse_colors(layout), strict=True)]


Rows = list[tuple[int, list[str]]]  # line numbers and cells


def _split_header(rows: Rows) -> tuple[list[str], Rows]:
    """Return the header, which may be empty, and the rows below it. Titles above it are dropped."""
    for index, (_, cells) in enumerate(rows[:MAX_TITLE_ROWS]):
        if _has_numbers(rows[index : index + 1]):
            if not _has_numbers(rows[index:]):
                return [], rows
            above = rows[index - 1][1] if index else []
            header = above if sum(map(bool, above)) > 1 else []
            return header, rows[index:]
        if _is_header(cells):
            return cells, rows[index + 1 :]
    return [], rows


def _is_header(cells: list[str]) -> bool:
    is_known = any(NAME_HEADING.fullmatch(cell) or ID_HEADING.fullmatch(cell) for cell in cells)
    return is_known and sum(map(bool, cells)) > 1


def _has_numbers(rows: Rows) -> bool:
    """Return whether most rows have several cells, one of them an integer or a hexadecimal color."""

    def has_number(cells: list[str]) -> bool:
        is_number = (
            parse_integer(cell) is not None or re.fullmatch("#[0-9a-fA-F]{6}", cell) for cell in cells
        )
        return sum(map(bool, cells)) > 1 and any(is_number)

    return 2 * sum(has_number(cells) for _, cells in rows) > len(rows)


def _select_by_heading(columns: list[Column]) -> Layout:
    color = [column for names in CHANNEL_HEADINGS for column in columns if column.heading.lower() in names]
    if len(color) != 3:
        color = [column for column in columns if re.search("(?i)colou?r|hex|rgb", column.heading)][:1]
    columns = [column for column in columns if column not in color]
    integers = [column for column in columns if column.kind == "I"]
    names = [column for column in columns if "name" in column.heading.lower()]
    names += [
        column for column in columns if column not in integers and NAME_HEADING.fullmatch(column.heading)
    ]
    names += [
        column for column in columns if column not in integers and not ID_HEADING.fullmatch(column.heading)
    ]
    if not names:
        raise ValueError("no column contains the class names")
    ids = [column for column in columns if ID_HEADING.fullmatch(column.heading) and column is not names[0]]
    ids = [column for column in ids if column in integers or not NAME_HEADING.fullmatch(column.heading)]
    # Under another heading, integers may also be counts.
    ids = ids or [column for column in integers if column is not names[0] and _is_id_like(column)]
    if len({tuple(column.cells) for column in ids}) > 1:
        raise ValueError("several columns may contain the class ids; keep only one")
    return Layout(names[:1], ids[0] if ids else None, color)


def _is_id_like(column: Column) -> bool:
    ids = column.parse_integers()
    return min(ids) <= 1 and len(set(ids)) == len(ids)


def _select_by_content(columns: list[Column]) -> Layout:
    kinds = "".join(column.kind for column in columns)
    if re.fullmatch("I[TC]III?I?", kinds) and len(kinds) > 4:
        return Layout(columns[1:2], columns[0], columns[2:5])
    if re.fullmatch("I[TC]C", kinds):
        return Layout(columns[1:2], columns[0], columns[2:])
    if re.fullmatch("I[TC]+|II", kinds):
        return Layout(columns[1:], columns[0], [])
    if re.fullmatch("[TC](C|III)", kinds):
        return Layout(columns[:1], None, columns[1:])
    if re.fullmatch("III[TC]", kinds):
        return Layout(columns[3:], None, columns[:3])
    if re.fullmatch("[TC]I", kinds) and _is_id_like(columns[1]):
        return Layout(columns[:1], columns[1], [])
    raise ValueError("the columns are ambiguous; add a header such as 'id,name' or 'name,r,g,b'")


def _parse_colors(layout: Layout) -> list[Color | None]:
    first = layout.color[0]
    texts = first.cells
    if len(layout.color) == 3:
        channels = zip(*(column.parse_integers() for column in layout.color), strict=True)
        texts = [" ".join(map(str, levels)) for levels in channels]
    for line_number, text in zip(first.line_numbers, texts, strict=True):
        if text and not parse_color(text):
            raise ValueError(f"line {line_number}: '{text}' is not a color")
    return list(map(parse_color, texts))
