"""The network of `train classify`: logistic regression on the backbone's pooled tokens."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from cnncli.models.pytorch.dinov2 import TAPS
from cnncli.models.pytorch.trained.segmenter import resize_to_patch_multiple

L2_PENALTY = 1e-3  # for features that are scaled to a mean distance of 1 from their mean


class ClassifierModule(nn.Module):
    """From a normalized image of any size to the probability of each class."""

    def __init__(self, backbone: nn.Module, linear: nn.Linear) -> None:
        super().__init__()
        self.backbone, self.linear = backbone, linear

    def forward(self, image: Tensor) -> Tensor:
        logits: Tensor = self.linear(pool_tokens(self.backbone(resize_to_patch_multiple(image))))
        return logits.softmax(dim=1)


def pool_tokens(tokens: Tensor) -> Tensor:
    """Concatenate the last layer's class token and its mean patch token."""
    last = tokens.chunk(TAPS, dim=2)[-1]
    return torch.cat([last[:, 0], last[:, 1:].mean(dim=1)], dim=1)


def fit_linear(features: Tensor, class_ids: Tensor, class_count: int) -> nn.Linear:
    """Fit a logistic regression with balanced class weights."""
    mean = features.mean(dim=0)
    scale = (features - mean).norm(dim=1).mean() + 1e-6
    inputs = (features - mean) / scale
    weights = 1 / class_ids.bincount(minlength=class_count).clamp(min=1)
    linear = nn.Linear(len(mean), class_count)
    for parameter in linear.parameters():
        nn.init.zeros_(parameter)
    optimizer = torch.optim.LBFGS(linear.parameters(), max_iter=200, line_search_fn="strong_wolfe")

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        loss = functional.cross_entropy(linear(inputs), class_ids, weights)
        loss = loss + L2_PENALTY / class_count * linear.weight.square().sum()
        loss.backward()  # type: ignore[no-untyped-call]
        return loss

    optimizer.step(compute_loss)  # type: ignore[no-untyped-call]
    linear.requires_grad_(False)
    linear.weight.div_(scale)
    linear.bias.sub_(linear.weight @ mean)
    return linear
