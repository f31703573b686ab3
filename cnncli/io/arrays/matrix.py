"""Parsing text matrices: typed, pasted from other programs, or saved as tables."""

import contextlib
import csv
import io
import itertools
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from cnncli.core import limits
from cnncli.core.errors import InputError
from cnncli.core.strips import Array

UNICODE_REPLACEMENTS = str.maketrans(
    dict.fromkeys("\u2212\u2010\u2011\u2012\u2013\u2014", "-")
    | {"\u2044": "/", "\u00d7": "*", "\u201c": '"', "\u201d": '"', "\ufeff": "", "\u200b": "", "\x1a": ""}
)
_DECIMAL = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_NUMBER = rf"{_DECIMAL}(?:/{_DECIMAL})?"
NUMBER = re.compile(rf"{_NUMBER}|[-+]?(?:nan|inf|infinity)", re.IGNORECASE | re.ASCII)
# A spreadsheet's #REF!, #N/A and ### are cells, and start no comment.
COMMENT = re.compile(
    r"(?:(?<![#,;\t])#{2,}(?![#,;\t])|(?<!#)#(?![A-Z/0]+[!?]|N/A|#)|//|^```|(?:^|(?<=[\s;\]]))%).*"
)
MISSING_VALUE = re.compile(r"#[A-Z/0]+[!?]|#?N/?A|#+|null|none|nil", re.IGNORECASE)
GROUPED_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
# What Python and MATLAB put around the brackets: `k = np.array(`, `1/9 *`, `, dtype=float32)`, `/ 16;`.
MATRIX_EXPRESSION = re.compile(
    rf"""(?:[a-z_][\w.]*\s*=)?\s*(?:\(?(?P<factor>{_NUMBER})\)?\s*\.?\*?)?\s*(?:[a-z_][\w.]*\()?\s*
    (?P<body>[\[{{(].*[\]}}]|\(.*\))
    (?:\s*,\s*[a-z_][^()]{{0,200}}(?:\([^()]*\)[^()]{{0,200}}){{0,4}})?\s*\)?\s*(?:\.?/\s*(?P<divisor>{_DECIMAL}))?[\s;,]*""",
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)
BRACKETED_START = re.compile(r"[\[{(][\s\[{(]*(?:[-+.\d]|nan|inf|$)", re.IGNORECASE)
BRACKET_TOKEN = re.compile(r"[\[\]{}();\n]|[^\[\]{}();\n]+")
ONE_DECIMAL_ROW = re.compile(r"(?:-?0,\d+;)+-?0,\d+;?|(?=.*,0\d)(?:-?\d+(?:,\d+)?;)+-?\d+(?:,\d+)?;?")
MARKUP = re.compile(r"^[-|: ]+$|^\||\|$|\\(?:begin|end)\{\w+\}(?:\{[lcr|]+\})?|\\hline|\$|(?<!\\)\\[][]")
BLANK_LINE = re.compile(r"\n(?:[ \t,;]*+\n)+")
ONE_ROW_CHANNELS = re.compile(r"(?:[-+.\deinfa]++(?:[ ,]|\n\n))*[-+.\deinfa]++\n")
MAX_BRACKETED_TITLES = 4
BULK_BYTES, SAMPLED_LINES, MIN_SAMPLED_LINES = 1 << 18, 200, 8
INNER_BLANK_LINE = re.compile(rb"\n[ \t\r]*+\n\s*+\S")
MATLAB_FACTOR = re.compile(rf"({_DECIMAL})\s*\*", re.IGNORECASE)
MATLAB_COLUMNS = re.compile(r"Columns? \d+(?: (?:through|and) \d+)?:?")


@dataclass(frozen=True)
class TextRow:
    line: int
    cells: list[str]

    def parse_numbers(self) -> list[float]:
        return [_parse_number(cell, self.line) for cell in self.cells]


def parse_matrix_file(data: bytes) -> Array:
    """Parse a text file as a 2-D matrix."""
    limits.check_text(len(data))
    if len(data) > BULK_BYTES and (table := _parse_in_bulk(data)) is not None:
        return table
    matrix = parse_numbers(decode_text(data), typed=False)
    if matrix.ndim > 2:
        raise InputError(f"a text matrix is 2-D, but its brackets nest {matrix.ndim} deep; use a .npy file")
    return matrix


