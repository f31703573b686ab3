"""torchvision's segmentation models."""

from typing import Any

from torch import Tensor, nn
from torchvision.models import get_model

from cnncli.models.model import Model
from cnncli.models.pytorch.pretrained import Pretrained, from_checkpoint
from cnncli.models.pytorch.state_dicts import State


class CoarseLogits(nn.Module):
    """A torchvision segmentation model without its last step, which upsamples every class's logits."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.backbone, self.classifier = network.backbone, network.classifier

    def forward(self, image: Tensor) -> Tensor:
        features = self.backbone(image)
        logits: Tensor = self.classifier(features.get("out", features))  # LR-ASPP uses two levels
        return logits


def build_architecture(model: Model, class_count: int | None = None) -> nn.Module:
    options = {"weights": None, "weights_backbone": None, "num_classes": class_count}
    network: nn.Module = get_model(model.architecture, **options)
    return network


def load(model: Model) -> Pretrained:
    return from_checkpoint(
        model, lambda class_count: CoarseLogits(build_architecture(model, class_count)), _drop_auxiliary_head
    )


def _drop_auxiliary_head(state: State, _: nn.Module) -> State:
    return {key: tensor for key, tensor in state.items() if not key.startswith("aux_classifier.")}
