"""`heatmap`: Grad-CAM for one class."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from cnncli.core.errors import UsageError
from cnncli.core.frame import Frame, StageResult
from cnncli.core.results import Heatmap
from cnncli.core.strips import Array
from cnncli.models.predictor import predict
from cnncli.models.tasks.classification import check_has_classes, compute_class_probabilities
from cnncli.models.tasks.heatmap import TOP_CLASS, GradCamPredictor
from cnncli.operations.classes import resolve_class_id
from cnncli.operations.models import ModelOperation, create_network, list_images
from cnncli.options.models import HeatmapOptions


@dataclass(frozen=True)
class HeatmapOperation(ModelOperation):
    requested_class: str | None  # a name or an id

    result_type = Heatmap

    @property
    def title(self) -> str:  # type: ignore[override]
        return f"Grad-CAM, by {self.model_name}" + (f" at {self.network.layer}" if self.network.layer else "")

    def compute_results(self, frames: Sequence[Frame]) -> list[Heatmap]:
        check_has_classes(self.network)
        images = list_images(frames)
        heatmaps = predict(GradCamPredictor(self.network, self._find_class_id(images[0])), images)
        return [
            replace(heatmap, context=frame.image.context)
            for frame, heatmap in zip(frames, heatmaps, strict=True)
        ]

    def describe_result(self, frame: Frame) -> StageResult:
        return self.describe_crop(frame)

    def _find_class_id(self, image: Array) -> int:
        if self.requested_class is None:
            return TOP_CLASS
        labels = self.network.get_known_labels()
        if len(labels) < 2 or self.network.model.has_custom_weights:  # only the scores show the class count
            predictor = GradCamPredictor(self.network)
            scores = predictor.forward(predictor.preprocess([image]))["scores"]
            labels = compute_class_probabilities(self.network, scores)[0]
        return resolve_class_id(self.requested_class, labels, self.network.model)


def build(options: HeatmapOptions) -> HeatmapOperation:
    classifier = create_network("classify", options)
    if classifier.model.library == "onnx" and not classifier.model.blueprint:
        raise UsageError("heatmap needs gradients, which an ONNX file does not provide; choose a timm model")
    requested_class = None if options.class_ is None else str(options.class_)
    return HeatmapOperation(replace(classifier, layer=options.layer, is_grad_cam=True), requested_class)