def _parse_in_bulk(data: bytes) -> Array | None:
    """Parse a large, regular table with NumPy, in a tenth of the memory. Return None for other text.

    Both parsers read the first lines, which determines the header count, delimiter and decimal mark.
    """
    head = b"".join(itertools.islice(io.BytesIO(data), SAMPLED_LINES))
    if len(head) > BULK_BYTES:
        head = b"".join(itertools.islice(io.BytesIO(head), MIN_SAMPLED_LINES))
    try:
        expected = parse_numbers(decode_text(head), typed=False)
    except InputError:
        return None
    header_count = len(head.splitlines()) - len(expected)
    # Without a comma in these rows, a later one may be a thousands separator.
    has_commas = b"," in b"".join(head.splitlines()[header_count:])

    def load(text: bytes, delimiter: str | None) -> Array:
        lines = io.BytesIO(text.replace(b",", b".") if delimiter in (";", "\t") and has_commas else text)
        return np.loadtxt(
            lines,
            comments=None,
            delimiter=delimiter,
            skiprows=header_count,
            ndmin=2,
            encoding="utf-8-sig",
            quotechar='"',
        )

    has_both_marks = b"," in data and data.find(b".", len(head)) >= 0
    if (
        header_count < 0 or b"*" in head or INNER_BLANK_LINE.search(data, len(head) - 1)
    ):  # a factor, or channels
        return None
    for delimiter in (",", "\t", ";", None):
        with contextlib.suppress(ValueError):
            is_ambiguous = delimiter in (";", "\t") and has_both_marks
            if not is_ambiguous and np.array_equal(load(head, delimiter), expected, equal_nan=True):
                return load(data, delimiter)
    return None


def decode_text(data: bytes) -> str:
    limits.check_text(len(data))
    return data.decode("utf-8-sig", errors="replace")


def parse_numbers(text: str, *, typed: bool) -> Array:
    """Return a float64 array with at least two axes. `typed` text is from the command line, not a file."""
    lines = text.translate(UNICODE_REPLACEMENTS).splitlines()
    lines = [_strip_line(_strip_markup(COMMENT.sub("", line))) for line in lines]
    # Brackets count where no row of numbers comes before them, and not in a title: "Kernel (3x3)".
    above_numbers = itertools.takewhile(
        lambda line: not NUMBER.fullmatch(re.split(r"[\s,;]", line)[0]), lines
    )
    candidates = lines[: sum(1 for _ in above_numbers) + 1]
    starts = (start for start, line in enumerate(candidates) if BRACKETED_START.search(line))
    for start in itertools.islice(starts, MAX_BRACKETED_TITLES + 1):  # each attempt scans the whole text
        if expression := MATRIX_EXPRESSION.fullmatch("\n".join(lines[start:])):
            return _parse_bracketed(expression, start + 1)
    last = max((index for index, line in enumerate(lines) if line), default=0)
    if len(candidates) == len(lines) > 1 and lines[0].startswith("[") and not NUMBER.match(lines[last]):
        raise InputError(f"line {last + 1}: '{lines[last][:40]}' does not end the brackets' rows")
    if not typed:
        _check_no_channels(text)
    return _parse_plain(lines, typed)


def _check_no_channels(text: str) -> None:
    """Reject equal-sized blocks of rows: they are channels, and would be misread as one tall matrix."""
    text = text.lstrip("\ufeff").replace("\r\n", "\n")
    blocks = BLANK_LINE.split(text.strip())
    if len(blocks) == 1 or not all(NUMBER.match(block.lstrip()) for block in blocks):
        return
    sizes = {(block.count("\n") + 1, len(NUMBER.findall(block))) for block in blocks}
    # Single rows are far more often a double-spaced matrix, unless they are just as cnn writes them.
    if len(sizes) == 1 and (min(sizes)[0] > 1 or ONE_ROW_CHANNELS.fullmatch(text)):
        raise InputError(
            f"it looks like {len(blocks)} channels or frames with blank lines between, but text is 2-D. "
            "Pass them with --format npy or tif, or remove the blank lines from one matrix"
        )


def _strip_line(line: str) -> str:
    """Strip whitespace, but keep a line of only tabs, which is a row of empty cells."""
    return line.strip() or ("\t" if line.count("\t") > 1 else "")


def _strip_markup(line: str) -> str:
    """Convert a line of a LaTeX matrix or a Markdown table to tab-separated cells, with `;` between rows."""
    if not re.search(r"[&|\\]", line):
        return line
    line = MARKUP.sub("", line.strip()).strip().removesuffix("\\\\").replace("\\\\", ";")
    return re.sub(r" *[&|] *", "\t", line)


