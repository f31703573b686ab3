"""Fitting the student to crops of images, with the class probabilities of their labels or of the teacher."""

import math

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cnncli.core.strips import Array
from cnncli.models.preprocessing.config import PreprocessConfig
from cnncli.models.pytorch.trained.student import STRIDE, Student
from cnncli.training.fit import compute_fractions, compute_label_loss
from cnncli.training.image_classifier import create_normalizer
from cnncli.training.loop import Trainer

TARGET_STRIDE = 2  # of the stored probabilities
BATCH_SIZE, CROP_SIDE = 10, 128
ENCODER_RATE, HEAD_RATE, WEIGHT_DECAY = 4e-3, 1e-2, 0.05
MAX_LOG_ZOOM = 0.25
CLASS_EXPONENT = -0.15  # of a class's fraction, for its weight in the loss
CENTER_EXPONENT = -0.8  # and for the chance that a crop is around one of its pixels
CELL_SIDE = 8  # of the grid of crop centers, in stored probabilities


def fit_student(
    student: Student,
    images: Array,
    targets: Array,
    config: PreprocessConfig,
    step_count: int,
    max_seconds: float,
    device: str,
    learning_rate: float | None,
    seed: int,
) -> int:
    """`images` are N x H x W x 3, and `targets` N x classes x H/2 x W/2, in bytes. Return the step count."""
    rng, normalize = np.random.default_rng(seed), create_normalizer(config, device)
    fractions = compute_fractions(
        np.sum([target.sum(axis=(1, 2), dtype=np.int64) for target in targets], axis=0)
    )
    loss_weights = fractions**CLASS_EXPONENT / (fractions ** (1 + CLASS_EXPONENT)).sum()
    weights = torch.tensor(loss_weights, dtype=torch.float32, device=device)[:, None, None]
    centers = _sample_centers(targets, fractions**CENTER_EXPONENT, step_count * BATCH_SIZE, rng)

    def create_batch(batch_centers: Array) -> list[Array]:
        crops = [_cut_crop(images[index], targets[index], y, x, rng) for index, y, x in batch_centers]
        return [np.stack(part) for part in zip(*crops, strict=True)]

    def compute_loss(batch: list[Array]) -> Tensor:
        log_probabilities = student.compute_logits(normalize(batch[0])).contiguous().log_softmax(dim=1)
        sharpened = torch.from_numpy(batch[1]).to(device).float().square()  # or thin classes would fade
        return compute_label_loss(log_probabilities, functional.normalize(sharpened, p=1), weights)

    student.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    student.stem.requires_grad_(False).eval()  # its gradients would take a third of the time
    head_rate = learning_rate or HEAD_RATE
    head = nn.ModuleList([student.laterals, student.middle, student.output])
    rates: dict[nn.Module, float] = {student.encoder: head_rate * ENCODER_RATE / HEAD_RATE, head: head_rate}
    trainer = Trainer(rates, step_count, WEIGHT_DECAY, max_seconds)
    batches = map(create_batch, centers.reshape(step_count, BATCH_SIZE, 3))
    trainer.run_steps(batches, compute_loss, "fitting the student", step_count)
    student.eval()
    return trainer.step_count


def _sample_centers(targets: Array, class_weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Return `count` rows of an image's index, and a y and x in it. Rare classes get more of them."""
    grid = tuple(max(1, side // CELL_SIDE) for side in targets.shape[2:])
    chances = np.array(
        [
            cv2.resize(
                np.einsum("c,chw->hw", class_weights.astype(np.float32), target),
                grid[::-1],
                interpolation=cv2.INTER_AREA,
            )
            for target in targets
        ],
        float,
    )
    indices, rows, columns = np.unravel_index(
        rng.choice(chances.size, count, p=chances.ravel() / chances.sum()), chances.shape
    )
    cell_pixels = CELL_SIDE * TARGET_STRIDE
    return np.column_stack(
        [indices, rows * cell_pixels + cell_pixels // 2, columns * cell_pixels + cell_pixels // 2]
    )


def _cut_crop(image: Array, target: Array, y: int, x: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return a crop that contains the pixel at `y` and `x`, with a random scale, gamma and color gain."""
    side = round(CROP_SIDE / TARGET_STRIDE * math.exp(rng.uniform(-MAX_LOG_ZOOM, MAX_LOG_ZOOM)))
    side = min(side, *target.shape[1:])
    top, left = (
        int(np.clip(center // TARGET_STRIDE - side * rng.uniform(0.15, 0.85), 0, length - side))
        for center, length in zip((y, x), target.shape[1:], strict=True)
    )
    planes = target[:, top : top + side, left : left + side]
    cells = np.array(
        [cv2.resize(plane, (CROP_SIDE // STRIDE,) * 2, interpolation=cv2.INTER_AREA) for plane in planes]
    )
    top, left, side = (TARGET_STRIDE * length for length in (top, left, side))
    pixels = cv2.resize(image[top : top + side, left : left + side], (CROP_SIDE, CROP_SIDE))
    gains = np.exp(rng.normal(0, 0.2) + rng.normal(0, 0.04, 3))
    table = 255 * np.linspace(0, 1, 256)[:, None] ** math.exp(rng.normal(0, 0.25)) * gains
    return cv2.LUT(pixels, table.clip(0, 255).round().astype(np.uint8)[None]), cells
