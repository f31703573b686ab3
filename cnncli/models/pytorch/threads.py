"""Limiting PyTorch's thread count."""

import contextlib
from collections.abc import Iterator

import torch

from cnncli.core.context import get_thread_limit


@contextlib.contextmanager
def limit_threads(max_threads: int | None = None) -> Iterator[None]:
    """Limit PyTorch to `max_threads`, by default the run's limit. Restore the global setting on exit."""
    max_threads = max_threads or get_thread_limit()
    with contextlib.ExitStack() as stack:
        if (previous := torch.get_num_threads()) > max_threads:
            stack.callback(torch.set_num_threads, previous)
            torch.set_num_threads(max_threads)
        yield


@contextlib.contextmanager
def enable_determinism(seed: int = 0, max_threads: int | None = 1) -> Iterator[None]:
    """Make CPU training reproducible. Sums depend on the thread count, so by default there is one thread."""
    with (
        limit_threads(max_threads),
        torch.random.fork_rng([]),
        torch.inference_mode(False),
        torch.enable_grad(),
    ):
        torch.manual_seed(seed)
        yield