def _parse_bracketed(expression: re.Match[str], line: int) -> Array:
    """Nested brackets are NumPy's, whose rows may wrap. In a single pair, `;` and newlines separate rows."""
    body = expression["body"]
    line += expression.string.count("\n", 0, expression.start("body"))
    is_nested = len(re.findall(r"[\[{(]", body)) > 1
    stack: list[list[Any]] = [[]]
    for token in BRACKET_TOKEN.findall(body):
        if token in "[{(":
            stack.append([])
            if len(stack) > 8:
                raise InputError(f"line {line}: the brackets nest too deep")
        elif token in "]})":
            if len(stack) == 1:
                raise InputError(f"line {line}: '{token}' closes no bracket")
            group = stack.pop()
            stack[-1].append(group)
        elif token == "\n":
            line += 1
            if is_nested and stack[-1] and isinstance(stack[-1][-1], TextRow):
                stack[-1].append(...)  # marks a row that continues on the next line
        elif token != ";" and (cells := _split_cells(token.strip().removeprefix(","), line)):
            if stack[-1][-1:] == [...]:
                stack[-1].pop()
                stack[-1][-1].cells.extend(cells)
            else:
                stack[-1].append(TextRow(line, cells))
    if len(stack) > 1:
        raise InputError(f"line {line}: a bracket is not closed")
    array = _stack_rows(stack[0] if len(stack[0]) > 1 else stack[0][0])[1]
    factor, divisor = (_parse_number(expression[name] or "1", line) for name in ("factor", "divisor"))
    if divisor == 0:
        raise InputError(f"line {line}: the matrix is divided by zero")
    return np.atleast_2d(np.asarray(array * factor / divisor, np.float64))


def _stack_rows(group: TextRow | list[Any]) -> tuple[int, Array]:
    """Stack rows, or groups of rows, of equal size. Return the first line number and the array."""
    if isinstance(group, TextRow):
        return group.line, np.array(group.parse_numbers())
    members = [member for member in group if member is not ...]
    if not members:
        raise InputError("a pair of brackets holds no numbers")
    if len(members) == 1 and isinstance(members[0], TextRow):
        return _stack_rows(members[0])
    parts = [_stack_rows(member) for member in members]
    first_line, first = parts[0]
    for index, (line, part) in enumerate(parts):
        if part.shape != first.shape:
            actual, expected = ("x".join(map(str, array.shape)) for array in (part, first))
            raise InputError(
                f"line {line}: row {index + 1} has {actual} numbers, but the first has {expected}"
            )
    return first_line, np.stack([part for _, part in parts])


def _parse_plain(lines: list[str], typed: bool) -> Array:
    numbered = [(number, line) for number, line in enumerate(lines, 1) if line.strip(',;"\t ')]
    has_sep_directive = bool(numbered) and numbered[0][1].strip('"') == "sep=;"
    has_semicolon_cells = has_sep_directive or (
        not typed and sum(";" in line.rstrip(";") for _, line in numbered) > 1
    )
    if not typed and len(numbered) == 1 and ONE_DECIMAL_ROW.fullmatch(numbered[0][1]):
        raise InputError(
            f"line {numbered[0][0]}: this may be one row with decimal commas, or several rows. "
            "Use decimal points, or a line for each row"
        )
    # MATLAB prints a common factor above the matrix, and a wide matrix in blocks of columns.
    factor = 1.0
    blocks: list[list[TextRow]] = [[]]
    for number, line in numbered:
        if factor_match := MATLAB_FACTOR.fullmatch(line):
            factor = float(factor_match[1])
        elif MATLAB_COLUMNS.fullmatch(line):
            blocks.append([])
        elif has_semicolon_cells:
            blocks[-1].append(TextRow(number, _split_fields(line, ";")))
        else:
            blocks[-1] += [
                TextRow(number, cells) for part in line.split(";") if (cells := _split_cells(part, number))
            ]
    blocks[0] = blocks[0] if typed else _drop_headers(blocks[0])
    blocks = [block for block in blocks if block]
    if not blocks:
        raise InputError(
            "it holds no numbers" if typed else "not an image, a .npy array or a matrix of numbers"
        )
    _check_no_empty_rows(lines[blocks[0][0].line : blocks[-1][-1].line], blocks[0][0].line + 1)
    _resolve_decimal_commas([row for block in blocks for row in block], is_certain=has_semicolon_cells)
    matrices = [np.atleast_2d(_stack_rows(_drop_margin(block))[1]) for block in blocks]
    if len({len(matrix) for matrix in matrices}) > 1:
        raise InputError(f"line {blocks[-1][0].line}: the blocks of columns have different numbers of rows")
    return np.asarray(np.hstack(matrices) * factor)


