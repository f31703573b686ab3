"""timm's classifiers."""

import functools
import inspect
import sys
from typing import Any

import timm
from timm.data import ImageNetInfo, infer_imagenet_subset
from torch import nn

from cnncli.models.model import Model
from cnncli.models.pytorch.pretrained import Pretrained, from_checkpoint
from cnncli.models.pytorch.state_dicts import State


def build_architecture(model: Model, class_count: int | None = None) -> nn.Module:
    module: nn.Module = timm.create_model(model.architecture, num_classes=class_count)
    return module


def load(model: Model) -> Pretrained:
    loaded = from_checkpoint(model, functools.partial(build_architecture, model), _convert_state_names)
    if not loaded.labels and (subset := infer_imagenet_subset(loaded.module)):
        return loaded._replace(labels=tuple(ImageNetInfo(subset).label_descriptions()))
    return loaded


def _convert_state_names(state: State, module: nn.Module) -> State:
    """Rename tensors from another layout, such as torchvision's VGG, with timm's checkpoint filters."""
    expected_keys = module.state_dict().keys()
    if state.keys() == expected_keys:
        return state
    members = vars(sys.modules[type(module).__module__])
    renamers = [value for name, value in members.items() if "_filter_" in name and inspect.isfunction(value)]
    renamed = filter(None, map(functools.partial(_rename_state, state=state, module=module), renamers))
    return min((*renamed, state), key=lambda candidate: len(candidate.keys() ^ expected_keys))


def _rename_state(renamer: Any, state: State, module: nn.Module) -> State | None:
    """Apply `renamer` to `state`. Return None if it expects a different layout."""
    takes_module = "model" in inspect.signature(renamer).parameters
    try:
        return dict(renamer(dict(state), module) if takes_module else renamer(dict(state)))
    except (AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError):
        return None
