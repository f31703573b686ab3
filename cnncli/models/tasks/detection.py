"""Object detection with the DETR family: a class, a score and a bounding box for each query."""

from dataclasses import dataclass

import numpy as np

from cnncli.analysis.boxes import to_corners
from cnncli.core.results import Detections
from cnncli.core.strips import Array
from cnncli.models.network import Tensors
from cnncli.models.predictor import NetworkPredictor
from cnncli.models.tasks.outputs import apply_sigmoid, check_finite


@dataclass(frozen=True)
class Detector(NetworkPredictor[Detections]):
    min_score: float
    weak_factor: float = 1  # of the threshold; the boxes in between are returned as weak

    def decode(self, outputs: Tensors, image: Array) -> Detections:
        network = self.network
        logits, boxes = (outputs[name][0].astype(np.float64) for name in ("scores", "boxes"))
        check_finite(network.model, logits)
        check_finite(network.model, boxes)
        scores = self._compute_scores(logits)
        best = np.argsort(-scores, axis=None, kind="stable")[: len(scores)]
        queries, class_ids = np.unravel_index(
            best[scores.flat[best] > self.weak_factor * self.min_score], scores.shape
        )

        # A box is a fraction of the padded input, as in the processor's training targets.
        input_size = network.get_input_size(image)
        padding_ratio = np.divide(network.preprocess_config.get_tensor_shape(input_size)[2:], input_size)
        extent = np.multiply(image.shape[:2], padding_ratio)[::-1]
        corners = to_corners(boxes[queries], extent)
        names = network.resolve_labels(scores.shape[1]) if scores.shape[1] > 1 else network.get_known_labels()
        best_scores = scores[queries, class_ids]
        labels = np.array(names, object)[class_ids]
        return Detections(corners, best_scores, class_ids, labels, is_weak=best_scores <= self.min_score)

    def _compute_scores(self, logits: Array) -> Array:
        """Return queries x classes."""
        if not self.network.model.has_no_object_class:  # a sigmoid for each class
            return apply_sigmoid(logits)
        # A softmax whose last class is "no object". Each query keeps only its best class.
        exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
        scores: Array = (exponentials / exponentials.sum(axis=1, keepdims=True))[:, :-1]
        scores[np.arange(scores.shape[1]) != scores.argmax(axis=1, keepdims=True)] = 0
        return scores
