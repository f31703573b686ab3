"""`features`: the output of one layer of a classifier."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from cnncli.core.choices import Activation, check_choice
from cnncli.core.errors import UsageError
from cnncli.core.frame import Frame, StageResult
from cnncli.core.frame_state import FrameState
from cnncli.core.parsing import split_list
from cnncli.core.pixels import as_pixels
from cnncli.core.results import FeatureMaps
from cnncli.core.strips import Array, Strips
from cnncli.core.values import FrameContext, Kind
from cnncli.filters.channels import select_strongest_channels
from cnncli.filters.convolution import ACTIVATIONS
from cnncli.models.model import FIRST_CONVOLUTION, INPUT
from cnncli.models.predictor import predict
from cnncli.models.tasks.classification import FeatureExtractor
from cnncli.operations.models import ModelOperation, create_network, list_images
from cnncli.options.models import FeaturesOptions


@dataclass(frozen=True)
class Features(ModelOperation):
    channels: tuple[int, ...] = ()
    top: int | None = None
    activation: Activation = "none"

    result_type = FeatureMaps

    @property
    def is_stateful(self) -> bool:  # type: ignore[override]
        return self.top is not None

    @property
    def title(self) -> str:  # type: ignore[override]
        activation = "" if self.activation == "none" else f", {self.activation}"
        return f"{self.model_name}: {self.network.layer or 'the first convolution'}{activation}"

    def compute_results(self, frames: Sequence[Frame]) -> list[FeatureMaps]:
        batch = predict(FeatureExtractor(self.network), list_images(frames))
        return [
            self._create_result(maps, frame.image.context) for frame, maps in zip(frames, batch, strict=True)
        ]

    def describe_result(self, frame: Frame) -> StageResult:
        return self.describe_crop(frame)

    def _create_result(self, maps: Array, context: FrameContext) -> FeatureMaps:
        channel_ids = self._select_channels(maps.reshape(1, -1, maps.shape[-1]), context.state)
        maps = ACTIVATIONS[self.activation](as_pixels(maps[..., channel_ids] if channel_ids else maps))
        is_rgb_input = self.network.layer == INPUT and self.network.preprocess_config.channels == "rgb"
        return FeatureMaps(
            Strips.from_array(maps),
            Kind.SIGNED if maps.min() < 0 else Kind.MAGNITUDE,
            range=None,
            is_rgb=is_rgb_input and not channel_ids,
            context=context._replace(camera=None, georeference=None),  # the maps show a crop
            channel_ids=channel_ids,
        )

    def _select_channels(self, maps: Array, state: FrameState | None) -> tuple[int, ...]:
        """Return --channels, or the --top strongest channels, which a video's first frame determines."""
        if max(self.channels, default=0) >= maps.shape[2]:
            raise UsageError(f"--channels: the layer's channels run from 0 to {maps.shape[2] - 1}")
        top = self.top
        if not top:
            return self.channels

        def update(previous: tuple[int, ...] | None) -> tuple[int, ...]:
            return previous or select_strongest_channels(maps, top)

        return state.update_value(id(self), update) if state else update(None)


def build(options: FeaturesOptions) -> Features:
    channels, top, activation = options.channels, options.top, options.activation or "none"
    check_choice("activation", activation, Activation)
    ids = split_list(channels)
    if channels is not None and not (ids and all(re.fullmatch(r"[0-9]{1,9}", id) for id in ids)):
        raise UsageError(f"--channels {','.join(ids)}: expected numbers from 0, such as 0,3,7")
    if top is not None and (top < 1 or top % 1):
        raise UsageError(f"--top {top}: expected a whole number from 1")
    if top and ids:
        raise UsageError("--top and --channels both select channels; use one of them")
    network = replace(create_network("classify", options), layer=options.layer or FIRST_CONVOLUTION)
    return Features(network, tuple(map(int, ids)), top, activation)
