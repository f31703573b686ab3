"""Edge maps: white (255) on black (0)."""

import math
from dataclasses import dataclass

import numpy as np

from cnncli.core.choices import Border, Operator
from cnncli.core.errors import UsageError
from cnncli.core.strips import Strips
from cnncli.filters.canny import Canny
from cnncli.filters.gradients import Gradient


@dataclass(frozen=True)
class Threshold:
    """Marks an edge wherever the gradient magnitude exceeds `level`."""

    level: float
    gradient: Gradient

    def detect_edges(self, gray: Strips) -> Strips:
        return self.gradient.compute_magnitude(gray).map(lambda strip: (strip > self.level) * np.uint8(255))


def create_detector(
    sigma: float | None,
    low: float | None,
    high: float | None,
    threshold: float | None,
    operator: Operator | None,
    border: Border | None,
) -> Canny | Threshold:
    """Select the method, and reject options that it would ignore."""
    if threshold is None:
        if operator or border:
            raise UsageError("--operator and --border apply only with --threshold")
        return Canny(sigma, low, high)
    if low is not None or high is not None:
        raise UsageError("--low and --high are Canny's thresholds; use them or --threshold, not both")
    if not 0 <= threshold < math.inf:
        raise UsageError("--threshold must be finite and non-negative")
    return Threshold(threshold, Gradient(operator or "sobel", sigma or 0.0, border or "edge"))
