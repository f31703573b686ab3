"""`classify`: the most probable classes of an image or, after `detect`, of each object."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cnncli.analysis.boxes import to_pixel_box
from cnncli.core.errors import InputError, UsageError
from cnncli.core.frame import Frame, StageResult
from cnncli.core.results import Classification, Detections
from cnncli.core.strips import Array
from cnncli.models.predictor import predict
from cnncli.models.tasks.classification import Classifier, check_has_classes
from cnncli.operations.models import ModelOperation, create_network, list_images
from cnncli.options.models import ClassifyOptions


@dataclass(frozen=True)
class Classify(ModelOperation):
    top_count: int

    result_type = Classification

    @property
    def title(self) -> str:  # type: ignore[override]
        return f"classes, by {self.model_name}"

    def compute_results(self, frames: Sequence[Frame]) -> Sequence[Classification | Detections]:
        check_has_classes(self.network)
        images = list_images(frames)
        classifier = Classifier(self.network, self.top_count)
        results = []
        for frame, image in zip(frames, images, strict=True):
            detections = frame.find_result(Detections)
            if detections is None:  # the same for every frame of the batch
                return predict(classifier, images)
            crops = [_crop_box(image, box) for box in detections.boxes.tolist()]
            try:
                classifications = predict(classifier, crops)
            except InputError as error:
                raise InputError(f"the crop of a detected object cannot be classified: {error}") from error
            results.append(replace(detections, classifications=np.array(classifications, object)))
        return results

    def describe_result(self, frame: Frame) -> StageResult:
        if isinstance(frame.output, Detections):
            return super().describe_result(frame)
        return self.describe_crop(frame)


def _crop_box(image: Array, box: list[float]) -> Array:
    left, top, right, bottom = to_pixel_box(box, image.shape[:2])
    return np.ascontiguousarray(image[top:bottom, left:right])


def build(options: ClassifyOptions) -> Classify:
    if options.top < 1:
        raise UsageError("top must be at least 1")
    return Classify(create_network("classify", options), options.top)
