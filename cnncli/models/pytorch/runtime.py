"""Running a network in PyTorch: on a GPU, or on the CPU where OpenVINO cannot."""

import contextlib
import math
import threading
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from cnncli.core.choices import Precision
from cnncli.core.errors import CnnError, InputError, get_first_line, is_out_of_memory
from cnncli.core.strips import Array
from cnncli.models.loading import Runtime
from cnncli.models.preprocessing.raw_batch import DeviceIds, RawBatch
from cnncli.models.pytorch import device_steps
from cnncli.models.pytorch.threads import limit_threads

BATCH_PIXELS = 8 << 20

_launch_lock = threading.Lock()  # one for all networks, since PyTorch's precision settings are global


class DeviceError(CnnError):
    """A GPU cannot run the network at all."""


def find_device_problem(device: str) -> str | None:
    """Return why PyTorch cannot use `device`, or None. A test convolution detects unsupported GPUs."""
    with warnings.catch_warnings(action="ignore"):
        if not getattr(torch, device).is_available():
            return "PyTorch finds no such device here"
        try:
            ones = torch.ones(1, 1, 3, 3).to(device)
            nn.functional.conv2d(ones + ones, ones).cpu()
        except RuntimeError as error:
            return f"PyTorch cannot use the device: {get_first_line(error)}"
    return None


class TorchRuntime:
    """Run one batch at a time, while other threads decode and encode.

    A batch is split when memory runs out. An image that does not fit alone is passed to `fallback`.
    """

    def __init__(
        self,
        module: nn.Module,
        device: str,
        precision: Precision,
        fallback: Runtime | None = None,
    ) -> None:
        if device != "cpu" and (problem := find_device_problem(device)):
            raise DeviceError(f"--device {device}: {problem}; use --device cpu")
        try:
            self._module = module.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            raise DeviceError(f"--device {device}: the network does not fit its free memory") from error
        self._device = device
        self._is_fast = precision == "fast" and device != "cpu"
        self._fallback, self._batch_pixels = fallback, BATCH_PIXELS

    def __call__(self, images: Array | RawBatch, *others: Array) -> tuple[Array, ...]:
        parts, start = [], 0
        image_pixels = math.prod(images.shape[2:])
        while start < len(images):
            stop = min(len(images), start + max(1, self._batch_pixels // image_pixels))
            tensors: list[Any] = [tensor[start:stop] for tensor in (images, *others)]
            outputs = self._try_batch(tensors)
            if outputs is None and stop - start > 1:
                self._batch_pixels = (stop - start) // 2 * image_pixels
                continue
            parts.append(outputs or self._run_fallback(tensors))
            start = stop
        return parts[0] if len(parts) == 1 else tuple(map(np.concatenate, zip(*parts, strict=True)))

    def _try_batch(self, tensors: list[Any]) -> tuple[Array, ...] | None:
        """Return None if the device runs out of memory."""
        try:
            return self._run(*tensors)
        except CnnError:
            raise
        except (RuntimeError, AssertionError, ValueError, MemoryError) as error:
            if is_out_of_memory(error):
                return None
            height, width = tensors[0].shape[2:]
            raise InputError(
                f"the network fails on an input of {width}x{height}: {get_first_line(error)}"
            ) from error

    def _run_fallback(self, tensors: list[Any]) -> tuple[Array, ...]:
        images, *others = tensors
        if self._fallback and isinstance(images, RawBatch):
            outputs = self._fallback(images.to_array(), *others)
            return (
                _download_ids(_find_ids(torch.from_numpy(outputs[0]), images))
                if images.argmax_sizes
                else outputs
            )
        if self._fallback:
            return self._fallback(*tensors)
        height, width = tensors[0].shape[2:]
        raise CnnError(
            f"the {self._device} device has too little free memory for an input of {width}x{height}",
            "Choose a smaller --size, or another --device.",
        )

    def _run(self, images: Array | RawBatch, *others: Array) -> tuple[Array, ...]:
        """Only the launch holds the lock, so the next batch is queued during the wait for results."""
        batch = images if isinstance(images, RawBatch) else None
        has_bfloat16 = self._device == "cuda" and torch.cuda.is_bf16_supported(False)
        half = torch.bfloat16 if has_bfloat16 else torch.float16
        precision = torch.autocast(self._device, half) if self._is_fast else _disable_tf32()
        with torch.inference_mode():
            buffers = device_steps.stage_images(batch.images, self._device == "cuda") if batch else []
            with _launch_lock, limit_threads():
                if batch:
                    uploaded = [
                        buffer.to(self._device, non_blocking=self._device == "cuda") for buffer in buffers
                    ]
                    tensor = device_steps.preprocess_images(uploaded, batch)
                else:
                    tensor = torch.from_numpy(images).to(self._device, memory_format=torch.channels_last)
                with precision:
                    outputs = tree_leaves(
                        self._module(tensor, *(torch.from_numpy(other).to(self._device) for other in others))
                    )
                ids = _find_ids(outputs[0], batch) if batch and batch.argmax_sizes else None
            if ids:
                return _download_ids(ids)
            return tuple(output.float().contiguous().cpu().numpy() for output in outputs)


def _find_ids(scores: Tensor, batch: RawBatch) -> list[tuple[Tensor, Tensor, int]]:
    """Return each image's ids, whether its scores are finite, and their number of classes."""
    return [
        (device_steps.upsample_argmax(maps, sizes), maps.isfinite().all(), len(maps))
        for maps, sizes in zip(scores, batch.argmax_sizes, strict=True)
    ]


def _download_ids(results: list[tuple[Tensor, Tensor, int]]) -> tuple[Array]:
    outputs = np.empty(len(results), object)
    for index, (ids, is_finite, class_count) in enumerate(results):
        outputs[index] = DeviceIds(ids.cpu().numpy(), bool(is_finite), class_count)
    return (outputs,)


@contextlib.contextmanager
def _disable_tf32() -> Iterator[None]:
    """By default, CUDA convolutions round their inputs to 10 bits."""
    settings = (torch.backends.cudnn.conv, torch.backends.cuda.matmul)  # type: ignore[attr-defined]
    previous = [setting.fp32_precision for setting in settings]
    for setting in settings:
        setting.fp32_precision = "ieee"
    try:
        yield
    finally:
        for setting, value in zip(settings, previous, strict=True):
            setting.fp32_precision = value
