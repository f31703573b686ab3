"""Reading the checkpoints that training scripts save, without executing code from them."""

import argparse
import pathlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from cnncli.core.errors import CnnError

State = dict[str, Tensor]

# The keys under which scripts save the weights, by priority. Averaged weights come first, as in timm.
STATE_DICT_KEYS = ("state_dict_ema", "model_ema", "state_dict", "model", "model_state_dict")
# Plain data that scripts save with the weights: their arguments, and metrics as NumPy values.
_SCALAR, _ARRAY = np.float64().__reduce__()[0], np.empty(0).__reduce__()[0]
SAFE_GLOBALS: list[Any] = [
    argparse.Namespace,
    pathlib.PosixPath,
    np.ndarray,
    np.dtype,
    *(type(np.dtype(code)) for code in "?bBhilqefd"),
    _SCALAR,
    _ARRAY,
    (_SCALAR, "numpy.core.multiarray.scalar"),  # as NumPy 1 named them
    (_ARRAY, "numpy.core.multiarray._reconstruct"),
]


def read_state(checkpoint: Path) -> State:
    """Return the state dict in `checkpoint`, which may be nested, without any wrapper's prefix."""
    try:
        if checkpoint.suffix == ".safetensors":
            saved = safetensors.torch.load_file(checkpoint)
        else:
            with torch.serialization.safe_globals(SAFE_GLOBALS):
                saved = torch.load(checkpoint, map_location="cpu", weights_only=True)
    except MemoryError:
        raise
    except Exception as error:  # unpickling fails in many ways
        raise CnnError(
            f"{checkpoint} is damaged, or is not a checkpoint of plain tensors",
            "cnn reads safetensors and torch.save(model.state_dict()), and runs no code from them.",
        ) from error
    state = _extract_weights(saved, checkpoint)
    state.pop("n_averaged", None)  # the counter of PyTorch's AveragedModel
    # DataParallel, torch.compile and Lightning each add a prefix to all names.
    while len({name.partition(".")[0] for name in state}) == 1 and all("." in name for name in state):
        state = {name.partition(".")[2]: tensor for name, tensor in state.items()}
    return state


def _extract_weights(saved: Any, checkpoint: Path) -> State:
    if _is_state(saved):
        return dict(saved)
    entries = saved.items() if isinstance(saved, Mapping) else ()
    states = {key: value for key, value in entries if _is_state(value)}
    for key in STATE_DICT_KEYS:
        if key in states:
            return dict(states[key])
    if not states:
        raise CnnError(f"{checkpoint} contains no weights; save them with torch.save(model.state_dict())")
    if len(states) > 1:
        raise CnnError(
            f"{checkpoint} contains several networks: {', '.join(map(str, states))}",
            "Save one of them separately, with torch.save(model.state_dict()).",
        )
    return dict(next(iter(states.values())))


def _is_state(value: Any) -> bool:
    has_items = isinstance(value, Mapping) and len(value) > 0
    return has_items and all(isinstance(key, str) and isinstance(item, Tensor) for key, item in value.items())
