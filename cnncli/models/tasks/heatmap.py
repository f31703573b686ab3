"""Grad-CAM heatmaps: the image regions that contribute to a class's score."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from cnncli.core.geometry import Box
from cnncli.core.ranges import UNIT_RANGE
from cnncli.core.results import Heatmap, Prediction
from cnncli.core.strips import Array, Strips
from cnncli.core.values import Kind
from cnncli.models.network import Tensors
from cnncli.models.predictor import NetworkPredictor
from cnncli.models.tasks.classification import compute_class_probabilities
from cnncli.models.tasks.outputs import check_finite

TOP_CLASS = -1


@dataclass(frozen=True)
class GradCamPredictor(NetworkPredictor[Heatmap]):
    """The map has the image's size. It is 1 at its peak, and 0 outside the network's crop."""

    class_id: int = TOP_CLASS

    def preprocess(self, images: Sequence[Array]) -> Tensors:
        return super().preprocess(images) | {"class_id": np.full((len(images), 1), self.class_id, np.float32)}

    def decode(self, outputs: Tensors, image: Array) -> Heatmap:
        network, coarse = self.network, outputs["heatmap"]
        labels, probabilities = compute_class_probabilities(network, outputs["scores"])
        id = int(probabilities.argmax()) if self.class_id == TOP_CLASS else self.class_id
        if outputs["scores"].size == 1:  # a single score is evidence for class 1, and against class 0
            coarse = self.forward(replace(self, class_id=0).preprocess([image]))["heatmap"] * (2 * id - 1)
        check_finite(network.model, coarse)
        positive = np.maximum(coarse[0], 0)
        if network.preprocess_config.resample == "digit":
            positive = _pad_margins(positive, network.preprocess_config.size[0])
        crop_box = network.get_crop_box(image)
        values = _paste_into_box(positive, crop_box, image.shape[0], image.shape[1])
        values /= values.max() or 1
        prediction = Prediction(id=id, label=labels[id], probability=float(probabilities[id]))
        return Heatmap(
            Strips.from_array(values), Kind.MAGNITUDE, UNIT_RANGE, prediction=prediction, crop_box=crop_box
        )


def _pad_margins(coarse: Array, side: int) -> Array:
    """Upsample and pad a LeNet map to `side`. Without padding in the network, it covers only the center."""
    stride = 1 << ((side // len(coarse)).bit_length() - 1)
    middle = cv2.resize(coarse, None, fx=stride, fy=stride)
    return np.pad(middle, (side - len(middle)) // 2)


def _paste_into_box(coarse: Array, box: Box, height: int, width: int) -> Array:
    """Return a `height` x `width` array of zeros, with `coarse` resized into `box`."""
    left, top, right, bottom = box
    heatmap = np.zeros((height, width), np.float32)
    upsampled = cv2.resize(coarse, (right - left, bottom - top))
    region = heatmap[max(top, 0) : bottom, max(left, 0) : right]
    region[:] = upsampled[max(-top, 0) :, max(-left, 0) :][: len(region), : region.shape[1]]
    return heatmap
