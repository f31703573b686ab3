"""The value that moves through a chain: an image, and the results computed for it so far."""

from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from cnncli.core.geometry import Box, Sides
from cnncli.core.results import DepthMap, LabelMap, Result
from cnncli.core.strips import Strips
from cnncli.core.values import Raster

ResultType = TypeVar("ResultType")


class Frame(NamedTuple):
    image: Raster  # the input of the next model
    results: tuple[Result, ...] = ()  # of the models that have run on `image`, in order

    @property
    def output(self) -> Result:
        """The last stage's result, and so the input of the next filter."""
        return self.results[-1] if self.results else self.image

    @property
    def json_fields(self) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for result in self.results or (self.image,):
            fields |= result.json_fields
        return fields

    def find_result(self, result_type: type[ResultType]) -> ResultType | None:
        """Return the latest model result of `result_type`."""
        return next((result for result in reversed(self.results) if isinstance(result, result_type)), None)

    def with_result(self, result: Result) -> "Frame":
        return Frame(self.image, (*self.results, result))

    def with_output(self, output: Raster) -> "Frame":
        return Frame(self.image, (*self.results[:-1], output)) if self.results else Frame(output)

    def with_filtered(self, filtered: Raster) -> "Frame":
        """Return the frame after a filter. Label and depth maps keep `image`; other results replace it."""
        return self.with_output(filtered) if isinstance(filtered, LabelMap | DepthMap) else Frame(filtered)

    def materialize(self) -> "Frame":
        """Compute a lazy output now, for a caller that reads it several times."""
        output = self.output
        if not isinstance(output, Raster):
            return self
        return self.with_output(replace(output, values=Strips.from_array(output.values.to_array())))


class StageResult(NamedTuple):
    """An input or a stage's result, as one panel of a figure."""

    title: str
    frame: Frame
    blocks: Sides | None = None  # the size of its windows, if they tile its input
    crop_box: Box | None = None  # the part of its input that a classifier received