def _split_cells(text: str, line: int) -> list[str]:
    """Split a row into cells at tabs, commas or spaces."""
    text = text.strip().rstrip(", \t")
    if "\t\t" in text:  # a spreadsheet's empty cell; skipping it would shift the row
        return _split_fields(text, "\t")
    if "," not in text:
        return [cell.strip('"') for cell in text.split()]
    is_mixed = re.search(r"\d,\d", text) and re.search(r"[^,\s]\s+[^,\s]", text) and not _has_word(text)
    if is_mixed and "\t" not in text:
        raise InputError(
            f"line {line}: both spaces and commas separate digits, so a comma may be a decimal mark. "
            "Write decimals with a point, and use one separator"
        )
    return _split_fields(text, "\t" if is_mixed else ",")


def _split_fields(text: str, delimiter: str) -> list[str]:
    try:
        fields = next(csv.reader([text.rstrip(delimiter + " ")], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:  # a field of more than 128 kB, which is not a number
        return [text]
    return [field.strip() for field in fields]


def _has_word(text: str) -> bool:
    return any(not NUMBER.fullmatch(word) for word in re.findall(r"(?<![\w.])[^\W\d_]\w*", text))


def _drop_headers(rows: list[TextRow]) -> list[TextRow]:
    """Drop lines of words above the numbers, but never a first row that has a typing error."""
    for index, row in enumerate(rows):
        number_count = sum(bool(NUMBER.fullmatch(cell.replace(",", "."))) for cell in row.cells)
        may_be_data = number_count > 0 and (
            len(row.cells) == len(rows[-1].cells) or 2 * number_count > len(row.cells)
        )
        is_missing = all(MISSING_VALUE.fullmatch(cell) for cell in row.cells if cell)
        if may_be_data or is_missing or not _has_word(" ".join(row.cells)):
            return rows[index:]
    return []


def _check_no_empty_rows(lines: list[str], first_line: int) -> None:
    """Reject a row of only separators inside a table, because its values are missing."""
    for number, line in enumerate(lines, first_line):
        if line and not line.strip(',;"\t ') and line != ";":
            raise InputError(f"line {number}: its cells are empty. Fill them in, or remove the line")


def _drop_margin(rows: list[TextRow]) -> list[TextRow]:
    """Drop the empty columns left of a table that a spreadsheet saved."""
    margin = min(next((index for index, cell in enumerate(row.cells) if cell), 0) for row in rows)
    return [TextRow(row.line, row.cells[margin:]) for row in rows]


def _resolve_decimal_commas(rows: list[TextRow], is_certain: bool) -> None:
    """Replace decimal commas with points. Raise InputError if they may be thousands separators."""
    commas = [(row.line, cell) for row in rows for cell in row.cells if "," in cell]
    if not commas:
        return
    points = [(row.line, cell) for row in rows for cell in row.cells if "." in cell]
    if points or not (is_certain or any(not GROUPED_NUMBER.fullmatch(cell) for _, cell in commas)):
        line, cell = max(
            points + commas, key=lambda entry: bool(GROUPED_NUMBER.fullmatch(entry[1].replace(".", ",")))
        )
        raise InputError(
            f"line {line}: in '{cell}', the mark may be decimal or separate thousands. "
            "Write numbers without thousands separators, and all with the same decimal mark"
        )
    for row in rows:
        row.cells[:] = [cell.replace(",", ".") for cell in row.cells]


def _parse_number(cell: str, line: int) -> float:
    if cell in ("...", "\u2026"):
        raise InputError(f"line {line}: '...' stands for numbers that were left out; print the whole array")
    if not NUMBER.fullmatch(cell):
        problem = f"'{cell[:40]}' is not a number" if cell else "a cell is empty"
        advice = ". If it is a heading, put # before it" if line == 1 else ""
        raise InputError(f"line {line}: {problem}{advice}")
    numerator, _, denominator = cell.partition("/")
    if denominator and float(denominator) == 0:
        raise InputError(f"line {line}: '{cell}' divides by zero")
    return float(numerator) / float(denominator or 1)
