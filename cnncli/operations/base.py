"""The interface between the pipeline and a command's computation."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, Self

from cnncli.core.frame import Frame, StageResult
from cnncli.core.values import InputLocation, Raster
from cnncli.options.record import StageOptions


class Companion(Protocol):
    """A second file for each input, such as its depth map."""

    @property
    def directory(self) -> str | None:
        """The directory in which the files pair with inputs by name, unless one file serves all."""

    def find_path(self, location: InputLocation) -> str | None: ...


class Dependencies(NamedTuple):
    """What an operation reads besides its input and its options. No output may replace any of it."""

    paths: tuple[str, ...] = ()  # kernel and model files, whose digests enter the resume key
    get_content: Callable[[], tuple[object, ...]] = tuple  # plain values that enter it too; may download
    label_paths: tuple[str, ...] = ()  # whose parsed content is in `get_content`
    companion: Companion | None = None


class Operation(ABC):
    result_type: type = Raster
    is_gray = False  # whether it uses only the grayscale image
    is_stateful = False  # whether a frame's result depends on the frames before it
    is_tracker = False  # whether it ends in the pipeline's ordered stage
    reads_masks = False  # whether it takes the previous stage's mask, beside the chain's input
    reads_regions = False  # whether it takes a large image tile by tile
    batch_size = 1
    title = "result"  # of its panel in a figure
    hint: str | None = None  # a line for the summary

    @abstractmethod
    def apply(self, frames: Sequence[Frame]) -> list[Frame]: ...

    @property
    def dependencies(self) -> Dependencies:
        return Dependencies()

    def describe_result(self, frame: Frame) -> StageResult:
        """Return what a figure shows of `frame`, which is this operation's output."""
        return StageResult(self.title, frame)

    def configure_for_job(self, image_count: int, concurrency: int) -> Self:
        """Return the operation set up for `image_count` images, with `concurrency` of them in progress."""
        return self


class FilterOperation(Operation):
    """A function of the previous stage's output."""

    @abstractmethod
    def filter_raster(self, raster: Raster) -> Raster: ...

    def apply(self, frames: Sequence[Frame]) -> list[Frame]:
        filtered = []
        for frame in frames:
            assert isinstance(frame.output, Raster)
            filtered.append(frame.with_filtered(self.filter_raster(frame.output)))
        return filtered


def build_operation(command: str, options: StageOptions) -> Operation:
    module = importlib.import_module(f"cnncli.operations.{command.replace('-', '_')}")
    operation: Operation = module.build(options)
    return operation
