"""Checking whether a network's output depends on weights that its checkpoint lacks. Many are unused."""

import bisect
from collections.abc import Collection

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_leaves


def find_required_weight(
    network: nn.Module, missing: dict[str, Tensor], input_shape: tuple[int, ...]
) -> str | None:
    """Return the name of a tensor in `missing` on which the output depends, or None.

    The tensors are filled with NaN, which propagates to the output. If None is returned they remain NaN,
    so they cannot be mistaken for trained weights.
    """
    # Integer tensors are counters or indices.
    names = [name for name, tensor in missing.items() if tensor.is_floating_point()]

    def is_output_affected(nan_names: Collection[str]) -> bool:
        for name in names:
            missing[name].fill_(torch.nan if name in nan_names else 1)
        with sdpa_kernel(SDPBackend.MATH):  # the fused kernel may treat NaN as a masked row
            return any(output.isnan().any() for output in tree_leaves(network(torch.ones(input_shape))))

    with torch.no_grad():
        if not names or not is_output_affected(names):
            return None
        last = len(names) - 1
        index = bisect.bisect_left(range(last), True, key=lambda end: is_output_affected(names[: end + 1]))
        return names[index]
