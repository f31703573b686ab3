"""`correlate`: cross-correlation, which applies a kernel without flipping it."""

import os
import re
from dataclasses import replace
from typing import TYPE_CHECKING

from cnncli.core.errors import InputError, UsageError
from cnncli.core.parsing import parse_padding, parse_pair
from cnncli.core.strips import Array
from cnncli.core.text import strip_directories
from cnncli.filters.convolution import Correlation
from cnncli.filters.kernels import KERNELS, is_layer_name
from cnncli.operations.filters import WindowFilter
from cnncli.options.filters import CorrelateOptions

if TYPE_CHECKING:
    from cnncli.models.learned_kernels import LearnedKernel

DEFAULT_WINDOWS = (
    (1, "same"),
    ("1", "same"),
)  # the default stride and padding, from Python and from the shell


def build(options: CorrelateOptions, flip: bool = False) -> WindowFilter:
    kernel = os.fspath(options.kernel) if isinstance(options.kernel, os.PathLike) else options.kernel
    learned = None
    name = "a kernel"
    weights = kernel
    if isinstance(kernel, str):
        learned = _load_learned_kernel(kernel)
        name = " ".join(strip_directories(kernel).split())
        weights = learned.dense if learned else _read_kernel(kernel)
    correlation = Correlation.from_options(
        weights,
        flip=flip,
        padding=parse_padding(options.padding),
        border=options.border,
        stride=parse_pair("--stride", options.stride),
        dilation=parse_pair("--dilation", options.dilation),
        bias=_read_bias(options.bias) if isinstance(options.bias, str) else options.bias,
        activation=options.activation,
        normalize=options.normalize,
    )
    title = f"{'convolved' if flip else 'correlated'} with {name}"
    if options.activation != "none":
        title += f", {options.activation}"
    if learned:
        has_default_window = (options.stride, options.padding) in DEFAULT_WINDOWS
        window_filter = WindowFilter(correlation, options.gray, title=title)
        return _configure_learned_filter(window_filter, correlation, learned, has_default_window)
    is_file = isinstance(kernel, str) and os.path.exists(kernel) and not os.path.isdir(kernel)
    return WindowFilter(correlation, options.gray, kernel if is_file else None, title)


def _load_learned_kernel(text: str) -> "LearnedKernel | None":
    if not is_layer_name(text) or os.path.exists(text):
        return None
    from cnncli.models.learned_kernels import load_learned_kernel

    return load_learned_kernel(text)


def _configure_learned_filter(
    filter: WindowFilter, correlation: Correlation, learned: "LearnedKernel", has_default_window: bool
) -> WindowFilter:
    """Add the layer's bias to --bias, and a hint if the layer has another stride or padding."""
    needs_hint = has_default_window and learned.options
    return replace(
        filter,
        filter=replace(correlation, bias=correlation.bias + learned.bias),
        kernel_file=learned.file,
        expands_gray=correlation.kernel.shape[1] == 3,
        hint=f"in its network, this layer has {learned.options}" if needs_hint else None,
    )


def _read_kernel(text: str) -> Array | str:
    """Return a kernel name unchanged, or parse a file or numbers. A file has the lowest priority."""
    if text.lower().partition(":")[0] in KERNELS:
        return text
    from cnncli.io.arrays.kernel_files import read_kernel
    from cnncli.io.arrays.matrix import parse_numbers

    if os.path.exists(text) and not re.fullmatch(r"[-+\d.]+", text):
        try:
            return read_kernel(text)
        except InputError as error:
            raise InputError(f"{text}: {error}") from error
    if re.fullmatch(r"(?!nan$|inf$)[a-z][\w-]*(:.*)?", text, re.IGNORECASE):
        return text
    if re.search(r"\.[a-z]{3,4}$", text, re.IGNORECASE):
        raise InputError(f"{text}: no such kernel file")
    try:
        return parse_numbers(text, typed=True)
    except InputError as error:
        raise UsageError(f"--kernel: {str(error).removeprefix('line 1: ')}") from error


def _read_bias(text: str) -> Array | int:
    if text == "0":  # the default, for which the parser is not worth its import time
        return 0
    from cnncli.io.arrays.matrix import parse_numbers

    try:
        return parse_numbers(text, typed=True)
    except InputError as error:
        raise UsageError(f"--bias {text}: expected a number, or one per filter, comma-separated") from error
