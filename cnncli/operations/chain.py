"""A sequence of operations, as joined by `then`."""

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from cnncli.core.errors import UsageError
from cnncli.core.frame import Frame
from cnncli.core.regions import Regions
from cnncli.core.results import Classification, DepthMap, Detections
from cnncli.core.values import Raster
from cnncli.operations.base import Companion, FilterOperation, Operation
from cnncli.render.views import apply_class_selection

REGION_COLUMNS = (
    *("label", "area", "x", "y", "x0", "y0", "x1", "y1"),
    *("perimeter", "major_axis", "minor_axis", "orientation", "mean", "unit", "number"),
)

History = list[Frame]  # one frame as the input, and then after each stage


@dataclass(frozen=True)
class Chain:
    """A filter's result is lazy, so a chain of filters runs strip by strip, and holds no whole image."""

    operations: tuple[Operation, ...]

    def apply(self, images: Sequence[Raster], reused_stages: Collection[int] = ()) -> list[History]:
        """Run a batch through all stages. The results of `reused_stages` are materialized, not lazy."""
        histories = [[Frame(image)] for image in images]
        for index, operation in enumerate(self.operations):
            frames = [history[-1] for history in histories]
            if index and operation.reads_masks:
                frames = [
                    Frame(image, frame.results or (frame.image,))
                    for image, frame in zip(images, frames, strict=True)
                ]
            elif index:
                frames = [prepare_input(frame, operation) for frame in frames]
            for history, frame in zip(histories, operation.apply(frames), strict=True):
                if self.result_types[index] is Detections and not isinstance(frame.output, Detections):
                    raise UsageError("a filter between detect and classify discards the objects; remove it")
                history.append(frame.materialize() if index in reused_stages else frame)
        return histories

    @functools.cached_property
    def result_types(self) -> list[type]:
        """Each stage's type of result. `classify` after `detect` adds to the objects."""
        types: list[type] = []
        for operation in self.operations:
            classifies_objects = operation.result_type is Classification and Detections in types
            types.append(Detections if classifies_objects else operation.result_type)
        return types

    @functools.cached_property
    def columns(self) -> tuple[str, ...]:
        """The columns of the rows that the last stage prints, if it prints any."""
        if self.result_types[-1] is Classification:
            return "label", "probability"
        if self.result_types[-1] is Regions:
            return REGION_COLUMNS
        if self.result_types[-1] is not Detections:
            return ()
        columns = ["label", "score", "x0", "y0", "x1", "y1"]
        detect_index = max(
            index
            for index, stage in enumerate(self.operations)
            if stage.result_type is Detections and not stage.is_tracker
        )
        depth_stages = [stage for stage in self.operations[:detect_index] if stage.result_type is DepthMap]
        has_metres = bool(depth_stages) and getattr(depth_stages[-1], "is_metric", False)
        if has_metres or self.operations[detect_index].dependencies.companion:
            columns.append("distance")
        if self.operations[-1].result_type is Classification:
            columns += ["top_label", "top_probability"]
        return (*columns, "track_id") if self.is_tracking else tuple(columns)

    @property
    def is_tracking(self) -> bool:
        return self.operations[-1].is_tracker

    @functools.cached_property
    def runs_model(self) -> bool:
        return not all(isinstance(operation, FilterOperation) for operation in self.operations)

    @property
    def is_stateful(self) -> bool:
        return any(operation.is_stateful for operation in self.operations)

    @property
    def batch_size(self) -> int:
        return 1 if self.is_stateful else max(operation.batch_size for operation in self.operations)

    @functools.cached_property
    def companions(self) -> list[Companion]:
        return [source for stage in self.operations if (source := stage.dependencies.companion)]

    @property
    def input_paths(self) -> list[str]:
        """The files that the stages read, without those in a companion directory."""
        dependencies = [operation.dependencies for operation in self.operations]
        return [path for dependency in dependencies for path in (*dependency.paths, *dependency.label_paths)]

    def configure_for_job(self, image_count: int, concurrency: int) -> "Chain":
        return Chain(
            tuple(operation.configure_for_job(image_count, concurrency) for operation in self.operations)
        )


def prepare_input(frame: Frame, operation: Operation) -> Frame:
    """Convert `frame` to the values that the previous stage would write to an .npy pipe."""
    if frame.results and not isinstance(operation, FilterOperation):
        return frame  # a model after a model receives the same image
    assert isinstance(frame.output, Raster)
    output = apply_class_selection(frame.output)
    return frame.with_output(replace(output, values=output.exact))
