"""Monocular depth estimation."""

import cv2
import numpy as np

from cnncli.core.errors import CnnError
from cnncli.core.results import DepthMap
from cnncli.core.strips import Array, Strips
from cnncli.core.values import Kind
from cnncli.models.network import Tensors
from cnncli.models.predictor import NetworkPredictor
from cnncli.models.tasks.outputs import check_finite, to_spatial_maps


class DepthEstimator(NetworkPredictor[DepthMap]):
    def decode(self, outputs: Tensors, image: Array) -> DepthMap:
        model, output = self.network.model, outputs["depth"]
        maps = to_spatial_maps(model, output, self.network.get_input_size(image), channel_count=1)
        if len(maps) != 1:
            raise CnnError(f"{model.name} outputs shape {list(output.shape)}, but depth needs a single map")
        check_finite(model, maps)
        coarse = maps[0].astype(np.float32, copy=False)
        height, width = image.shape[:2]
        if model.upsample == "corners":
            values = _upsample_align_corners(coarse, height, width)
        else:
            method = cv2.INTER_CUBIC if model.upsample == "cubic" else cv2.INTER_LINEAR
            values = cv2.resize(coarse, (width, height), interpolation=method)
        return DepthMap(Strips.from_array(values), Kind(model.depth_kind), None, unit=model.depth_unit)


def _upsample_align_corners(values: Array, height: int, width: int) -> Array:
    """Resize bilinearly as PyTorch does with align_corners=True, which OpenCV does not support."""

    def interpolate_rows(source: Array, positions: Array) -> Array:
        above = positions.astype(int)
        below = np.minimum(above + 1, len(source) - 1)
        weights = (positions - above).astype(np.float32)[:, None]
        return np.asarray(source[above] * (1 - weights) + source[below] * weights)

    wide = np.ascontiguousarray(interpolate_rows(values.T, np.linspace(0, values.shape[1] - 1, width)).T)
    rows = np.linspace(0, len(values) - 1, height)
    return Strips((height, width), lambda start, stop: interpolate_rows(wide, rows[start:stop])).to_array()
