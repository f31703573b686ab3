"""Models from `cnn train`, rebuilt from the blueprint and the tensors in their ONNX metadata."""

import base64
import json

import onnx
import safetensors.torch
import torch
from torch import Tensor, nn

from cnncli.core.notation import parse_named_layers
from cnncli.models.blueprint import STATE_KEY, Blueprint
from cnncli.models.model import Local, Model
from cnncli.models.pytorch.pretrained import Pretrained
from cnncli.models.pytorch.trained.classifier import ClassifierModule
from cnncli.models.pytorch.trained.layers import build_layers
from cnncli.models.pytorch.trained.segmenter import Head, SegmenterModule
from cnncli.models.pytorch.trained.student import ENCODER, Student
from cnncli.models.sources.lookup import find_model


def load(model: Model) -> Pretrained:
    assert model.blueprint and isinstance(model.source, Local)
    metadata = {
        entry.key: entry.value for entry in onnx.load(model.source.path, format="protobuf").metadata_props
    }
    state = safetensors.torch.load(base64.b64decode(metadata[STATE_KEY]))
    module = _build_module(json.loads(model.blueprint), state)
    backbone_state = {
        key: tensor for key, tensor in module.state_dict().items() if key.startswith("backbone.")
    }
    module.load_state_dict(backbone_state | state)
    return Pretrained(module, {})


def _build_module(blueprint: Blueprint, state: dict[str, Tensor]) -> nn.Module:
    if blueprint["kind"] == "layers":
        return build_layers(parse_named_layers(blueprint["layers"]), blueprint["input"])
    if blueprint["kind"] == "student":
        import timm

        return Student(timm.create_model(ENCODER), blueprint["ids"], blueprint["class_count"])
    from cnncli.models.pytorch.adapters import transformers

    backbone = transformers.load(find_model(blueprint["backbone"], "train")).module
    if blueprint["kind"] == "classifier":
        return ClassifierModule(backbone, nn.Linear(*state["linear.weight"].shape[::-1]))
    head = Head(state["head.mean"], torch.ones_like(state["head.mean"]), len(blueprint["ids"]))
    return SegmenterModule(backbone, head, blueprint["ids"], blueprint["class_count"])
