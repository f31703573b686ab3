"""`depth`: relative inverse depth or, given known distances, depth in metres."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cnncli.analysis.depth_fit import fit_line
from cnncli.core.camera import Lens
from cnncli.core.errors import ImageSizeError, UsageError
from cnncli.core.frame import Frame
from cnncli.core.results import METRES, DepthMap
from cnncli.core.strips import Array, Strips
from cnncli.core.values import Kind, Raster
from cnncli.models.predictor import predict
from cnncli.models.tasks.depth import DepthEstimator
from cnncli.operations.depth_source import DepthSource
from cnncli.operations.models import ModelOperation, create_network, list_images
from cnncli.options.models import DepthOptions

Point = tuple[float, float, float]  # x, y and metres

NUMBER = r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*"
POINT = re.compile(rf"{NUMBER},{NUMBER}={NUMBER}m?\s*", re.IGNORECASE)
MIN_KNOWN_METRES, MAX_KNOWN_METRES = 1e-9, 1e9
MAX_SAMPLES_PER_AXIS = 200  # for estimating a map's value range


@dataclass(frozen=True)
class Depth(ModelOperation):
    points: tuple[Point, ...]
    sensor: DepthSource | None
    lens: Lens
    result_type = DepthMap

    @property
    def depth_source(self) -> DepthSource | None:
        return self.sensor

    @property
    def title(self) -> str:  # type: ignore[override]
        return f"depth, by {self.model_name}"

    @property
    def is_metric(self) -> bool:
        return bool(self.points or self.sensor) or self.network.model.depth_unit == METRES

    def compute_results(self, frames: Sequence[Frame]) -> list[DepthMap]:
        # This precedes inference, so that an invalid map fails early.
        known_batch = [self._get_known_points(frame.image) for frame in frames]
        depth_maps = predict(DepthEstimator(self.network), list_images(frames))
        results = []
        for frame, depth_map, known in zip(frames, depth_maps, known_batch, strict=True):
            context = frame.image.context
            camera = self.lens.get_camera(depth_map.size, context.camera)
            depth_map = replace(depth_map, context=context._replace(camera=camera))
            results.append(_convert_to_metres(depth_map, *known) if known else depth_map)
        return results

    def _get_known_points(self, raster: Raster) -> tuple[Array, Array, Array] | None:
        """Return the rows, columns and distances of the known points, or None without --known."""
        height, width = raster.values.shape[:2]
        if self.sensor:
            metres = self.sensor.read_metres(raster)
            rows, columns = np.nonzero(np.isfinite(metres) & (metres >= MIN_KNOWN_METRES))
            return (
                (2 * rows + 1) * height // (2 * metres.shape[0]),
                (2 * columns + 1) * width // (2 * metres.shape[1]),
                metres[rows, columns],
            )
        for x, y, _ in self.points:
            if not (0 <= round(x) < width and 0 <= round(y) < height):
                raise ImageSizeError(f"--known {x:g},{y:g} is outside the image, which is {width}x{height}")
        xs, ys, distances = np.reshape(self.points, (-1, 3)).T
        return (ys.round().astype(int), xs.round().astype(int), distances) if self.points else None


def build(options: DepthOptions) -> Depth:
    points, sensor = _parse_known(options.known, options.depth_unit)
    if options.depth_unit is not None and not sensor:
        raise UsageError("--depth-unit is for the depth map of --known; typed points are always in metres")
    return Depth(
        create_network("depth", options), points, sensor, Lens.from_options(options.camera, options.fov)
    )


def _convert_to_metres(relative: DepthMap, rows: Array, columns: Array, metres: Array) -> DepthMap:
    values = relative.values.to_array()
    if relative.kind is Kind.DEPTH:
        values = 1 / np.maximum(values, values.max() / 1e4)
    sample = values[
        :: 1 + len(values) // MAX_SAMPLES_PER_AXIS, :: 1 + values.shape[1] // MAX_SAMPLES_PER_AXIS
    ]
    line, fit = fit_line(values[rows, columns], metres, float(np.ptp(np.percentile(sample, (1, 99)))))
    fitted = Strips.from_array(Strips.from_array(values).map(line.to_metres).to_array())
    return replace(relative, values=fitted, kind=Kind.DEPTH, unit=METRES, fit=fit)


def _parse_known(known: Any, unit: str | float | None) -> tuple[tuple[Point, ...], DepthSource | None]:
    if isinstance(known, Mapping):
        known = [f"{x},{y}={metres}" for (x, y), metres in known.items()]
    arguments: Any = [known] if isinstance(known, str | os.PathLike) else known
    if arguments is None:
        return (), None
    if not (
        type(arguments) in (list, tuple)
        and all(isinstance(argument, str | os.PathLike) for argument in arguments)
    ):
        return (), DepthSource.from_option("--known", known, unit)
    # An argument with "=" or only digits is a point, perhaps malformed, unless a file has that name.
    if len(arguments) == 1 and (
        os.path.exists(arguments[0]) or not re.search(r"=|^[\d\s,.]*$", os.fspath(arguments[0]))
    ):
        return (), DepthSource.from_option("--known", arguments[0], unit)
    points = tuple(map(_parse_point, map(os.fspath, arguments)))
    if len({point[:2] for point in points}) < max(2, len(points)):
        raise UsageError(
            "--known needs two points or more, each at its own pixel, to fix a scale and an offset"
        )
    if len({metres for *_, metres in points}) == 1:
        raise UsageError("the --known points are all at one distance; add a nearer or a farther one")
    return points, None


def _parse_point(text: str) -> Point:
    match = POINT.fullmatch(text)
    x, y, metres = map(float, match.groups()) if match else (0, 0, 0)
    if not (0 < metres < np.inf and np.isfinite([x, y]).all()):
        raise UsageError(
            f"--known {text}: expected X,Y=METRES above 0, such as 100,470=2.3; or a single file"
        )
    if not MIN_KNOWN_METRES <= metres <= MAX_KNOWN_METRES:
        raise UsageError(f"--known {text}: METRES must be from {MIN_KNOWN_METRES:g} to {MAX_KNOWN_METRES:g}")
    return x, y, metres
