"""Counting and measuring objects. The keywords are the fields in `options/analysis.py`."""

import os
from collections.abc import Iterable
from typing import Any, NamedTuple

from cnncli.api.batch import PathLike, run
from cnncli.api.inputs import ImageLike, create_operation, open_image
from cnncli.api.results import Drawable, Provenance, RegionList
from cnncli.core.errors import UsageError
from cnncli.core.frame import Frame
from cnncli.core.results import Detection, Detections
from cnncli.core.values import InputLocation
from cnncli.io.read import read_file_bytes
from cnncli.masks.reader import MaskReader


class Tracks(NamedTuple):
    frames: list[list[Detection]]  # the objects of each frame, with their "track_id"
    counts: dict[str, int]  # of distinct objects, by label
    lines: list[dict[str, int]]  # "forward" and "backward"
    zones: list[dict[str, int]]  # "inside" at the end, and "total"


def track(frames: PathLike | Iterable[PathLike], output: PathLike | None = None, **options: Any) -> Tracks:
    """Follow objects through one sequence, and count them.

    Args:
        frames: A video, a directory or a list of image files, or detections in MOTChallenge's format.
        output: As `-o`.
        **options: Those of `detect` and `run`. `line` and `zone` take a tuple of numbers, or a list of them.

    Returns:
        The objects of all `frames`, and the `counts` by label, of `lines` and of `zones`.
    """
    *results, total = run("track", frames, output, **options) or [{}]
    if "counts" not in total or any("counts" in result for result in results):
        raise UsageError("track() takes one sequence; for several, use run()")
    return Tracks([result["objects"] for result in results], total["counts"], total["lines"], total["zones"])


def measure(mask: ImageLike, *, image: "ImageLike | None" = None, **options: Any) -> RegionList:
    """Measure each connected region of a mask, or each instance, as scikit-image's `regionprops` does.

    Args:
        mask: A path, an array of ids or booleans, or a result of `segment`, or of `detect` with `masks`.
        image: The image whose mean is measured. A result has its own.
        **options: `classes`, `min_area`, `split` and `pixel_size`, as for the command.

    Returns:
        A list of {"label", "area", "centroid", "box", "perimeter", "major_axis", "minor_axis", "orientation",
        "mean"}, with its `unit`. It is saved and drawn as the numbered regions.
    """
    if isinstance(mask, Drawable):
        frame, paths, *_ = mask._get_provenance()
        if isinstance(frame.output, Detections) and frame.output.masks is None and len(frame.output):
            raise UsageError("measure needs masks; pass masks=True to detect")
    elif isinstance(mask, str | os.PathLike):
        with read_file_bytes(os.fspath(mask)) as data:
            frame = Frame(
                MaskReader().read(data).with_context(location=InputLocation.from_path(os.fspath(mask)))
            )
        paths = (os.path.abspath(mask),)
    else:
        frame, paths, *_ = open_image(mask, False, None)
    if image is not None and not isinstance(image, str | os.PathLike):
        image = open_image(image, False, None).frame.image  # type: ignore[assignment]
    operation = create_operation("measure", options | {"image": image})
    (frame,) = operation.apply([frame])
    return RegionList(Provenance(frame, paths + operation.dependencies.paths, title=operation.title))
