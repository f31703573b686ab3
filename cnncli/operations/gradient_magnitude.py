"""`gradient-magnitude`: the Euclidean norm of the gradient."""

from cnncli.core.values import Kind
from cnncli.filters.gradients import Gradient
from cnncli.operations.filters import Filter
from cnncli.options.filters import GradientMagnitudeOptions


def build(options: GradientMagnitudeOptions) -> Filter:
    gradient = Gradient(options.operator, options.sigma, options.border)
    return Filter(
        gradient.compute_magnitude,
        Kind.MAGNITUDE,
        is_gray=True,
        gain=gradient.gain,
        title="gradient magnitude",
    )
