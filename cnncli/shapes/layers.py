"""The layer and summary records that every network source returns."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cnncli.core.errors import InputError, UsageError
from cnncli.core.geometry import Window

Shape = tuple[int, ...]
Formulas = tuple[tuple[str, str], ...]  # a quantity's name, and its formula with values substituted


class AxisField(NamedTuple):
    """A layer's receptive field along one axis of the input, in pixels."""

    size: float = 1
    stride: float = 1  # between neighboring cells
    start: float = 0  # of the first cell's field


ReceptiveField = tuple[AxisField, AxisField]  # rows and columns


@dataclass(frozen=True)
class Layer:
    name: str
    type: str
    output: Shape  # (height, width, channels) for feature maps; no batch axis
    params: int = 0
    macs: int = 0
    memory: int = 0  # bytes of its output, in float32
    window: Window | None = None
    receptive_field: ReceptiveField | None = None  # None after a global operation, such as a dense layer
    formulas: Formulas = ()
    blocks: tuple[str, ...] = ()  # the names of the enclosing blocks, outermost first
    uncounted: tuple[str, ...] = ()  # operations whose MACs are unknown
    note: str = ""
    groups: int = 1  # of a convolution; a depthwise one has one for each channel

    def as_json(self) -> dict[str, Any]:
        slides = (self.window.rows, self.window.columns) if self.window else None
        fields = self.receptive_field
        return {
            "name": self.name,
            "type": self.type,
            "output": list(self.output),
            "params": self.params,
            "macs": None if self.uncounted else self.macs,
            "receptive_field": [simplify_number(field.size) for field in fields] if fields else None,
            "stride": [simplify_number(field.stride) for field in fields] if fields else None,
            "groups": self.groups,
            "activation_bytes": self.memory,
            "window": slides
            and {
                "kernel": [slide.size for slide in slides],
                "stride": [slide.stride for slide in slides],
                "dilation": [slide.dilation for slide in slides],
                "padding": [[slide.before, slide.after] for slide in slides],
            },
        }


@dataclass(frozen=True)
class Summary:
    name: str
    input: Shape
    layers: tuple[Layer, ...]
    unused_params: int = 0  # for example, of branches that run only in training
    block_types: dict[str, str] = field(default_factory=dict)

    @property
    def params(self) -> int:
        return sum(layer.params for layer in self.layers) + self.unused_params

    @property
    def macs(self) -> int:
        """The multiply-accumulates of all operations whose cost is known."""
        return sum(layer.macs for layer in self.layers)

    def as_json(self) -> dict[str, Any]:
        return {
            "input": list(self.input),
            "params": self.params,
            "macs": self.macs,
            "layers": [layer.as_json() for layer in self.layers],
            "unused_params": self.unused_params,
            "uncounted": [
                {"layer": layer.name, "operation": operation}
                for layer in self.layers
                for operation in layer.uncounted
            ],
            "notes": [f"{layer.name} {layer.note}" for layer in self.layers if layer.note],
        }


class ShapeMismatchError(InputError):
    """A layer is incompatible with its input shape. `partial_summary` has the layers before it."""

    def __init__(self, message: str, partial_summary: Summary) -> None:
        super().__init__(message)
        self.partial_summary = partial_summary


def check_image(input: Shape | None) -> None:
    if input is not None and len(input) != 3:
        raise UsageError("the input must be HEIGHTxWIDTHxCHANNELS, such as 224x224x3 or 28x28x1")


def format_shape(shape: Shape) -> str:
    return "x".join(map(str, shape)) or "1"


def simplify_number(value: float) -> float:
    value = round(value, 4)
    return int(value) if value == int(value) else value
