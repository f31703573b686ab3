"""MOTChallenge's text format: a row of frame, id, left, top, width, height and score for each box."""

import functools
import math
import re
from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from cnncli.core.errors import InputError
from cnncli.core.results import PROMPTED_LABEL, Detection, Detections, StoredDetections
from cnncli.core.strips import Array, Strips
from cnncli.core.text import format_number
from cnncli.core.values import EIGHT_BITS
from cnncli.io.frames import FrameSequence
from cnncli.io.sequences import LazyImage, to_sequence

COLUMNS = "frame,id,left,top,width,height,score"
HEADER = re.compile(r"\W*frame\D*[,;\s]\W*\w*id\W+\w*(left|x)\W+\w*(top|y)\W+\w*(width|w)\W", re.IGNORECASE)
MAX_FRAME, MAX_COORDINATE = 10_000_000, 100_000
BLANK_LEVEL = 64
MAX_SCORE_DROP = 0.3


def read_sequence(data: bytes, rate: Fraction | None) -> FrameSequence:
    """Return a frame for each number up to the last. Frame 1 of the file is frame 0."""
    rows = _parse_rows(data)
    rows = rows[np.lexsort((-rows[:, 6], rows[:, 0]))]
    frame_indices = rows[:, 0].astype(int) - min(1, int(rows[0, 0]))
    boxes = np.hstack([rows[:, 2:4], rows[:, 2:4] + rows[:, 4:6]]).round(6)
    scores = np.ones(len(rows)) if (rows[:, 6] == -1).all() else rows[:, 6]  # -1 is MOTChallenge's "unset"
    objects = Detections(
        boxes,
        scores,
        np.zeros(len(rows), int),
        np.full(len(rows), PROMPTED_LABEL, object),
        categories={0: PROMPTED_LABEL},
    )
    # Detectors scale their scores differently, so the threshold follows the file's best.
    high_score = float(np.percentile(scores, 90))
    min_score = high_score - MAX_SCORE_DROP * abs(high_score)
    width, height = np.ceil(boxes[:, 2:].max(axis=0)).astype(int).clip(1).tolist()
    blank = Strips.from_array(np.broadcast_to(np.uint8(BLANK_LEVEL), (height, width)))

    def read_frame(index: int) -> StoredDetections:
        start, stop = np.searchsorted(frame_indices, [index, index + 1])
        return StoredDetections(
            blank,
            storage=EIGHT_BITS,
            objects=objects.select(np.arange(start, stop)),
            default_min_score=min_score,
        )

    frame_count = int(frame_indices[-1]) + 1
    frames = (LazyImage(functools.partial(read_frame, index)) for index in range(frame_count))
    return to_sequence(frames, rate, frame_count)


def _parse_rows(data: bytes) -> Array:
    rows: list[list[float]] = []
    for number, line in enumerate(data.decode("utf-8-sig", "replace").splitlines(), 1):
        line = line.replace('"', "").strip()
        if not line.strip(",; \t") or line.startswith("#") or (not rows and HEADER.match(line)):
            continue
        # With another separator, a comma is a decimal comma.
        is_comma_separated = ";" not in line and (
            line.count(",") > len(line.split()) or ", " in line or ",\t" in line
        )
        cells = line.split(",") if is_comma_separated else re.split(r"\s*;\s*|\s+", line.replace(",", "."))
        try:
            row = list(map(float, cells[:7]))
        except ValueError:
            row = []
        if len(row) < 7 or not all(map(math.isfinite, row)):
            raise InputError(f"line {number} is not a detection in MOTChallenge's format, {COLUMNS}")
        if not (row[0].is_integer() and 0 <= row[0] <= MAX_FRAME):
            raise InputError(f"line {number}: the frame must be a whole number from 1 to {MAX_FRAME:,}")
        if min(row[4:6]) < 0 or max(map(abs, row[2:6])) > MAX_COORDINATE:
            raise InputError(
                f"line {number}: expected a box of positive size within {MAX_COORDINATE:,} pixels"
            )
        rows.append(row)
    if not rows:
        raise InputError("it has no detections")
    return np.array(rows)


def iter_lines(frame_index: int, objects: list[Detection]) -> Iterator[bytes]:
    for entry in objects:
        left, top, right, bottom = entry["box"]
        numbers = frame_index + 1, entry["track_id"], left, top, right - left, bottom - top, entry["score"]
        yield ",".join([*(format_number(round(number, 6)) for number in numbers), "-1,-1,-1\n"]).encode()
