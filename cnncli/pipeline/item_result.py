"""The status and statistics of one processed input, or of one of its frames."""

import math
import os
from dataclasses import dataclass, field
from typing import Any

from cnncli.core.errors import InputError
from cnncli.core.frame import Frame
from cnncli.core.rendered_image import Scale
from cnncli.pipeline.naming import CROP_LIST, WorkItem
from cnncli.render.masks import SummaryLine


@dataclass
class ItemResult:
    """An input with several frames yields one per frame, and then a total."""

    item: WorkItem
    error: InputError | None = None
    is_kept: bool = False  # whether all of it is from an earlier run
    edited: int = 0  # the number of modified files that --resume kept
    shape: tuple[int, ...] = ()
    scale: Scale | None = None
    out_of_range_count: int = 0
    crop_count: int = 0
    json_fields: dict[str, Any] = field(default_factory=dict)
    annotations: dict[str, Any] | None = None  # only with `Job.collected_format`
    summary: tuple[SummaryLine, ...] = ()
    result: Frame | None = None  # only with `Job.keeps_result`
    has_unused_frames: bool = False
    frames_written: int | None = None  # only in a total
    frames_failed: int = 0
    # For one frame:
    frame: int | None = None
    seconds: float = 0
    is_still: bool = False  # the first image on a pipe, before it is known whether others follow
    frames_expected: int | None = None
    totals: dict[str, Any] = field(default_factory=dict)  # the counts of `track` so far
    fails_input: bool = False  # whether the later frames would have the same error

    @classmethod
    def from_kept_item(cls, item: WorkItem) -> "ItemResult":
        return cls(item, is_kept=True, edited=int(item.kept == "edited"), json_fields=item.kept_rows or {})

    def add_frame(self, frame: "ItemResult") -> None:
        """Accumulate `frame` into this total."""
        # A video is one file, however many frames it has.
        self.edited = self.edited + frame.edited if self.item.frames_directory else frame.edited
        self.out_of_range_count += frame.out_of_range_count
        self.crop_count += frame.crop_count
        self.is_kept &= frame.is_kept
        self.json_fields = frame.totals
        if frame.error:
            self.frames_failed += 1
        elif frame.shape:  # it was written to -o
            self.frames_written = (self.frames_written or 0) + 1
            self.shape, self.summary = frame.shape, frame.summary  # only frame 0 has a summary

    @property
    def output(self) -> str:
        return os.path.join(self._path.removesuffix(CROP_LIST), "") if self.item.has_crops else self._path

    @property
    def _path(self) -> str:
        item = self.item
        if item.members and self.frame is not None:
            return item.members[self.frame].destination
        if item.frames_directory and self.frame is not None:
            return item.get_frame_path(self.frame)
        if item.frames_directory and self.frames_written is not None:
            return item.frames_directory
        return item.destination

    def has_json_line(self, runs_model: bool) -> bool:
        """Return whether this gets a JSON line: one per frame for a model, one per input for a filter."""
        if self.frame is not None:
            return runs_model or bool(self.error)
        return bool(self.error or self.json_fields) or self.frames_written is None or not runs_model

    def as_json(self) -> dict[str, Any]:
        line: dict[str, Any] = {"input": self.item.source.path}
        if self.frame is not None:
            line |= {"frame": self.frame, "time": self.seconds}
            if members := self.item.source.members:
                line["file"] = members[self.frame].path
        if self.error:
            return line | {"error": str(self.error)}
        if self.item.format:
            line["output"] = self.output
            line |= {"kept": True} if self.is_kept else {"shape": list(self.shape)}
        if self.item.has_crops and not self.is_kept:
            line["crops"] = self.crop_count
        if self.edited:
            line["edited"] = True
        if self.frames_written is not None and self.item.format:
            line["frames"] = self.frames_written
        elif self.scale:
            line["range"] = [end if end < math.inf else None for end in sorted(self.scale.ends)]
        if self.out_of_range_count:
            line["out_of_range"] = self.out_of_range_count
        return line | self.json_fields
