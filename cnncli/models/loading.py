"""The types exchanged between a `Network` and the backend that loads it."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from cnncli.core.choices import Device, Precision, Size
from cnncli.core.errors import CnnError
from cnncli.core.strips import Array
from cnncli.models.model import ChannelAxis, Model


class Runtime(Protocol):
    """One compiled graph."""

    def __call__(self, image: Array, /, *others: Array) -> tuple[Array, ...]:
        """Map the input tensors to the output tensors. All have a batch axis."""


@dataclass(frozen=True)
class LoadOptions:
    """A model and the options for loading it."""

    model: Model
    size: Size = None
    precision: Precision = "exact"
    device: Device = "auto"
    layer: str | None = None  # the output layer for feature maps, or Grad-CAM's target layer
    is_grad_cam: bool = False
    is_prompt_graph: bool = False  # a prompted model's text tower or mask decoder
    streams: int = 1  # concurrent inference requests on the CPU
    batch_size: int | None = None  # --batch-size
    allows_cpu_fallback: bool = False  # allows a fallback to the CPU, because "auto" selected the GPU


class LoadedModel(NamedTuple):
    run: Runtime
    labels: tuple[str, ...] = ()  # the class names stored with the weights
    channel_axis: ChannelAxis | None = None  # of the first output, if it can be inferred from the graph
    accepts_batches: bool = False  # also a `RawBatch`; otherwise the batch axis has length 1


def create_model_changed_error(name: str) -> CnnError:
    return CnnError(f"the files of {name} changed during the run; run the command again")
