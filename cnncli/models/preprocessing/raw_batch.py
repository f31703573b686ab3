"""Images that a GPU preprocesses itself, so that it receives bytes and the host only decodes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cnncli.core.strips import Array
from cnncli.models.preprocessing.config import PreprocessConfig
from cnncli.models.preprocessing.tensors import get_size_before_crop, to_tensor

MAX_AREA_RATIO = 64  # to the network's input; a larger image is cheaper to downsample than to upload


class DeviceIds(NamedTuple):
    """A segmenter's output for one image of a batch that has `argmax_sizes`."""

    ids: Array
    is_finite: bool
    class_count: int


@dataclass(frozen=True)
class RawBatch:
    """It stands in for the tensor of `images`, which may differ in size but have one `input_size`."""

    images: Sequence[Array]
    config: PreprocessConfig
    input_size: tuple[int, int]
    # For a segmenter: by image, the sizes to which the scores are resized before their argmax.
    argmax_sizes: Sequence[list[tuple[int, int]]] = ()

    @property
    def is_supported(self) -> bool:
        config, (height, width) = self.config, self.input_size
        if config.resample not in ("bilinear", "bicubic", "cubic") or config.channels == "grey":
            return False
        return all(
            image.dtype == np.uint8
            and image.shape[0] * image.shape[1] <= MAX_AREA_RATIO * height * width
            and np.greater_equal(
                get_size_before_crop(image.shape[0], image.shape[1], config, self.input_size), self.input_size
            ).all()
            for image in self.images
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.config.get_tensor_shape(self.input_size)[1:]

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, part: slice) -> "RawBatch":
        return replace(self, images=self.images[part], argmax_sizes=self.argmax_sizes[part])

    def to_array(self) -> Array:
        """Preprocess on the host."""
        return np.concatenate([to_tensor(image, self.config, self.input_size) for image in self.images])
