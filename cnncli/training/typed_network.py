"""`train classify -m LAYERS`: a network in the notation of `cnn shapes`, checked against the data."""

import math
import os
from dataclasses import dataclass, replace

from cnncli.core.context import get_reporter
from cnncli.core.errors import UsageError
from cnncli.core.notation import LayerSpec, name_layers, parse_layer, parse_named_layers
from cnncli.models.paper_architectures import PAPER_ARCHITECTURES
from cnncli.shapes.layers import Shape, Summary, format_shape
from cnncli.shapes.sequential import summarize_layers
from cnncli.shapes.sources import find_paper_architecture, read_layers

MAX_PARAMETERS = 150_000_000  # an ONNX file holds 2 GB


@dataclass(frozen=True)
class TypedNetwork:
    specs: list[LayerSpec]
    is_built_in: bool = False

    @classmethod
    def from_option(cls, model: str) -> "TypedNetwork | None":
        """Return None if `model` names a pretrained backbone."""
        if name := find_paper_architecture(model):
            *hidden, last = parse_named_layers(PAPER_ARCHITECTURES[name][1])
            relu = parse_layer("relu")  # the papers' tables leave out the activations
            return cls(
                [*(layer for spec in hidden for layer in ([spec, relu] if spec.units else [spec])), last],
                True,
            )
        if model.lower().endswith(".onnx") or os.path.isdir(model):
            return None
        specs = read_layers(model)
        return cls(specs) if specs else None

    def fit_to_data(self, input_shape: Shape, class_count: int) -> tuple[list[LayerSpec], Summary]:
        """Return the named layers and their sizes. Raise if they do not fit the input or the classes."""
        specs = name_layers(self.specs)
        if self.is_built_in and specs[-1].units != class_count:
            specs[-1] = replace(parse_layer(f"fc{class_count}"), name=specs[-1].name)
            get_reporter().log_message(f"{specs[-1].name} gets {class_count} outputs, one for each class")
        summary = summarize_layers("Your network", specs, input_shape)
        for spec in specs:
            if spec.type == "step":
                raise UsageError(
                    f"{spec.name} has no gradient, so nothing before it can learn; use sigmoid or relu"
                )
            if (
                spec.type.endswith("pool")
                and spec.window
                and 2 * spec.window.rows.before > spec.window.rows.size
            ):
                raise UsageError(f"{spec.name} has a padding of more than half its window")
        output = summary.layers[-1].output
        if math.prod(output) != class_count or output[-1] != class_count:
            name = next((spec.name for spec in reversed(specs) if spec.units or spec.window), specs[-1].name)
            raise UsageError(
                f"{name} outputs {format_shape(output)} values, but the data set has {class_count} classes; "
                f"end the network with fc{class_count}"
            )
        if not 0 < summary.params <= MAX_PARAMETERS:
            raise UsageError(
                f"the network has {summary.params:,} parameters; expected 1 to {MAX_PARAMETERS:,}"
            )
        return specs, summary
