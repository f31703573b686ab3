"""The network of `train segment --distill`: ResNet-18 up to stride 16, and a light top-down head."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from cnncli.models.pytorch.trained.segmenter import build_block, spread_classes

ENCODER = "resnet18"
STRIDE = 4  # of the logits
WIDE, NARROW = 64, 32  # channels of the head
ABSENT_LOGIT = -50


class Student(nn.Module):
    def __init__(self, resnet: Any, ids: Sequence[int], class_count: int) -> None:
        super().__init__()
        self.ids, self.class_count = ids, class_count
        self.stem = nn.Sequential(resnet.conv1, resnet.bn1, resnet.maxpool, resnet.act1, resnet.layer1)
        self.encoder = nn.ModuleList([resnet.layer2, resnet.layer3])
        self.laterals = nn.ModuleList(
            [build_block(64, NARROW, 1), build_block(128, WIDE, 1), build_block(256, WIDE, 1)]
        )
        self.middle = build_block(WIDE, NARROW)
        self.output = nn.Sequential(build_block(NARROW, NARROW), nn.Conv2d(NARROW, len(ids), 1))

    def forward(self, image: Tensor) -> Tensor:
        return spread_classes(self.compute_logits(image), self.ids, self.class_count, ABSENT_LOGIT)

    def compute_logits(self, image: Tensor) -> Tensor:
        """Return a channel for each of `ids`."""
        fine = self.stem(image)
        medium = self.encoder[0](fine)
        coarse = self.encoder[1](medium)
        merged = self.middle(_add_upsampled(self.laterals[1](medium), self.laterals[2](coarse)))
        logits: Tensor = self.output(_add_upsampled(self.laterals[0](fine), merged))
        return logits


def _add_upsampled(fine: Tensor, coarse: Tensor) -> Tensor:
    return fine + functional.interpolate(coarse, fine.shape[2:], mode="bilinear")
