"""The input and output of an ONNX graph."""

from dataclasses import dataclass

from cnncli.models.blueprint import Blueprint
from cnncli.models.model import ChannelAxis, OutputType

OWN_PRODUCER = "cnn train"


@dataclass(frozen=True)
class Signature:
    input: str
    dtype: str  # of the input, as NumPy names it
    axes: str  # of the input, such as "NCHW"
    lengths: list[int | None]  # along those axes, where they are fixed
    input_quantization: list[float] | None  # scale and zero point
    output: str
    output_quantization: list[float] | None
    output_type: OutputType | None  # None if it cannot be inferred from the graph
    channel_axis: ChannelAxis | None
    is_portable: bool  # whether OpenVINO computes the results that the ONNX standard specifies
    own_features: str | None  # in a graph from `cnn train`, the tensor between the backbone and the head
    data_files: list[str]  # external weights, relative to the graph's directory
    blueprint: Blueprint | None = None

    @property
    def is_own_large_graph(self) -> bool:
        """Whether it is a large graph from `cnn train`, which is known to run right in OpenVINO."""
        return bool(self.own_features or (self.blueprint and self.blueprint["kind"] == "student"))

    def get_axis_length(self, axis: str) -> int | None:
        """Return the input's length along `axis`: None if it is dynamic, and 1 if the axis is absent."""
        return self.lengths[self.axes.index(axis)] if axis in self.axes else 1

    @property
    def has_pixel_input(self) -> bool:
        """Whether the input is the 8-bit image itself, which the graph then normalizes."""
        return self.dtype == "uint8" and not self.input_quantization
