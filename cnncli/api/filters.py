"""The filters, as functions of one image. Their keywords are the fields in `options/filters.py`."""

import os
from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike

from cnncli.api.inputs import (
    ImageLike,
    InputRange,
    apply_command,
    apply_operation,
    create_operation,
    document_options,
)
from cnncli.api.results import Provenance, ResultArray
from cnncli.core.context import get_context, use_context
from cnncli.core.pixels import get_float_type
from cnncli.core.values import Kind
from cnncli.filters.convolution import Correlation
from cnncli.filters.correlation import is_matrix_product
from cnncli.operations.filters import WindowFilter

Kernel = ArrayLike | str | os.PathLike[str]


@document_options("sobel")
def sobel(image: ImageLike, *, input_range: InputRange = None, **options: Any) -> ResultArray:
    """Compute the signed derivative of the grayscale image.

    Args:

    Returns:
        Height x width, in float32; or in float64 for an input that float32 cannot hold.

    >>> sobel([[3, 3, 5, 5, 2, 2]]).tolist()
    [[0.0, 2.0, 2.0, -3.0, -3.0, 0.0]]
    """
    return _to_floats(apply_command("sobel", image, input_range, options))


@document_options("gradient-magnitude")
def gradient_magnitude(image: ImageLike, *, input_range: InputRange = None, **options: Any) -> ResultArray:
    """Compute sqrt(dx^2 + dy^2) of the grayscale image.

    Args:

    >>> gradient_magnitude([[0, 3], [4, 7]]).tolist()
    [[5.0, 5.0], [5.0, 5.0]]
    """
    return _to_floats(apply_command("gradient-magnitude", image, input_range, options))


@document_options("edges")
def edges(image: ImageLike, *, input_range: InputRange = None, **options: Any) -> ResultArray:
    """Detect edges: with a small network in a photo, and with Canny's method in text and line art.

    Args:

    Returns:
        Height x width in uint8: 255 on an edge, and 0 elsewhere. With `soft`, probabilities in float32.

    >>> edges([[0, 0, 90, 90]], threshold=50).tolist()
    [[0, 255, 255, 0]]
    """
    provenance = apply_command("edges", image, input_range, options)
    result = provenance.frame.image
    if result.kind is Kind.MASK:
        return ResultArray.from_values(result.values.to_array(), provenance)
    return _to_floats(provenance)


@document_options("correlate")
def correlate(
    image: ImageLike, kernel: Kernel, *, input_range: InputRange = None, **options: Any
) -> ResultArray:
    """Cross-correlate, as a CNN does: out[i, j] = sum of k[u, v] x[i + u, j + v].

    `kernel` may be an array. `stride`, `dilation` and `padding` also take (rows, columns).

    Args:

    Returns:
        The sums, in float32; or in float64 for an input that float32 cannot hold.

    >>> correlate([[0, 0, 1, 0, 0]], [[1, 2]]).tolist()
    [[0.0, 2.0, 1.0, 0.0, 0.0]]
    """
    return _apply_kernel("correlate", image, input_range, options | {"kernel": kernel})


@document_options("convolve")
def convolve(
    image: ImageLike, kernel: Kernel, *, input_range: InputRange = None, **options: Any
) -> ResultArray:
    """Convolve: `correlate` with the kernel flipped by 180 degrees.

    Args:

    >>> convolve([[0, 0, 1, 0, 0]], [[1, 2, 3]]).tolist()
    [[0.0, 1.0, 2.0, 3.0, 0.0]]
    """
    return _apply_kernel("convolve", image, input_range, options | {"kernel": kernel})


@document_options("pool")
def pool(image: ImageLike, *, input_range: InputRange = None, **options: Any) -> ResultArray:
    """Compute the maximum, average or sum of each window. Sizes also take (rows, columns).

    Args:

    Returns:
        One value for each complete window, in float32; or in float64 for an input that float32 cannot hold.

    >>> pool([[1, 1, 2, 4], [5, 6, 7, 8]]).tolist()
    [[6.0, 8.0]]
    """
    return _to_floats(apply_command("pool", image, input_range, options))


def _to_floats(provenance: Provenance) -> ResultArray:
    floats = provenance.frame.image.values.map(lambda strip: strip.astype(get_float_type(strip), copy=False))
    return ResultArray.from_values(floats.to_array(), provenance)


def _apply_kernel(
    command: str, image: ImageLike, input_range: InputRange, options: dict[str, Any]
) -> ResultArray:
    operation = create_operation(command, options)
    assert isinstance(operation, WindowFilter) and isinstance(operation.filter, Correlation)
    if not is_matrix_product(operation.filter.kernel):
        return _to_floats(apply_operation(operation, image, input_range))
    # In a host program, BLAS has its own thread pool, which ours would compete with.
    with use_context(replace(get_context(), threads=1)):
        return _to_floats(apply_operation(operation, image, input_range))
