"""The networks that this package defines itself."""

import functools

from torch import nn

from cnncli.models.model import Model
from cnncli.models.pytorch.pretrained import Pretrained, from_checkpoint


def build_architecture(model: Model, class_count: int | None = None) -> nn.Module:
    if model.architecture == "midas_small":
        from cnncli.models.pytorch.midas import MidasSmall

        return MidasSmall()
    from cnncli.models.pytorch.lenet import build_lenet5

    return build_lenet5(class_count or 10)


def load(model: Model) -> Pretrained:
    return from_checkpoint(model, functools.partial(build_architecture, model))
