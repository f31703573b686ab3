"""Image classification, and feature maps from intermediate layers."""

from dataclasses import dataclass

import numpy as np

from cnncli.core.errors import CnnError, UsageError
from cnncli.core.results import Classification, Prediction
from cnncli.core.strips import Array
from cnncli.models.model import INPUT
from cnncli.models.network import Network, Tensors
from cnncli.models.predictor import NetworkPredictor
from cnncli.models.tasks.outputs import add_complement, check_finite, get_output_type, infer_channel_axis


@dataclass(frozen=True)
class Classifier(NetworkPredictor[Classification]):
    top_count: int

    def decode(self, outputs: Tensors, image: Array) -> Classification:
        labels, probabilities = compute_class_probabilities(self.network, outputs["scores"])
        best_ids = np.argsort(-probabilities, kind="stable")[: self.top_count].tolist()
        return Classification(
            [Prediction(id=id, label=labels[id], probability=float(probabilities[id])) for id in best_ids]
        )


def check_has_classes(network: Network) -> None:
    model = network.model
    if not (model.has_classes or (model.has_custom_weights and network.load().labels)):
        raise UsageError(f"{model.name} has no classifier head; use it with cnn features")


def compute_class_probabilities(network: Network, output: Array) -> tuple[tuple[str, ...], Array]:
    """Return the class names and probabilities for a classifier's `output`."""
    model = network.model
    scores = np.atleast_1d(output.astype(np.float64).squeeze())
    if scores.ndim != 1:
        raise CnnError(f"{model.name} outputs shape {list(output.shape)}, but classify needs 1 x classes")
    check_finite(model, scores)
    output_type = get_output_type(model, scores)
    if output_type == "ids" or output.dtype.kind != "f":
        raise CnnError(f"{model.name} outputs integers, but classify needs a score for each class")

    labels = network.resolve_labels(len(scores))
    if len(scores) == 1:
        scores = add_complement(scores, output_type)
    if output_type == "logits":
        scores = np.exp(scores - scores.max())
        scores /= scores.sum()
    return labels, scores


class FeatureExtractor(NetworkPredictor[Array]):
    """Return height x width x channels. A vector becomes one row, and tokens become one row each."""

    def forward(self, inputs: Tensors) -> Tensors:
        if self.network.layer == INPUT:
            return {"features": inputs["image"]}
        return super().forward(inputs)

    def decode(self, outputs: Tensors, image: Array) -> Array:
        network = self.network
        maps: Array = outputs["features"][0]
        if network.layer == INPUT:
            return np.moveaxis(maps, 0, -1)
        if np.isnan(maps).any():  # -inf is legitimate, as in a masked attention layer
            check_finite(network.model, maps)
        if maps.ndim > 3:
            raise CnnError(
                f"the layer outputs shape {list(maps.shape)}, which is not a feature map; choose another"
            )
        if maps.ndim == 3:  # some layers use a channels-last layout
            input_size = network.get_input_size(image)
            axis = network.load().channel_axis or infer_channel_axis(maps.shape, input_size)
            if axis != "last":
                maps = np.moveaxis(maps, 0, -1)
        return np.asarray(maps.reshape(1, -1) if maps.ndim < 2 or maps.shape[:2] == (1, 1) else maps)
