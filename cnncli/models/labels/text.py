"""Label lists in plain text. Errors are ValueErrors that name the line."""

import csv
import re
from typing import NamedTuple

from cnncli.core.colors import parse_color
from cnncli.models.labels.entries import LabelEntry, parse_integer, put_background_first
from cnncli.models.labels.table import COMMENT, DELIMITERS, NAME_HEADING, parse_table

CVAT_LINE = r"([^:]+):\s*(\d+\s*,\s*\d+\s*,\s*\d+)?\s*:[^:]*:[^:]*"
_RGB = r"(?P<color>\d{1,3}\s+\d{1,3}\s+\d{1,3})"
_ID = r"(?P<id>-?\d{1,9})"
# Layouts without a CSV delimiter, most specific first.
LINE_LAYOUTS = (
    rf'{_ID}\s+{_RGB}(?:\s+[\d.]+){{3}}\s+"(?P<name>.*)"',  # ITK-SNAP
    rf"{_ID}\s+(?P<name>\D.*?)\s+{_RGB}(?:\s+\d+)?",  # 3D Slicer, FreeSurfer
    rf"{_RGB}\s+(?P<name>\D.*)",  # CamVid
    rf"{_ID}(?:\s*[:=]\s*|\s+-\s+|[.)]\s+|\s+)(?P<name>\S.*)",
    rf"(?P<name>.+?)\s*[:=]\s*{_ID}",
)


class NumberedLine(NamedTuple):
    number: int
    text: str


def parse_text(text: str) -> list[LabelEntry]:
    lines = [NumberedLine(number, line.strip()) for number, line in enumerate(text.splitlines(), 1)]
    blank_numbers = {line.number for line in lines if not line.text.strip(DELIMITERS + ' "\x1a')}
    lines = [line for line in lines if line.number not in blank_numbers and not COMMENT.match(line.text)]
    if not lines:
        return []
    matches = _match_lines(CVAT_LINE, lines)
    if matches:
        entries = [LabelEntry(match[1], color=parse_color(match[2] or "")) for match in matches]
        return put_background_first(entries)
    if any(line.text.rstrip('"').endswith("::") for line in lines):
        raise ValueError("the file resembles CVAT's labelmap.txt, but its lines are not 'NAME:R,G,B::'")
    if len(lines) == 1:
        line = lines[0].text.strip(DELIMITERS + " ")
        delimiter = next((candidate for candidate in DELIMITERS if candidate in line), ",")
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        if any(cell.strip().lower() in ("id", "name") for cell in cells):
            raise ValueError("the file has a header, but no classes")
        return parse_list([cell.strip() for cell in cells])
    return parse_table(text) or _parse_lines(lines, blank_numbers)


def parse_list(cells: list[str]) -> list[LabelEntry]:
    """Parse the cells of one line: `sky,road`, `sky=blue,road=red` or `0=sky,1=road`."""
    lines = [NumberedLine(1, cell) for cell in cells]
    for layout in (rf"{_ID}\s*[:=]\s*(?P<name>\D.*)", rf"(?P<name>\D.*?)\s*[:=]\s*{_ID}"):
        matches = _match_lines(layout, lines)
        if matches:
            return [_create_entry(match) for match in matches]
    return [LabelEntry.from_text(cell) for cell in cells]


def _match_lines(layout: str, lines: list[NumberedLine]) -> list[re.Match[str]]:
    """Return the matches if all lines match `layout`, [] if at most half do, and raise otherwise."""
    matches = [re.fullmatch(layout, line.text) for line in lines]
    matched = [match for match in matches if match]
    if len(lines) / 2 < len(matched) < len(lines):
        line = lines[matches.index(None)]
        raise ValueError(f"line {line.number}: '{line.text}' is not in the form of '{matched[0][0]}'")
    return matched if len(matched) == len(lines) else []


def _create_entry(match: re.Match[str]) -> LabelEntry:
    fields = match.groupdict()
    entry = LabelEntry.from_text(fields["name"].strip("\"'"), parse_integer(fields.get("id")))
    return entry._replace(color=entry.color or parse_color(fields.get("color", "")))


def _parse_lines(lines: list[NumberedLine], blank_numbers: set[int]) -> list[LabelEntry]:
    """Parse lines that are not a table: one name per line, with an optional id or color."""
    # A spreadsheet pads a single column with delimiters, and quotes the names that contain one.
    lines = [NumberedLine(number, text.strip(DELIMITERS + " ")) for number, text in lines]
    is_all_quoted = all(line.text.startswith('"') for line in lines[1:])
    quoted = r'^"(.*)"$' if is_all_quoted else r'^"(.*[,;"].*)"$'
    lines = [
        NumberedLine(number, re.sub(quoted, lambda match: match[1].replace('""', '"'), text))
        for number, text in lines
    ]
    first = lines[0]
    if first.text.lower() == "label":
        raise ValueError(f"line {first.number}: 'label' may be a heading or a class; start a heading with #")
    if NAME_HEADING.fullmatch(first.text.rstrip(":")) or re.match(r"(?i)(id|index)\s+\w+$", first.text):
        lines = lines[1:]
    for layout in LINE_LAYOUTS:
        matches = _match_lines(layout, lines)
        if matches and re.match(r"1[.)]", lines[0].text):
            raise ValueError("'1.' may be an id or a list number; write ids without punctuation, as '0 sky'")
        if matches:
            return [_create_entry(match) for match in matches]
    gaps = [line for line in lines[:-1] if line.number + 1 in blank_numbers]
    if gaps and len(gaps) < len(lines) - 1:  # double spacing is harmless
        raise ValueError(
            f"line {gaps[0].number + 1} is empty, so '{gaps[0].text}' may be a title, or a class is missing. "
            "Remove the empty line, and start a title with #"
        )
    stems = [re.fullmatch(r"(\D+)\s\d+", line.text) for line in lines]
    if len({stem[1] for stem in stems if stem}) == len(lines) > 1:
        raise ValueError(f"in '{lines[0].text}', the number may be an id; write ids first, as '0 sky'")
    return [LabelEntry.from_text(line.text) for line in lines]
