"""The network of `train segment`: a frozen backbone, a trained head, and a guided filter."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from cnncli.models.blueprint import PATCH_PIXELS, PATCH_SIDE
from cnncli.models.pytorch.trained.guided_filter import apply_guided_filter

PATCH_CELLS = PATCH_PIXELS // 2  # per side of a patch; the head outputs logits for each cell
CONTEXT, DETAIL = 32, 16  # channels that are computed from the patches, and from the pixels
DROPOUT = 0.1
FEATURE_GAIN = 0.3  # lowers the effective learning rate of the first layer, which has many inputs


class Head(nn.Module):
    """Classifies patch features, then refines the class borders with a small branch on the pixels."""

    mean: Tensor
    scale: Tensor

    def __init__(self, mean: Tensor, std: Tensor, classes: int) -> None:
        """`mean` and `std` are those of the backbone's features."""
        super().__init__()
        self.classes = classes
        self.register_buffer("mean", mean)
        self.register_buffer("scale", FEATURE_GAIN / std)
        self.linear = nn.Conv2d(len(mean), classes + CONTEXT, 1)
        self.context = nn.Sequential(build_block(CONTEXT, CONTEXT), nn.Conv2d(CONTEXT, classes + CONTEXT, 1))
        self.detail = nn.Sequential(build_block(3, DETAIL, 4, stride=2), build_block(DETAIL, DETAIL))
        last = nn.Conv2d(CONTEXT, classes, 1)
        self.fusion = nn.Sequential(
            build_block(DETAIL + classes + CONTEXT, CONTEXT, 1), build_block(CONTEXT, CONTEXT), last
        )
        nn.init.zeros_(self.linear.weight[:classes])
        nn.init.zeros_(last.weight)

    def forward(self, features: Tensor, pixels: Tensor) -> Tensor:
        """Return logits for each cell. `features` is channels-last, and `pixels` channels-first."""
        scale = self.scale
        if self.training:
            scale = functional.dropout(scale.expand(len(features), 1, 1, -1), DROPOUT)
        coarse = self.linear(((features - self.mean) * scale).permute(0, 3, 1, 2))
        coarse = coarse + self.context(coarse[:, self.classes :].relu())
        upsampled = functional.interpolate(coarse, scale_factor=PATCH_CELLS, mode="bilinear")
        correction: Tensor = self.fusion(torch.cat([self.detail(pixels), upsampled], dim=1))
        return upsampled[:, : self.classes] + correction

    def compute_probabilities(self, image: Tensor, tokens: Tensor) -> Tensor:
        """Return class probabilities for each pixel of `image`, from its backbone `tokens`."""
        rows, columns = get_patch_grid(image)
        pixels = functional.interpolate(image, (rows * PATCH_PIXELS, columns * PATCH_PIXELS), mode="bilinear")
        logits = self(tokens[:, 1:].reshape(-1, rows, columns, len(self.mean)), pixels)
        scores = apply_guided_filter(logits.softmax(dim=1), functional.avg_pool2d(pixels, 2), image)
        # The filter copies the image's noise, which would leave single pixels that count as objects.
        return functional.avg_pool2d(scores, 3, 1, 1, count_include_pad=False).clamp(0, 1)


class SegmenterModule(nn.Module):
    """From a normalized image of any size to the probability of each class id, at that size."""

    def __init__(self, backbone: nn.Module, head: Head, ids: Sequence[int], class_count: int) -> None:
        """`ids` are those of the head's classes. Other ids below `class_count` get probability 0."""
        super().__init__()
        self.backbone, self.head = backbone, head
        self.ids, self.class_count = ids, class_count

    def forward(self, image: Tensor) -> Tensor:
        scores = self.head.compute_probabilities(image, self.backbone(resize_to_patch_multiple(image)))
        return spread_classes(scores, self.ids, self.class_count, 0)


def spread_classes(scores: Tensor, ids: Sequence[int], class_count: int, absent_score: float) -> Tensor:
    """Move the channels of `scores` to their `ids`, among `class_count` channels."""
    if len(ids) == class_count:
        return scores
    order = [ids.index(id) if id in ids else len(ids) for id in range(class_count)]
    return torch.cat([scores, torch.zeros_like(scores[:, :1]) + absent_score], dim=1)[:, order]


def get_patch_grid(image: Tensor) -> list[int]:
    """Return the number of patch rows and columns that cover `image`."""
    return [(side + PATCH_SIDE - 1) // PATCH_SIDE for side in image.shape[2:]]


def resize_to_patch_multiple(image: Tensor) -> Tensor:
    size = [count * PATCH_SIDE for count in get_patch_grid(image)]
    return functional.interpolate(image, size, mode="bilinear")


def build_block(inputs: int, outputs: int, side: int = 3, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, side, stride, (side - 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())
