"""Fitting a segmenter's head to tiles."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cnncli.core.strips import Array
from cnncli.models.blueprint import PATCH_PIXELS
from cnncli.models.pytorch.trained.segmenter import PATCH_CELLS, Head
from cnncli.training.loop import Trainer
from cnncli.training.tiles import FeatureTile, compute_sampling_weights

BATCH_SIZE = 8
LEARNING_RATE, WEIGHT_DECAY = 0.015, 0.05
IOU_WEIGHT = 2  # relative to the cross-entropy
BORDER_WEIGHT = 4
COLOR_SIGMA = 0.15  # of the Gaussian affinity between two cells' normalized colors
MIN_AFFINITY = 0.07  # penalizes borders even along an edge, or a highlight would get another class
NEIGHBORS = ((0, 1), (1, 0), (0, 3), (3, 0))  # in cells
CELL_SIDE = PATCH_PIXELS // PATCH_CELLS
SAMPLED_TILES = 200  # for the features' mean and standard deviation
MIN_CLASS_FRACTION = 1e-4


def get_step_count(tile_count: int) -> int:
    """Steps grow with the square root of `tile_count`, so larger sets get fewer epochs."""
    return min(round(36 * tile_count**0.5) + 40, 4000)


def compute_fractions(counts: Array) -> Array:
    """Return each class's pixel fraction, with a floor so that a stray pixel cannot dominate the loss."""
    return np.asarray(counts / counts.sum() + MIN_CLASS_FRACTION)


def create_head(tiles: list[FeatureTile]) -> Head:
    sampled = tiles[:: 1 + len(tiles) // SAMPLED_TILES]
    features = torch.from_numpy(np.stack([tile.features for tile in sampled])).flatten(0, 2).float()
    std = features.std(dim=0)
    return Head(features.mean(dim=0), std + std.mean() / 100 + 1e-6, len(tiles[0].counts))


def fit_head(head: Head, tiles: list[FeatureTile], steps: int, rng: np.random.Generator, title: str) -> None:
    """Train `head`. Sampling and loss weights together weight a class by the square root of its fraction."""
    counts = np.array([tile.counts for tile in tiles])
    fractions = compute_fractions(counts.sum(axis=0))
    is_sparse = counts.sum() < len(tiles) * tiles[0].classes.size / 2
    sampling_weights = compute_sampling_weights(counts, fractions)
    sampled = compute_fractions((counts * sampling_weights[:, None]).sum(axis=0))
    weights = torch.from_numpy(np.sqrt(fractions) / np.sqrt(fractions).sum() / sampled).float()[:, None, None]

    head.train().to(memory_format=torch.channels_last)

    def compute_loss(batch: Array) -> Tensor:
        features, pixels, classes, _ = (
            torch.from_numpy(np.stack(part)) for part in zip(*(tiles[index] for index in batch), strict=True)
        )
        image = pixels.float().permute(0, 3, 1, 2)
        truth = _compute_cell_fractions(classes, head.classes)
        log_probabilities = head(features.float(), image).contiguous().log_softmax(dim=1)
        loss = compute_label_loss(log_probabilities, truth, weights)
        if is_sparse:
            colors = functional.avg_pool2d(image, CELL_SIDE)
            loss = loss + BORDER_WEIGHT * _compute_border_loss(log_probabilities.exp(), colors)
        return loss

    batches = rng.choice(len(tiles), (steps, BATCH_SIZE), p=sampling_weights)
    Trainer({head: LEARNING_RATE}, steps, WEIGHT_DECAY).run_steps(batches, compute_loss, title, steps)
    head.eval()


def _compute_cell_fractions(classes: Tensor, class_count: int) -> Tensor:
    """Convert per-pixel classes to per-cell class fractions."""
    cell_pixels = [classes[:, y::CELL_SIDE, x::CELL_SIDE] for y, x in np.ndindex(CELL_SIDE, CELL_SIDE)]
    indices = torch.stack(cell_pixels, dim=1).long().clamp(max=class_count)
    fractions = torch.zeros(len(classes), class_count + 1, *indices.shape[2:])
    return fractions.scatter_add_(1, indices, torch.full(indices.shape, 1 / CELL_SIDE**2))[:, :class_count]


def _compute_border_loss(probabilities: Tensor, colors: Tensor) -> Tensor:
    """Penalize nearby cells of similar color that differ in class, which moves borders onto image edges.

    Strokes do not mark where a class ends, so otherwise a border would lie halfway between two strokes.
    """
    total, side = torch.zeros(()), colors.shape[2]
    for dy, dx in NEIGHBORS:
        first = ..., slice(0, side - dy), slice(0, side - dx)
        second = ..., slice(dy, side), slice(dx, side)
        affinity = (-(colors[first] - colors[second]).square().sum(dim=1) / (2 * COLOR_SIGMA**2)).exp()
        affinity = affinity.clamp(min=MIN_AFFINITY)
        total = total + (affinity * (1 - (probabilities[first] * probabilities[second]).sum(dim=1))).mean()
    return total / len(NEIGHBORS)


def compute_label_loss(log_probabilities: Tensor, truth: Tensor, weights: Tensor) -> Tensor:
    cross_entropy = -(log_probabilities * (truth * weights)).sum() / truth.sum()
    # The soft IoU weights every class in the batch equally, however thin it is.
    predicted = log_probabilities.exp() * truth.sum(dim=1, keepdim=True)
    areas = truth.sum(dim=(0, 2, 3))
    intersections = (predicted * truth).sum(dim=(0, 2, 3))
    ious = intersections / (predicted.sum(dim=(0, 2, 3)) + areas - intersections + 1)
    return cross_entropy + IOU_WEIGHT * (1 - ious[areas > 0]).mean()
