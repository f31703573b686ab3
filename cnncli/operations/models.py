"""The base class of the operations that run a network."""

import os
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from typing import Self

from cnncli.core.errors import UsageError
from cnncli.core.frame import Frame, StageResult
from cnncli.core.pixels import to_lazy_levels, to_levels
from cnncli.core.results import LabelMap, Result
from cnncli.core.strips import Array, Strips
from cnncli.core.values import Raster, RegionRaster
from cnncli.models.model import Hub, TaskName
from cnncli.models.network import Network
from cnncli.models.sources.checkpoints import compute_fingerprint
from cnncli.operations.base import Dependencies, Operation
from cnncli.operations.depth_source import DepthSource
from cnncli.options.models import ModelOptions
from cnncli.render.views import get_model_input

MIN_TILE_SIDE = 32


@dataclass(frozen=True)
class ModelOperation(Operation):
    network: Network

    @abstractmethod
    def compute_results(self, frames: Sequence[Frame]) -> Sequence[Result]: ...

    def apply(self, frames: Sequence[Frame]) -> list[Frame]:
        # After another model, the image is converted already.
        frames = [frame if frame.results else Frame(to_model_image(frame.image)) for frame in frames]
        results = self.compute_results(frames)
        return [frame.with_result(result) for frame, result in zip(frames, results, strict=True)]

    @property
    def model_name(self) -> str:
        """The name without the directories of a user's own model."""
        return os.path.basename(os.path.normpath(self.network.model.name))

    @property
    def batch_size(self) -> int:  # type: ignore[override]
        return self.network.max_batch_size

    @property
    def depth_source(self) -> DepthSource | None:
        return None

    @property
    def dependencies(self) -> Dependencies:
        label_set, depth_source = self.network.label_set, self.depth_source
        paths = self.network.files + (depth_source.files if depth_source else ())
        label_paths = (label_set.path,) if label_set.path else ()
        return Dependencies(paths, self._get_content, label_paths, depth_source)

    def _get_content(self) -> tuple[object, ...]:
        depth_content = [self.depth_source.hash_array()] if self.depth_source else []
        return *get_network_content(self.network), *depth_content

    def describe_crop(self, frame: Frame) -> StageResult:
        """Add a classifier's crop to the figure. A single row, as of MNIST in CSV, has none."""
        image = frame.image
        crop_box = self.network.get_crop_box(image.values.to_array()) if image.size[0] > 1 else None
        return StageResult(self.title, frame, crop_box=crop_box)

    def configure_for_job(self, image_count: int, concurrency: int) -> Self:
        return replace(self, network=self.network.configure_for_job(image_count, concurrency))


@dataclass(frozen=True, kw_only=True)
class SegmentOperation(ModelOperation):
    """The base of the operations of `segment`."""

    is_soft: bool = False

    @property
    def result_type(self) -> type:  # type: ignore[override]
        return Raster if self.is_soft else LabelMap

    @property
    def title(self) -> str:  # type: ignore[override]
        return f"classes, by {self.model_name}"


def check_tile_side(side: int | None) -> None:
    if side is not None and side < MIN_TILE_SIDE:
        raise UsageError(f"--tile {side}: expected at least {MIN_TILE_SIDE} pixels")


def get_network_content(network: Network) -> list[object]:
    """Return what identifies `network` in a resume key, besides its options and its local files."""
    model = network.model
    content: list[object] = [model.architecture, network.label_set.names, network.label_set.colors]
    if isinstance(model.source, Hub) and not model.source.sha256:  # its owner may publish new weights
        content += [compute_fingerprint(model.source), astuple(model.preprocess_config)]
    return content


def create_network(task: TaskName | tuple[TaskName, ...], options: ModelOptions) -> Network:
    return Network.from_options(
        task,
        options.model,
        options.weights,
        options.size,
        options.precision,
        options.device,
        options.labels,
        options.batch_size,
    )


def list_images(frames: Sequence[Frame]) -> list[Array]:
    return [frame.image.values.to_array() for frame in frames]


def to_model_image(raster: Raster) -> Raster:
    """Convert to what a network receives: gray or RGB on 0..255, with all the precision of `raster`."""
    if isinstance(raster, RegionRaster) and raster.range:
        levels = to_lazy_levels(raster.values, *raster.range)
    else:
        pixels, (black, white) = get_model_input(raster)
        levels = Strips.from_array(to_levels(pixels, black, white))
    return Raster(
        levels,
        is_rgb=levels.channels == 3,
        profile=raster.profile,
        alpha=raster.alpha,
        context=raster.context,
    )
