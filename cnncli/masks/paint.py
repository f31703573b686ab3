"""Finding the flat colors of a painted mask, whose borders may be soft or blurred by JPEG."""

import functools
import itertools

import cv2
import numpy as np

from cnncli.core.errors import InputError
from cnncli.core.strips import Array
from cnncli.masks.label_keys import Color, LabelKey, Mask

MAX_COLORS = 255
# Distances between colors are in levels, in the channel that differs most.
SAME_DISTANCE, NEAR_DISTANCE, FAR_DISTANCE = 4, 16, 48
DOMINANT_SIDE = 17  # a uniform square of this side exceeds JPEG's blocks, so it is not an artifact
SMOOTH_SIDE = 9  # a nearly uniform square of this side is not part of a soft border
MIN_SMOOTH_PIXELS = 16  # for a color that fills no square of DOMINANT_SIDE
NOT_FLAT = "not a mask: the file contains neither class ids nor flat colors"


class ColorMask:
    """An 8-bit RGB image, with its distinct colors. Only the pixels in `is_painted` count."""

    def __init__(self, rgb: Array, is_painted: Array) -> None:
        self.rgb, self.is_painted = rgb, is_painted
        packed = cv2.cvtColor(rgb, cv2.COLOR_RGB2RGBA).view(np.uint32)[..., 0] & 0xFFFFFF
        # Masks are mostly long runs of one color, so only the first pixel of each run is sorted.
        values = np.where(is_painted, packed, 1 << 24).ravel()
        starts = np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1]]))
        distinct, runs = np.unique(values[starts], return_inverse=True)
        self.indices = np.repeat(runs.astype(np.int32), np.diff(starts, append=values.size))
        self.colors = distinct[distinct < 1 << 24, None].astype(np.int32) >> np.array([0, 8, 16]) & 255
        self.counts = self._count_colors(is_painted)
        self._low, self._high = self._compute_extremes(3)
        self._flat_counts = self._count_colors(_compute_channel_max(self._high - self._low) == 0)

    def to_mask(self, is_lossy: bool) -> Mask:
        """Assign each pixel to a flat color. Pixels in a soft border get that of the nearer side."""
        is_blend = self._is_blend
        if is_lossy or len(self.colors) > MAX_COLORS or self.is_soft:
            keys = self._find_flat_colors()
            return Mask(self._fill_gaps(self._match_nearest(keys), len(keys)), keys)
        keys = tuple(LabelKey(color=_to_color(color)) for color in self.colors[~is_blend])
        table = np.where(is_blend, len(keys), np.cumsum(~is_blend) - 1)
        return Mask(self._fill_gaps(self._map_colors(table, len(keys)), len(keys)), keys)

    @property
    def is_soft(self) -> bool:
        """Whether blended colors outnumber flat colors, and are more than a third of all colors."""
        return bool(self._is_blend.sum() > max(np.count_nonzero(self._flat_counts), len(self.colors) / 3))

    @functools.cached_property
    def _is_blend(self) -> Array:
        """For each color, whether it occurs only in transitions between two other colors."""
        # Noise has no soft borders.
        if 3 * self._flat_counts.sum() < self.counts.sum() or self._flat_counts.all():
            return np.zeros(len(self.colors), bool)
        is_between = (self._low < self.rgb) & (self.rgb < self._high) | (self._low == self._high)
        between_counts = self._count_colors(is_between.all(axis=2))
        return np.asarray((self._flat_counts == 0) & (2 * between_counts > self.counts))

    def find_dominant_colors(self) -> Array:
        """Return the colors that fill a square of DOMINANT_SIDE, the most frequent first."""
        return self._find_uniform_colors(DOMINANT_SIDE, 0)[0]

    def _find_uniform_colors(self, side: int, max_range: int) -> tuple[Array, Array]:
        """Return the center colors of squares that vary by at most `max_range`, and their counts."""
        low, high = self._compute_extremes(side)
        counts = self._count_colors(_compute_channel_max(high - low) <= max_range)
        order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        return self.colors[order], counts[order]

    def _find_flat_colors(self) -> tuple[LabelKey, ...]:
        """Find the class colors. The smaller a color's areas, the more it must differ from the others."""
        palette: list[Array] = []
        for color in self.find_dominant_colors():
            if all(compute_distance(color, other) > SAME_DISTANCE for other in palette):
                palette.append(color)
        exact_count = len(palette)
        for side, distance in ((SMOOTH_SIDE, _compute_nearest_distance), (3, _compute_blend_distance)):
            colors, counts = self._find_uniform_colors(side, NEAR_DISTANCE)
            while len(palette) <= MAX_COLORS and (is_new := distance(colors, palette) > FAR_DISTANCE).any():
                colors, counts = colors[is_new], counts[is_new]
                is_similar = compute_distance(colors, colors[0]) <= NEAR_DISTANCE
                if counts[is_similar].sum() >= MIN_SMOOTH_PIXELS:
                    palette.append(np.rint(np.average(colors[is_similar], 0, counts[is_similar])))
                colors, counts = colors[~is_similar], counts[~is_similar]
        is_flat = _compute_nearest_distance(self.colors, palette) <= 2 * SAME_DISTANCE
        if not 0 < len(palette) <= MAX_COLORS or 2 * self.counts[is_flat].sum() < self.counts.sum():
            raise InputError(NOT_FLAT)
        return tuple(LabelKey(None, _to_color(color), i >= exact_count) for i, color in enumerate(palette))

    def _match_nearest(self, keys: tuple[LabelKey, ...]) -> Array:
        """Return each pixel's index into `keys`, or len(keys) where the match is ambiguous."""
        palette = [np.array(key.color) for key in keys]
        distances = np.array([compute_distance(self.colors, color).astype(np.uint8) for color in palette])
        table = np.where(distances.min(axis=0) <= FAR_DISTANCE, distances.argmin(axis=0), len(keys))
        indices = self._map_colors(table, len(keys))
        is_steep = _compute_channel_max(self._high - self._low) > NEAR_DISTANCE
        for index, color in enumerate(palette):  # a soft border from black to white passes through gray
            if _compute_blend_distance(color[None], palette[:index] + palette[index + 1 :]) <= FAR_DISTANCE:
                is_matched = indices == index
                is_smooth = (is_matched & ~is_steep).view(np.uint8)
                is_near_smooth = cv2.dilate(is_smooth, np.ones((SMOOTH_SIDE, SMOOTH_SIDE), np.uint8))
                indices[is_matched & (is_near_smooth == 0)] = len(keys)
        return indices

    def _fill_gaps(self, indices: Array, unassigned: int) -> Array:
        """Give each painted pixel whose index is `unassigned` that of the nearest assigned pixel."""
        is_unassigned = indices == unassigned
        is_gap = is_unassigned & self.is_painted
        if is_gap.any():
            _, nearest = cv2.distanceTransformWithLabels(
                is_unassigned.view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
            )
            indices[is_gap] = indices[~is_unassigned][nearest[is_gap] - 1]
        return indices

    def _map_colors(self, table: Array, transparent: int) -> Array:
        """Look up each pixel's color index in `table`."""
        entries = np.append(table, transparent).astype(np.uint8)
        return np.asarray(entries.take(self.indices).reshape(self.is_painted.shape))

    def _count_colors(self, where: Array) -> Array:
        return np.bincount(self.indices[where.ravel()], minlength=len(self.colors))[: len(self.colors)]

    def _compute_extremes(self, side: int) -> tuple[Array, Array]:
        """Return each channel's minimum and maximum painted value in a square around each pixel."""
        square, painted = np.ones((side, side), np.uint8), self.is_painted.view(np.uint8)
        low = cv2.erode(cv2.copyTo(self.rgb, painted, np.full_like(self.rgb, 255)), square)
        return low, cv2.dilate(cv2.copyTo(self.rgb, painted, np.zeros_like(self.rgb)), square)


def compute_distance(colors: Array | Color, color: Array | Color) -> Array:
    return _compute_channel_max(abs(np.subtract(colors, color)))


def _compute_channel_max(channels: Array) -> Array:
    return np.asarray(np.maximum(np.maximum(channels[..., 0], channels[..., 1]), channels[..., 2]))


def _compute_nearest_distance(colors: Array, palette: list[Array]) -> Array:
    distances = [compute_distance(colors, color) for color in palette]
    return np.asarray(np.min([np.full(len(colors), np.inf), *distances], axis=0))


def _compute_blend_distance(colors: Array, palette: list[Array]) -> Array:
    """Return each color's distance from the nearest mixture of two flat colors."""
    nearest = np.full(len(colors), np.inf)
    for start, end in itertools.combinations_with_replacement(palette, 2):
        step = end - start
        fraction = ((colors - start) @ step / max(step @ step, 1)).clip(0, 1)
        nearest = np.minimum(nearest, compute_distance(colors, start + fraction[:, None] * step))
    return nearest


def _to_color(values: Array) -> Color:
    red, green, blue = map(int, values)
    return red, green, blue
