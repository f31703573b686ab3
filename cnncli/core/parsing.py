"""Parsers for option values such as 0:255 and 2x3."""

import math
import re
from collections.abc import Iterable
from fractions import Fraction
from typing import Any, cast

from cnncli.core.choices import Padding, Pair
from cnncli.core.errors import UsageError

MAX_RANGE_BOUND, MIN_RANGE_SPAN = 1e37, 1e-30  # so that scales and their inverses fit float32


def parse_range(option: str, text: str | None) -> tuple[float, float] | None:
    if text is None:
        return None
    try:
        low, high = map(float, text.split(":"))
    except ValueError:
        low = high = math.nan
    if not -math.inf < low < high < math.inf:
        raise UsageError(f"{option} {text}: expected LO:HI with LO below HI, such as 0:255")
    if max(-low, high) > MAX_RANGE_BOUND or high - low < MIN_RANGE_SPAN:
        raise UsageError(
            f"{option} {text}: bounds must be within {MAX_RANGE_BOUND:g} of 0 and {MIN_RANGE_SPAN:g} apart"
        )
    return low, high


def parse_pair(option: str, text: str | Pair) -> Pair:
    if not isinstance(text, str):
        return text
    if not (match := re.fullmatch(r"(\d{1,9})(?:[x,](\d{1,9}))?", text.strip().lower())):
        raise UsageError(f"{option} {text}: expected a whole number, or ROWSxCOLUMNS such as 2x3")
    return int(match[1]), int(match[2] or match[1])


def parse_padding(text: str | Pair) -> Padding:
    try:
        return cast(Padding, text) if text in ("same", "valid", "full") else parse_pair("--padding", text)
    except UsageError:
        raise UsageError(f"--padding {text}: expected same, valid, full or a whole number") from None


def parse_shard(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"(\d{1,9})/(\d{1,9})", text)) or int(match[1]) >= int(match[2]):
        raise UsageError(f"--shard {text}: expected I/N with I from 0 to N - 1, such as 0/4")
    return int(match[1]), int(match[2])


def parse_rate(text: str | None) -> Fraction | None:
    if text is None:
        return None
    if not re.fullmatch(r"\d{1,6}(\.\d{1,3}|/[1-9]\d{0,4})?", text) or not 0 < Fraction(text) <= 1000:
        raise UsageError(f"--fps {text}: expected frames per second, up to 1000, such as 30 or 24000/1001")
    return Fraction(text)


def parse_coordinates(option: str, value: Any, metavar: str) -> list[list[float]]:
    """Parse texts such as "3,4", one sequence of numbers, or several. "..." in `metavar` allows more."""
    entries = [] if value is None else [value] if isinstance(value, str) else list(value)
    if entries and not isinstance(entries[0], Iterable):
        entries = [entries]
    length = len(metavar.removesuffix(",...").split(","))
    rows = []
    for entry in entries:
        try:
            row = [float(number) for number in (entry.split(",") if isinstance(entry, str) else entry)]
        except (TypeError, ValueError):
            row = []
        has_more_points = metavar.endswith("...") and len(row) > length and len(row) % 2 == 0
        if not ((len(row) == length or has_more_points) and all(map(math.isfinite, row))):
            raise UsageError(f"{option} {entry}: expected {metavar}, in pixels")
        rows.append(row)
    return rows


def split_list(value: object) -> tuple[str, ...]:
    """Return the items of a list option, which may be comma-separated, repeated or a Python sequence."""
    groups = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    return tuple(item.strip() for group in groups if group is not None for item in str(group).split(","))
