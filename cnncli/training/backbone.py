"""The frozen network that computes the features for a head."""

import os
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from cnncli.core import limits
from cnncli.core.choices import Device
from cnncli.core.context import get_reporter, get_thread_limit
from cnncli.core.errors import UsageError
from cnncli.core.strips import Array
from cnncli.models.blueprint import PATCH_SIDE, Blueprint
from cnncli.models.model import Local
from cnncli.models.network import Network
from cnncli.models.preprocessing.config import PreprocessConfig
from cnncli.models.preprocessing.tensors import to_tensor

MAX_STREAMS = 4  # each takes about 200 MB


@dataclass(frozen=True)
class Backbone:
    network: Network

    @classmethod
    def from_name(cls, model: str | os.PathLike[str] | None, device: Device) -> "Backbone":
        return cls(Network.from_options("train", model, device=device))

    def load_for(self, input_count: int, preprocess_config: PreprocessConfig) -> "Backbone":
        """Select the device for `input_count` inputs, and download, convert and load the model."""
        model = self.network.model
        image_count = input_count * np.prod(preprocess_config.size) / np.prod(model.preprocess_config.size)
        network = self.network.configure_for_job(round(image_count))
        network = replace(network, streams=min(get_thread_limit(), MAX_STREAMS))
        network.load()
        if network.device != "cpu":
            get_reporter().log_message(f"using the {network.device} device")
        return Backbone(network)

    def get_preprocess_config(
        self, sizes: list[tuple[int, int]], patch_count: int, side: int | None
    ) -> PreprocessConfig:
        """Size the input by the median aspect ratio, and the shorter `side` or else `patch_count`."""
        aspect = float(np.median([width / height for height, width in sizes]))
        rows = side / PATCH_SIDE / min(aspect, 1) if side else (patch_count / aspect) ** 0.5
        height, width = (max(1, round(count)) * PATCH_SIDE for count in (rows, rows * aspect))
        check_input_size(height, width)
        return replace(self.network.model.preprocess_config, size=(height, width))

    def load_module(self) -> Any:
        from cnncli.models.pytorch.architectures import load_network

        return load_network(self.network.model, None)[0]

    def describe(self, kind: Literal["segmenter", "classifier"], config: PreprocessConfig) -> Blueprint:
        model = self.network.model
        gigamacs = float(model.gigamacs * np.prod(config.size) / np.prod(model.preprocess_config.size))
        return Blueprint(
            kind=kind, gigamacs=gigamacs, backbone=None if isinstance(model.source, Local) else model.name
        )

    def extract_tokens(self, tensor: Array) -> Array:
        """Return (1 + patches) x features: the class token, followed by the patch tokens."""
        tokens: Array = self.network.load().run(tensor)[0][0]
        return tokens


def check_input_size(height: int, width: int, option: str = "--size") -> None:
    if height * width > limits.NETWORK_PIXELS:
        raise UsageError(
            f"{option}: the network's input would be at least {width}x{height}, "
            f"which is more than {limits.NETWORK_PIXELS:,} pixels"
        )


def preprocess_image(image: Array, preprocess_config: PreprocessConfig, zoom: float = 1) -> Array:
    height, width = (round(side * zoom) for side in preprocess_config.size)
    zoomed = replace(preprocess_config, size=(height, width))
    return to_tensor(image, preprocess_config, zoomed.get_input_size(image.shape[0], image.shape[1]))
