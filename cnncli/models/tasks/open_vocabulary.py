"""Open-vocabulary detection with OWL-ViT and OWLv2: bounding boxes for the user's own words."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from cnncli.analysis.boxes import suppress_boxes, to_corners
from cnncli.core.results import Detections, MissedWord
from cnncli.core.strips import Array
from cnncli.models.network import Tensors
from cnncli.models.predictor import NetworkPredictor
from cnncli.models.tasks.outputs import apply_sigmoid, check_finite

# Scores depend on the word: 0.8 for a coin, 0.15 for a pillow. So the default threshold follows the best.
MIN_FRACTION_OF_BEST = 0.3


@dataclass(frozen=True, eq=False)
class WordDetector(NetworkPredictor[Detections]):
    words: tuple[str, ...]
    embeddings: Array  # words x channels
    min_score: float | None
    weak_factor: float = 1  # as for `Detector`

    def preprocess(self, images: Sequence[Array]) -> Tensors:
        return super().preprocess(list(map(self._fit_to_square, images)) if self._is_padded else images)

    def decode(self, outputs: Tensors, image: Array) -> Detections:
        # Not a matrix product, whose BLAS threads would keep spinning and slow the next network.
        logits = np.einsum("bc,wc->bw", outputs["weights"][0], self.embeddings) + outputs["biases"][0]
        check_finite(self.network.model, logits)
        scores = apply_sigmoid(logits.astype(np.float64))
        size = np.array(image.shape[1::-1])
        extent = np.full(2, size.max()) if self._is_padded else size
        boxes = to_corners(outputs["boxes"][0].astype(np.float64), extent).clip(0, np.tile(size, 2))
        scores[(boxes[:, 2:] <= boxes[:, :2]).any(axis=1)] = 0  # in the padding

        thresholds = self._get_thresholds(scores)
        is_selected = scores > self.weak_factor * thresholds
        for word_id in range(len(self.words)):
            candidates = np.flatnonzero(is_selected[:, word_id])
            candidates = candidates[np.argsort(-scores[candidates, word_id], kind="stable")]
            kept = suppress_boxes(boxes[candidates], scores[candidates, word_id])
            is_selected[np.delete(candidates, kept), word_id] = False
        box_ids, word_ids = np.nonzero(is_selected)
        is_weak = (scores <= thresholds)[box_ids, word_ids]
        missed_words = tuple(
            MissedWord(label=word, score=float(scores[:, word_id].max()))
            for word_id, word in enumerate(self.words)
            if word_id not in word_ids[~is_weak]
        )
        labels = np.array(self.words, object)[word_ids]
        found = Detections(
            boxes[box_ids],
            scores[box_ids, word_ids],
            word_ids,
            labels,
            missed_words=missed_words,
            is_weak=is_weak,
        )
        return found.select(np.argsort(-found.scores, kind="stable"))

    @property
    def _is_padded(self) -> bool:
        return self.network.model.architecture == "owlv2"

    def _get_thresholds(self, scores: Array) -> Array | float:
        """Return a number, or boxes x words. With the default threshold, a box keeps only its best word."""
        if self.min_score is not None:
            return self.min_score
        is_best_word = np.arange(len(self.words)) == scores.argmax(axis=1, keepdims=True)
        best_scores = (scores * is_best_word).max(axis=0)
        thresholds = np.maximum(self.network.model.min_score, MIN_FRACTION_OF_BEST * best_scores)
        return np.where(is_best_word, thresholds, np.inf)

    def _fit_to_square(self, image: Array) -> Array:
        """Pad with black and resize as OWLv2's processor does: a Gaussian blur, then bilinear sampling."""
        side, input_side = max(image.shape[:2]), self.network.preprocess_config.size[0]
        square = cv2.copyMakeBorder(
            image, 0, side - image.shape[0], 0, side - image.shape[1], cv2.BORDER_CONSTANT
        )
        square = square.astype(np.float32)
        if side > input_side:
            square = cv2.GaussianBlur(square, (0, 0), (side / input_side - 1) / 2)
        return cv2.resize(square, (input_side, input_side))
