"""Printing result rows: with bars on a terminal, otherwise as TSV or CSV."""

import itertools
import math
import re
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from cnncli.core.text import escape_unprintable, format_csv_row, format_percentage
from cnncli.pipeline.item_result import ItemResult

BAR, BAR_CELLS = "\u2588", 20
NOTHING_FOUND = "  nothing found"
PLAIN_TEXT = re.compile(r"[\w./][\w./# -]*")
LIST_ELEMENTS = {"x": ("centroid", 0), "y": ("centroid", 1)}  # by column: a JSON key and an index
LIST_ELEMENTS |= {corner: ("box", index) for index, corner in enumerate(("x0", "y0", "x1", "y1"))}


def print_header(columns: Sequence[str]) -> None:
    print(",".join(["input", *columns]))


def print_rows(item_result: ItemResult, columns: Sequence[str], as_csv: bool) -> None:
    """Print the rows of `item_result`. The first two `columns` are a label, and its score or area."""
    name = item_result.item.source.path
    if item_result.frame is not None and not item_result.is_still:
        name += f"#{item_result.frame}"
    rows = item_result.json_fields["objects" if "x0" in columns else "top"]
    if as_csv or not sys.stdout.isatty():
        table = [_format_column(item_result.json_fields, rows, column) for column in columns]
        separator = "," if as_csv else "\t"
        sys.stdout.writelines(_format_lines(name, columns, table, separator))
    elif "area" in columns:
        print("\n".join([escape_unprintable(name), *_format_regions(rows, item_result.json_fields["unit"])]))
    else:
        rows = list(map(_flatten_row, rows))
        fixed_width = max((len(_format_line(row | {"label": "."}, 1, 1)) for row in rows), default=0)
        max_width = shutil.get_terminal_size().columns - fixed_width
        rows = [row | {"label": _truncate_label(escape_unprintable(row["label"]), max_width)} for row in rows]
        width = max((len(row["label"]) for row in rows), default=0)
        lines = [_format_line(row, row[columns[1]], width) for row in rows] or [NOTHING_FOUND]
        print("\n".join([escape_unprintable(name), *lines]))
    sys.stdout.flush()


def _flatten_row(row: dict[str, Any]) -> dict[str, Any]:
    if "top" in row:
        return row | {"top_label": row["top"][0]["label"], "top_probability": row["top"][0]["probability"]}
    return row


def _format_column(fields: Mapping[str, Any], rows: list[dict[str, Any]], column: str) -> list[str]:
    if column == "unit":
        return [fields["unit"]] * len(rows)
    if column in LIST_ELEMENTS:
        key, index = LIST_ELEMENTS[column]
        values = [row[key][index] for row in rows]
    else:
        values = [row.get(column) for row in (map(_flatten_row, rows) if column.startswith("top_") else rows)]
    is_probability = column == "score" or column.endswith("probability")
    is_measurement = "centroid" in (rows[0] if rows else ()) and column != "label"
    specification = ".6f" if is_probability else ".10g" if is_measurement else ""
    return ["" if value is None else format(value, specification) for value in values]


def _format_lines(name: str, columns: Sequence[str], table: list[list[str]], separator: str) -> Iterator[str]:
    """`table` has the cells of each column. Most rows need no escaping, which takes longer than the rest."""
    text_indices = [0, *(index for index, column in enumerate(columns, 1) if column.endswith("label"))]
    texts = {name, *(text for index in text_indices[1:] for text in table[index - 1])}
    is_plain = all(map(PLAIN_TEXT.fullmatch, texts))
    for cells in zip(itertools.repeat(name), *table):
        if is_plain:
            yield separator.join(cells) + "\n"
        elif separator == ",":
            yield format_csv_row(cells, text_indices)
        else:
            yield separator.join(map(escape_unprintable, cells)) + "\n"


def _format_regions(rows: list[dict[str, Any]], unit: str) -> list[str]:
    if not rows:
        return [NOTHING_FOUND]
    keys = [key for key in ("area", "perimeter", "major_axis", "minor_axis", "mean") if key in rows[0]]
    lines = [f"{'':>6}{'x':>8}{'y':>8}{''.join(f'{key:>12}' for key in keys)}  label; lengths in {unit}"]
    for row in rows:
        x, y = row["centroid"]
        numbers = "".join(f"{math.nan if row[key] is None else row[key]:12.6g}" for key in keys)
        lines.append(f"{row['number']:6}{x:8.1f}{y:8.1f}{numbers}  {escape_unprintable(row['label'])}")
    return lines


def _truncate_label(label: str, width: int) -> str:
    """Drop trailing synonyms from `label` until it fits in `width`."""
    while len(label) > width and ", " in label:
        label = label.rpartition(", ")[0]
    return label


def _format_line(row: Mapping[str, Any], score: float, width: int) -> str:
    bar = BAR * round(BAR_CELLS * score)
    line = f"  {format_percentage(score):>6}  {bar:{BAR_CELLS}}  {row['label']:{width}}"
    if "track_id" in row:
        line += f"{'#' + str(row['track_id']):>6}"
    if "distance" in row:
        line += f"{'?' if row['distance'] is None else format(row['distance'], '.1f'):>8} m"
    if "box" in row:
        line += "  from {},{} to {},{}".format(*map(round, row["box"]))
    if "top_label" in row:
        top_label = escape_unprintable(row["top_label"].split(", ")[0])
        line += f"  {top_label} {format_percentage(row['top_probability'])}"
    return line.rstrip()
