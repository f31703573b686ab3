"""Preprocessing and a segmenter's argmax on any PyTorch device. Tests hold them to those on the host."""

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cnncli.core.strips import Array
from cnncli.models.preprocessing.config import Resample
from cnncli.models.preprocessing.raw_batch import RawBatch
from cnncli.models.preprocessing.tensors import get_size_before_crop

WEIGHT_BITS = 22  # Pillow's precision
MAX_UPSAMPLED_VALUES = 1 << 27  # at once


def stage_images(images: Sequence[Array], is_pinned: bool) -> list[Tensor]:
    """Copy each run of images of one shape into a buffer, from which the upload need not block."""
    buffers = []
    for shape, group in itertools.groupby(map(np.atleast_3d, images), np.shape):
        members = list(group)
        buffer = torch.empty((len(members), *shape), dtype=torch.uint8, pin_memory=is_pinned)
        np.stack(members, out=buffer.numpy())
        buffers.append(buffer)
    return buffers


def preprocess_images(buffers: Sequence[Tensor], batch: RawBatch) -> Tensor:
    """Convert `buffers`, each N x height x width x channels in bytes, to the network's input."""
    config, (height, width) = batch.config, batch.input_size
    parts = []
    for buffer in buffers:
        size = get_size_before_crop(buffer.shape[1], buffer.shape[2], config, batch.input_size)
        resized = _resize(buffer.permute(0, 3, 1, 2), size, config.resample)
        top, left = round((size[0] - height) / 2), round((size[1] - width) / 2)
        parts.append(resized[:, :, top : top + height, left : left + width].expand(-1, 3, -1, -1))
    planes = torch.cat(parts).flip(1) if config.channels == "bgr" else torch.cat(parts)
    channels = [(planes[:, index] / 255 - config.mean[index]) / config.std[index] for index in range(3)]
    rows, columns = config.get_margins(batch.input_size)
    return functional.pad(torch.stack(channels, dim=1), (*columns, *rows)).contiguous(
        memory_format=torch.channels_last
    )


def _resize(images: Tensor, size: tuple[int, int], resample: Resample) -> Tensor:
    """Resize bytes to floats. All but "cubic" is Pillow's integer arithmetic, so the results are equal."""
    if resample == "cubic":
        return functional.interpolate(images.float(), size, mode="bicubic")
    removed_rows, removed_columns = images.shape[2] - size[0], images.shape[3] - size[1]
    for axis in (2, 3) if removed_rows > max(0, 2 * removed_columns) else (3, 2):  # Pillow's order
        if images.shape[axis] == size[axis - 2]:
            continue
        sources, weights = _get_taps(images.shape[axis], size[axis - 2], resample, images.device)
        total: Tensor | int = 1 << (WEIGHT_BITS - 1)
        for tap_sources, tap_weights in zip(
            sources, weights if axis == 3 else weights[..., None], strict=True
        ):
            total = images.index_select(axis, tap_sources) * tap_weights + total
        images = (torch.as_tensor(total) >> WEIGHT_BITS).clamp_(0, 255).to(torch.uint8)
    return images.float()


@functools.lru_cache(256)
def _get_taps(
    length: int, new_length: int, resample: Resample, device: torch.device
) -> tuple[Tensor, Tensor]:
    """Return the source index and the weight of each tap, as taps x `new_length`."""
    scale = length / new_length
    stretch = max(scale, 1)
    support = stretch * (1 if resample == "bilinear" else 2)
    centers = (np.arange(new_length) + 0.5) * scale
    sources = (centers - support + 0.5).astype(int).clip(0) + np.arange(2 * math.ceil(support) + 1)[:, None]
    distances = abs((sources - centers + 0.5) * (1 / stretch))
    weights = 1 - distances
    if resample == "bicubic":
        near, far = (
            (1.5 * distances - 2.5) * distances**2 + 1,
            -0.5 * (((distances - 5) * distances + 8) * distances - 4),
        )
        weights = np.where(distances < 1, near, far)
    weights *= sources < np.minimum((centers + support + 0.5).astype(int), length)
    weights *= (1 << WEIGHT_BITS) / weights.sum(axis=0)
    integers = np.trunc(weights + np.copysign(0.5, weights)).astype(np.int32)
    is_used = integers.any(axis=1)
    return torch.from_numpy(sources[is_used].clip(max=length - 1)).to(device), torch.from_numpy(
        integers[is_used]
    ).to(device)


def upsample_argmax(scores: Tensor, sizes: Sequence[tuple[int, int]]) -> Tensor:
    """Return the ids of classes x height x width `scores`, at the last of `sizes`, in bytes."""
    best, ids = None, None
    step = max(1, MAX_UPSAMPLED_VALUES // max(height * width for height, width in sizes))
    for first_id in range(0, len(scores), step):
        planes = scores[None, first_id : first_id + step].float().contiguous()
        for size in sizes:
            planes = functional.interpolate(planes, size, mode="bilinear")
        values, indices = planes[0].max(dim=0)
        if best is None or ids is None:
            best, ids = values, indices
        else:
            best, ids = torch.maximum(best, values), torch.where(values > best, indices + first_id, ids)
    assert ids is not None
    return ids.to(torch.uint8)
