"""The interface between images and networks: preprocess, forward and postprocess, over a batch."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import numpy as np

from cnncli.core.strips import Array
from cnncli.models.network import Network, Tensors
from cnncli.models.preprocessing.raw_batch import RawBatch

Output = TypeVar("Output")


class Predictor(Protocol[Output]):
    """Images are gray or RGB arrays on 0..255. A predictor may hold several networks, or wrap another."""

    @property
    def max_batch_size(self) -> int: ...

    def get_batch_key(self, image: Array) -> Hashable:
        """Return a key that is equal for images whose tensors can be stacked."""

    def preprocess(self, images: Sequence[Array]) -> Tensors: ...

    def forward(self, inputs: Tensors) -> Tensors: ...

    def postprocess(self, outputs: Tensors, images: Sequence[Array]) -> list[Output]: ...


def predict(predictor: Predictor[Output], images: Sequence[Array]) -> list[Output]:
    """Return one output for each of `images`, which may differ in size."""
    indices_by_key: dict[Hashable, list[int]] = {}
    for index, image in enumerate(images):
        indices_by_key.setdefault(predictor.get_batch_key(image), []).append(index)
    outputs: dict[int, Output] = {}
    for indices in indices_by_key.values():
        for start in range(0, len(indices), predictor.max_batch_size):
            batch_indices = indices[start : start + predictor.max_batch_size]
            batch = [images[index] for index in batch_indices]
            tensors = predictor.forward(predictor.preprocess(batch))
            outputs.update(zip(batch_indices, predictor.postprocess(tensors, batch), strict=True))
    return [outputs[index] for index in range(len(images))]


@dataclass(frozen=True)
class NetworkPredictor(ABC, Generic[Output]):
    """A predictor with one network, whose outputs are decoded image by image."""

    network: Network

    @property
    def max_batch_size(self) -> int:
        if self.network.max_batch_size > 1 and self.network.load().accepts_batches:
            return self.network.max_batch_size
        return 1

    def get_batch_key(self, image: Array) -> Hashable:
        return self.network.get_input_size(image)

    def preprocess(self, images: Sequence[Array]) -> Tensors:
        if self.network.is_on_gpu:
            batch = RawBatch(images, self.network.preprocess_config, self.network.get_input_size(images[0]))
            if batch.is_supported:
                return {"image": batch}
        tensors = [self.network.preprocess(image) for image in images]
        return {"image": tensors[0] if len(tensors) == 1 else np.concatenate(tensors)}

    def forward(self, inputs: Tensors) -> Tensors:
        return self.network.forward(inputs)

    def postprocess(self, outputs: Tensors, images: Sequence[Array]) -> list[Output]:
        if len(images) == 1:  # a user's ONNX graph may have no batch axis
            return [self.decode(outputs, images[0])]
        return [
            self.decode({name: tensor[index : index + 1] for name, tensor in outputs.items()}, image)
            for index, image in enumerate(images)
        ]

    @abstractmethod
    def decode(self, outputs: Tensors, image: Array) -> Output:
        """Convert the `outputs` for one image into its result."""
