"""Learned edge detection, with the small network that scripts/edges/ trains."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from cnncli.core.errors import UsageError
from cnncli.core.frame_state import FrameState
from cnncli.core.strips import Array
from cnncli.filters.downsampling import downsample
from cnncli.filters.ridges import draw_lines, find_ridge_points
from cnncli.models.bundled import load_bundled_network

DEFAULT_PIXELS = 481 * 321
MIN_SIDE = 64  # the minimum at which the network distinguishes textures from objects
STRIDE = 16  # of the network's deepest layer
HIGH_THRESHOLDS = (0.9, 0.5, 0.1)  # for hysteresis, at a detail of 0, 0.5 and 1
LOW_RATIO = 0.5  # the low threshold, as a fraction of the high one
PREVIOUS_WEIGHT = 0.9  # of the previous frame's probability, in static regions
MOTION_LEVELS = (4, 12)  # the frame differences between which that weight falls to 0


@dataclass(frozen=True)
class LearnedEdgeDetector:
    detail: float = 0.5

    def __post_init__(self) -> None:
        if not 0 <= self.detail <= 1:
            raise UsageError(f"--detail {self.detail:g}: expected a number from 0 to 1")

    def detect_edges(self, image: Array, frame_state: FrameState | None = None) -> Array:
        """Return one-pixel lines of 255 for an 8-bit gray or RGB image. Video frames have a `frame_state`."""
        downsampled, factor = _downsample_input(image)
        probability = _predict_probability(downsampled)
        if frame_state:
            gray = downsampled if downsampled.ndim == 2 else cv2.cvtColor(downsampled, cv2.COLOR_RGB2GRAY)
            edge_state = EdgeState(cv2.blur(gray, (3, 3)), probability)
            probability = frame_state.update_value(id(self), edge_state.blend_with).probability
        high = float(np.interp(self.detail, (0, 0.5, 1), HIGH_THRESHOLDS))
        return draw_lines(find_ridge_points(probability, LOW_RATIO * high, high), image, factor)


class EdgeState(NamedTuple):
    """The state carried from one frame to the next."""

    gray: Array
    probability: Array

    def blend_with(self, previous: "EdgeState | None") -> "EdgeState":
        """Blend in the `previous` probability in static regions, where noise would make lines flicker."""
        if not previous or previous.gray.shape != self.gray.shape:
            return self
        change = cv2.dilate(cv2.absdiff(self.gray, previous.gray), np.ones((5, 5), np.uint8))
        table = np.interp(np.arange(256), MOTION_LEVELS, (PREVIOUS_WEIGHT, 0)).astype(np.float32)
        weight = cv2.LUT(change, table)
        blended = self.probability + weight * (previous.probability - self.probability)
        return self._replace(probability=blended)


def predict_soft_edges(image: Array) -> Array:
    """Return each pixel's edge probability."""
    downsampled, factor = _downsample_input(image)
    probability = _predict_probability(downsampled)
    upsampled = cv2.resize(probability, None, fx=factor, fy=factor) if factor > 1 else probability
    return np.ascontiguousarray(upsampled[: image.shape[0], : image.shape[1]])


def _downsample_input(image: Array) -> tuple[Array, int]:
    """Return the network's input image, and the integer downsampling factor."""
    ratio = max(image.shape[0], MIN_SIDE) * max(image.shape[1], MIN_SIDE) / DEFAULT_PIXELS
    # A much larger photo has larger objects, but also more of them, so the factor grows sublinearly.
    factor = max(1, round(min(ratio ** (1 / 2), 1.4 * ratio ** (1 / 3))))
    return downsample(image, factor), factor


def _predict_probability(downsampled: Array) -> Array:
    height, width = downsampled.shape[:2]
    # Reflect: a replicated border would form streaks, which the network detects as an edge.
    padded = cv2.copyMakeBorder(downsampled, 0, -height % STRIDE, 0, -width % STRIDE, cv2.BORDER_REFLECT)
    tensor = np.empty((1, 3, *padded.shape[:2]), np.float32)
    tensor[0] = cv2.split(padded)
    return np.ascontiguousarray(load_bundled_network("edges")(tensor)[0][0, 0, :height, :width])
