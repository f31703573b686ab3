"""What a model from `cnn train` stores in its ONNX metadata, so that PyTorch can rebuild it."""

from typing import Literal, NotRequired, TypedDict

BLUEPRINT_KEY, STATE_KEY = (
    "cnn.blueprint",
    "cnn.state",
)  # JSON; and the trained tensors, as base64 safetensors
PATCH_SIDE = 14  # of DINOv2
PATCH_PIXELS = 8  # per side of a patch, in the downsampled image that a segmenter's head receives


class Blueprint(TypedDict):
    kind: Literal["segmenter", "classifier", "student", "layers"]
    gigamacs: float
    backbone: NotRequired[str | None]  # as -m names it; None for a local directory
    ids: NotRequired[list[int]]  # the classes that a segmenter has learned
    class_count: NotRequired[int]
    layers: NotRequired[str]  # NAME=LAYER ..., in the notation of `cnn shapes`
    input: NotRequired[list[int]]  # height, width and channels
