"""Instance masks with SAM 2, from points and boxes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xxhash

from cnncli.core.strips import Array
from cnncli.models.array_cache import ArrayCache
from cnncli.models.network import Network
from cnncli.models.tasks.mask_refinement import remove_speckles
from cnncli.models.tasks.outputs import check_finite

MAX_CACHE_BYTES = 500_000_000  # 29 images
OFF_OBJECT, ON_OBJECT, BOX_START, BOX_END = range(4)  # SAM's labels of points
AREA_WEIGHT, IOU_WEIGHT = 0.15, 0.1  # against stability; chosen on COCO's train images

MIN_STABILITY = 0.6

Point = tuple[float, float]


class Prompt(NamedTuple):
    """One object, in pixels of the image."""

    box: Sequence[float] | None = None
    points: Sequence[Point] = ()
    excluded_points: Sequence[Point] = ()


class MaskLogits(NamedTuple):
    logits: Array  # a low-resolution map of the whole image
    predicted_iou: float


@dataclass(frozen=True)
class MaskModel:
    """The encoder runs once for an image, and the decoder once for each object."""

    network: Network
    caches_embeddings: bool = True  # not for many images, which would only evict each other

    def configure_for_job(self, image_count: int) -> "MaskModel":
        return MaskModel(self.network.configure_for_job(image_count), caches_embeddings=image_count == 1)

    def iter_logits(self, image: Array, prompts: Sequence[Prompt]) -> Iterator[MaskLogits]:
        if not prompts:  # so that the model is not even loaded
            return
        self.network.prompt_network.load()  # it compiles while the image is embedded
        embedding = self._embed_image(image)
        for prompt in prompts:
            yield self._decode(embedding, prompt, np.array(image.shape[1::-1]))

    def _embed_image(self, image: Array) -> tuple[Array, ...]:
        network = self.network

        def run_encoder() -> tuple[Array, ...]:
            return network.load().run(network.preprocess(image))

        if not self.caches_embeddings:
            return run_encoder()
        digest = xxhash.xxh3_128_hexdigest(np.ascontiguousarray(image).data)
        key = digest, image.shape, network.precision, network.device.replace("auto", "cpu")
        return ArrayCache(network.model, "embeddings", MAX_CACHE_BYTES).get_or_compute(key, run_encoder)

    def _decode(self, embedding: tuple[Array, ...], prompt: Prompt, size: Array) -> MaskLogits:
        corners = np.reshape([] if prompt.box is None else prompt.box, (-1, 2))
        points = np.reshape([*corners, *prompt.points, *prompt.excluded_points], (-1, 2)) / size
        labels = np.array(
            [BOX_START, BOX_END][: len(corners)]
            + [ON_OBJECT] * len(prompt.points)
            + [OFF_OBJECT] * len(prompt.excluded_points)
        )
        input_points = (points * self.network.preprocess_config.size[0]).astype(np.float32)
        masks, ious = self.network.prompt_network.load().run(*embedding, input_points[None], labels[None])
        check_finite(self.network.model, masks)
        index = _select_mask(masks[0], ious[0], is_ambiguous=len(points) == 1)
        cells = (points * masks.shape[-1]).astype(int).clip(0, masks.shape[-1] - 1)
        logits = remove_speckles(masks[0, index], cells[labels == ON_OBJECT], cells[labels == OFF_OBJECT])
        return MaskLogits(logits, float(ious[0, index]))


def _select_mask(masks: Array, ious: Array, is_ambiguous: bool) -> int:
    """Prefer a large mask with a sharp outline, since the predicted IoU alone often selects a part."""
    certain, likely, possible = (np.count_nonzero(masks > level, axis=(1, 2)) for level in (1, 0, -1))
    stability = certain / np.maximum(possible, 1)
    if not is_ambiguous and stability[0] >= MIN_STABILITY:  # the first mask is trained for such prompts
        return 0
    return int(np.argmax(stability + AREA_WEIGHT * np.log1p(likely) + IOU_WEIGHT * ious))
