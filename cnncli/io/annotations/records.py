"""Annotations as they are read, in any format."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from cnncli.core import limits
from cnncli.core.errors import InputError
from cnncli.core.masks import InstanceMask
from cnncli.core.strips import Array

Size = tuple[int, int]  # height and width
MAX_COORDINATE = 1e6


class AnnotatedObject(NamedTuple):
    label: str
    box: Sequence[float] | None  # x0, y0, x1, y1; None if it is that of the mask
    draw_mask: Callable[[Size], InstanceMask] | None = None  # None for only a box
    score: float | None = None
    is_crowd: bool = False  # also a difficult object, or a region to ignore: neither found nor missed
    area: float | None = None  # as the file states it


@dataclass
class AnnotatedImage:
    path: str  # of the annotation file
    name: str  # of the image, with forward slashes. It is only ever compared with other names
    size: Size | None  # None if the coordinates are fractions of the image's size
    objects: list[AnnotatedObject] = field(default_factory=list)
    id: Any = None  # in a COCO file
    has_layers: bool = False  # whether later objects lie on top; otherwise the smaller ones do
    embedded_image: Callable[[], bytes] | None = None


class Annotations(NamedTuple):
    images: list[AnnotatedImage]
    categories: dict[int, str]  # as the files declare them


@contextlib.contextmanager
def name_errors(subject: str) -> Iterator[None]:
    """Report a malformed annotation as an InputError that starts with `subject`."""
    try:
        yield
    except KeyError as error:
        raise InputError(f"{subject}: {error} is missing") from error
    except (
        ValueError,
        TypeError,
        IndexError,
        AttributeError,
        SyntaxError,
        OverflowError,
        RecursionError,
        OSError,
    ) as error:
        raise InputError(f"{subject}: {error}", getattr(error, "advice", None)) from error


def parse_label(value: Any) -> str:
    if value is None or not str(value).strip():
        raise ValueError("a class name is empty")
    return str(value)


def parse_size(height: Any, width: Any) -> Size:
    size = int(float(height)), int(float(width))
    if min(size) < 1 or math.prod(size) > limits.PIXELS:
        raise ValueError(f"the image's size, {width}x{height}, is not from 1 to {limits.PIXELS:,} pixels")
    return size


def parse_points(values: Any, min_count: int) -> Array:
    """Return N x 2 coordinates, from pairs or from a flat list."""
    numbers = np.array(values, float).ravel()
    if len(numbers) % 2 or len(numbers) < 2 * min_count or not (abs(numbers) < MAX_COORDINATE).all():
        raise ValueError(
            f"expected the x and y of at least {min_count} points, each below {MAX_COORDINATE:,.0f}"
        )
    return numbers.reshape(-1, 2)


def get_bounds(points: Array) -> list[float]:
    return [*points.min(axis=0).tolist(), *points.max(axis=0).tolist()]
