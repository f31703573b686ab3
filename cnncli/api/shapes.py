"""The sizes of a network's layers, as a function."""

import os
import shutil
from typing import TYPE_CHECKING

from cnncli.shapes.layers import Shape, Summary
from cnncli.shapes.sources import summarize_network
from cnncli.shapes.tables import render

if TYPE_CHECKING:
    from torch import nn


class ShapeTable(Summary):
    """A network's `layers`, `params` and `macs`. It prints as the table of `cnn shapes`."""

    def __repr__(self) -> str:
        return render(self, "table", width=shutil.get_terminal_size().columns).rstrip("\n")

    def _repr_markdown_(self) -> str:
        return render(self, "markdown")


def layer_shapes(
    network: "str | os.PathLike[str] | nn.Module", input: Shape | str | None = None
) -> ShapeTable:
    """Compute the output shape, parameter count and MACs of every layer of a network.

    Args:
        network: A PyTorch module, or anything that `cnn shapes` takes: a name, a file, or layer notation.
        input: (height, width, channels). Optional for a named network, or one with a fixed input shape.

    >>> layer_shapes("conv3-64 pool2", (224, 224, 3)).layers[-1].output
    (112, 112, 64)
    """
    return ShapeTable(**vars(summarize_network(network, input)))
