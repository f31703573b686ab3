"""The state of one image in the pipeline."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from cnncli.core.frame import Frame
from cnncli.core.values import Raster
from cnncli.io.frames import SourceFrame
from cnncli.pipeline.item_result import ItemResult
from cnncli.pipeline.job import Output
from cnncli.pipeline.output import Encoded
from cnncli.pipeline.records.overwrite_policy import Target
from cnncli.render.draw import Style

if TYPE_CHECKING:
    from cnncli.core.frame_state import FrameState
    from cnncli.pipeline.ranges import RangeSmoother
    from cnncli.render.figures.page import Page


class Sink(Protocol):
    """The writer of one output. See `sinks.py`."""

    output: Output
    smoother: "RangeSmoother | None"

    def plan(self, frame_index: int | None) -> Target | None:
        """Return the file for a frame, or for a still if `frame_index` is None. Return None to skip it."""

    def write(self, task: "Task", delivery: "Delivery") -> None:
        """Receive each planned frame that is not kept, in order, also if it failed."""


@dataclass
class Delivery:
    """One task's result for one sink. The pipeline's steps fill in the fields in this order."""

    sink: Sink
    target: Target
    style: Style
    frame: Frame | None = None
    page: "Page | None" = None  # a figure, which is written instead of `frame`
    encoded: Encoded | None = None

    @property
    def is_written(self) -> bool:
        return bool(self.target.item.format) and not self.target.decision.kept


@dataclass
class Task:
    item_result: ItemResult
    read: Callable[[], Raster]
    deliveries: list[Delivery]
    source_frame: SourceFrame | None = None  # None for a still
    state: "FrameState | None" = None
    is_skipped: bool = False  # whether --resume keeps all of it, and no later frame depends on it
    filter_planes: Callable[[Any], Any] | None = None  # the whole chain, for a video frame's YUV planes
    image: Raster | None = None  # the decoded input
    history: list[Frame] | None = None  # of the chain, while it waits for the tracker
