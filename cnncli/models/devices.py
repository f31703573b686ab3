"""Device selection. PyTorch takes seconds to import, so it is queried only if a GPU would be faster."""

import os
import platform
import shutil
import sys

from cnncli.core.choices import Device
from cnncli.core.context import get_thread_limit
from cnncli.core.errors import CnnError

GPUS: tuple[Device, ...] = ("cuda", "mps")
GPU_START_SECONDS = 8  # importing PyTorch, starting the device and loading the weights
GIGAMACS_PER_CORE = 40  # per second


def choose_device(gigamacs: float) -> Device:
    """Return the device that finishes a job of `gigamacs` first, including its start-up time."""
    if gigamacs / (GIGAMACS_PER_CORE * get_thread_limit()) < GPU_START_SECONDS or not has_gpu_driver():
        return "cpu"
    from cnncli.models.pytorch.runtime import find_device_problem

    return next((gpu for gpu in GPUS if not find_device_problem(gpu)), "cpu")


def resolve_device(device: Device, gigamacs: float) -> Device:
    """Return the device for a training job. Raise if the requested one is unusable."""
    if device in ("auto", "cpu"):
        return choose_device(gigamacs) if device == "auto" else device
    from cnncli.models.pytorch.runtime import find_device_problem

    if problem := find_device_problem(device):
        raise CnnError(f"--device {device}: {problem}; use --device cpu")
    return device


def has_gpu_driver() -> bool:
    if sys.platform == "darwin":
        return platform.machine() == "arm64"
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not is_hidden and (os.path.exists("/dev/nvidiactl") or shutil.which("nvidia-smi") is not None)
