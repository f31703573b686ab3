"""Formatting of names and numbers, with escaping of user-supplied text."""

import io
import os
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np

# Category Cc, line separators, bidirectional overrides, surrogates, and the two code points that XML forbids.
CONTROL_CHARACTER = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
FORMULA_START = re.compile(r"^(?=\s*[-=+@])")
FORMULA_AFTER_SEMICOLON = re.compile(r';(?=[\s"]*[-=+@])')


def escape_unprintable(text: str) -> str:
    """Escape control characters and undecodable bytes, so that a name cannot control the terminal."""
    return CONTROL_CHARACTER.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def format_csv_row(values: Iterable[object], text_indices: Iterable[int]) -> str:
    """Format a CSV line. No spreadsheet evaluates the cells at `text_indices`, even if it splits at `;`."""
    import csv

    cells = ["" if value is None else str(value) for value in values]
    for index in text_indices:
        cells[index] = FORMULA_START.sub("'", escape_unprintable(cells[index]), count=1)
        if index:  # split at semicolons, a line has working quotes only around its first cell
            cells[index] = FORMULA_AFTER_SEMICOLON.sub(";'", cells[index])
    quoting: Any = csv.QUOTE_ALL if any(";" in cell for cell in cells) else csv.QUOTE_MINIMAL
    line = io.StringIO()
    csv.writer(line, lineterminator="\n", quoting=quoting).writerow(cells)
    return line.getvalue()


def split_path(value: str) -> tuple[str | None, str]:
    """Split PATH[:LAYER] into the path and ":LAYER". The path is None for text such as `hf:OWNER/NAME`."""
    match = re.fullmatch(r"((?:[A-Za-z]:[/\\])?[^:]*)(:.*)?", value, re.DOTALL)
    assert match
    path, layer = (value, "") if os.path.lexists(value) else (match[1], match[2] or "")
    if os.path.lexists(path) or os.path.isabs(path) or re.search(r"\.[A-Za-z]\w*$", path):
        return path, layer
    return None, ""


def strip_directories(value: str) -> str:
    """Reduce a path in `value` to its file name."""
    path, layer = split_path(value)
    return os.path.basename(os.path.normpath(path)) + layer if path else value


def format_number(number: "float | np.number") -> str:
    """Return the shortest text that round-trips to `number`, without `.0` for integers.

    A float64 within rounding error of a short decimal prints as that decimal: 0.3, not 0.30000000000000004.
    """
    if float(number).is_integer() and abs(float(number)) <= 2**53:
        return str(int(number))
    short = f"{number:.12g}"
    return short if isinstance(number, float) and short == f"{number:.15g}" else str(number)


def format_percentage(fraction: float) -> str:
    """Format `fraction` with one decimal, but a positive one never as 0.0%."""
    return "<0.1%" if 0 < fraction < 0.0005 else f"{fraction:.1%}"


def format_count(count: int, noun: str) -> str:
    """Return text such as "1 frame" or "2,000 frames"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
