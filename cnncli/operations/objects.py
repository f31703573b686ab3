"""What `detect` and `segment` share: finding objects by class or by word, and outlining them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from cnncli.analysis.boxes import choose_windows
from cnncli.analysis.instances import find_covered_masks
from cnncli.core.errors import UsageError
from cnncli.core.frame import Frame
from cnncli.core.results import Detections
from cnncli.core.strips import Array, Strips
from cnncli.core.tiles import TileGrid
from cnncli.models.labels.label_set import LabelSet
from cnncli.models.network import Network
from cnncli.models.predictor import Predictor, predict
from cnncli.models.tasks.detection import Detector
from cnncli.models.tasks.mask_refinement import upsample_mask
from cnncli.models.tasks.open_vocabulary import MIN_FRACTION_OF_BEST, WordDetector
from cnncli.models.tasks.prompted_masks import MaskLogits, MaskModel, Prompt
from cnncli.models.text_queries import check_word_length, embed_words
from cnncli.operations.base import Dependencies
from cnncli.operations.models import ModelOperation, create_network, get_network_content, list_images
from cnncli.options.models import ObjectOptions


@dataclass(frozen=True)
class ObjectOperation(ModelOperation):
    """`network` is a detector. With --find, its labels are the words."""

    requested_classes: tuple[str, ...]  # names or ids
    min_score: float | None
    mask_model: MaskModel | None
    tile_side: int | None

    @property
    def reads_regions(self) -> bool:  # type: ignore[override]
        return bool(self.tile_side)

    def detect_objects(self, frames: Sequence[Frame], weak_factor: float = 1) -> list[Detections]:
        """Boxes down to `weak_factor` times the threshold are returned too, and marked as weak."""
        network = self.network
        detector: Predictor[Detections]
        if network.model.task == "find":
            network.load()  # it compiles while the words are embedded
            words = network.declared_labels
            detector = WordDetector(network, words, self._word_embeddings, self.min_score, weak_factor)
        else:
            min_score = network.model.min_score if self.min_score is None else self.min_score
            detector = Detector(network, min_score, weak_factor)
        if not self.tile_side:
            return predict(detector, list_images(frames))
        return [self._detect_in_tiles(detector, frame.image.values, self.tile_side) for frame in frames]

    def _detect_in_tiles(self, detector: Predictor[Detections], image: Strips, tile_side: int) -> Detections:
        from cnncli.models.tasks.tiled_detection import detect_in_tiles

        if max(image.shape[:2]) <= tile_side:
            return predict(detector, [image.to_array()])[0]
        objects = detect_in_tiles(detector, image, tile_side)
        if not self._is_adaptive:
            return objects
        # The threshold of --find follows the best score in the image, and not only in each tile.
        best_scores = np.zeros(len(self.network.declared_labels))
        np.maximum.at(best_scores, objects.class_ids, objects.scores)
        return objects.select(objects.scores > MIN_FRACTION_OF_BEST * best_scores[objects.class_ids])

    @property
    def _is_adaptive(self) -> bool:
        return self.network.model.task == "find" and self.min_score is None

    def iter_logits(self, image: Array, boxes: Array) -> Iterator[MaskLogits]:
        assert self.mask_model
        clipped = boxes.clip(0, np.tile(image.shape[1::-1], 2))
        return self.mask_model.iter_logits(image, [Prompt(box) for box in clipped.tolist()])

    def add_object_masks(self, image: Strips, detections: Detections) -> Detections:
        """With the default threshold of --find, also drop the objects whose masks repeat better ones."""
        size = image.shape[0], image.shape[1]
        windows = [(0, 0, size[1], size[0])]
        if self.tile_side:  # in the whole image, a small object would cover too few of the logits
            windows = TileGrid.from_sizes(size, (2 * self.tile_side,) * 2).windows + windows
        owners = choose_windows(detections.boxes, np.array(windows))
        masks = np.empty(len(detections), object)
        for owner in np.unique(owners):
            left, top, right, bottom = windows[owner]
            pixels, indices = image.rows(top, bottom)[:, left:right], np.flatnonzero(owners == owner)
            outputs = self.iter_logits(pixels, detections.boxes[indices] - [left, top, left, top])
            for index, output in zip(indices, outputs, strict=True):
                masks[index] = upsample_mask(output.logits, pixels).move_into(size, left, top)
        objects = replace(detections, masks=masks)
        return objects.select(~find_covered_masks(objects)) if self._is_adaptive else objects

    @property
    def dependencies(self) -> Dependencies:
        own = super().dependencies
        if not self.mask_model:
            return own
        network = self.mask_model.network
        return own._replace(
            paths=own.paths + network.files,
            get_content=lambda: (*own.get_content(), *get_network_content(network)),
        )

    def configure_for_job(self, image_count: int, concurrency: int) -> Self:
        mask_model = self.mask_model and self.mask_model.configure_for_job(image_count)
        return replace(super().configure_for_job(image_count, concurrency), mask_model=mask_model)

    @cached_property
    def _word_embeddings(self) -> Array:
        return embed_words(self.network, self.network.declared_labels)


def create_word_network(options: ObjectOptions) -> Network:
    """Return the detector of --find, with the words as its labels."""
    assert options.find is not None
    parts = [options.find] if isinstance(options.find, str) else list(options.find)
    words = tuple(" ".join(word.split()) for part in parts for word in str(part).split(","))
    if not (words and all(words)):
        position = words.index("") + 1 if words else 1
        raise UsageError(f"--find '{','.join(words)}': word {position} is empty")
    lowercase_words = [word.lower() for word in words]
    for word in words:
        if lowercase_words.count(word.lower()) > 1:
            raise UsageError(f"--find has '{word}' twice")
        if not word.isprintable():
            raise UsageError(f"--find: {word!a} has a character that is not printable")
    network = create_network("find", options)
    for word in words:  # one that is too long fails before the weights are downloaded
        check_word_length(network.model, word)
    return replace(network, label_set=LabelSet(words))


def create_mask_model(options: ObjectOptions, name: Any) -> MaskModel:
    return MaskModel(Network.from_options("mask", name, precision=options.precision, device=options.device))


def check_min_score(min_score: float | None) -> None:
    if min_score is not None and not 0 <= min_score <= 1:
        raise UsageError(f"--min-score {min_score:g}: expected a number from 0 to 1")
