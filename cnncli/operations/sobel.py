"""`sobel`: the signed derivative."""

import functools

from cnncli.core.errors import UsageError
from cnncli.core.values import Kind
from cnncli.filters.gradients import Gradient
from cnncli.operations.filters import Filter, WindowFilter
from cnncli.options.filters import SobelOptions


def build(options: SobelOptions) -> Filter | WindowFilter:
    gradient = Gradient(options.operator, options.sigma, options.border)
    if options.explain is not None:
        from cnncli.filters.convolution import Correlation

        if options.sigma:
            raise UsageError("--explain shows one 3x3 window, so it takes no --sigma; blur in a stage before")
        kernel = gradient.build_kernel(options.axis)
        return WindowFilter(Correlation.from_options(kernel, border=options.border), is_gray=True)
    derivative = functools.partial(gradient.compute_derivative, axis=options.axis)
    return Filter(
        derivative, Kind.SIGNED, is_gray=True, gain=gradient.gain, title=f"derivative along {options.axis}"
    )
