"""The one training loop: AdamW, with a learning rate that warms up and then decays to 0."""

import math
import time
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

import torch
from torch import Tensor, nn

from cnncli.core.context import get_reporter
from cnncli.core.errors import CnnError

Batch = TypeVar("Batch")

WARM_UP_FRACTION, INITIAL_RATE_FRACTION = 0.1, 0.04
MAX_LOSS_GROWTH = 100  # over the first loss


class Trainer:
    def __init__(
        self,
        learning_rates: Mapping[nn.Module, float],
        step_count: int,
        weight_decay: float,
        max_seconds: float = math.inf,
    ) -> None:
        """`learning_rates` has each part's peak. The schedule is compressed to fit `max_seconds`."""
        groups = [{"params": list(part.parameters()), "peak": rate} for part, rate in learning_rates.items()]
        self._optimizer = torch.optim.AdamW(groups, weight_decay=weight_decay, fused=True)
        self._planned_step_count, self._max_seconds = step_count, max_seconds
        self._start_time = time.monotonic()
        self._max_loss = math.inf
        self.step_count = 0

    def run_steps(
        self, batches: Iterable[Batch], compute_loss: Callable[[Batch], Tensor], title: str, count: int
    ) -> float:
        """Take a step for each of `count` batches, while there is time. Return the mean loss."""
        losses: list[float] = []
        for batch in get_reporter().track_progress(batches, title, count):
            elapsed_fraction = (time.monotonic() - self._start_time) / self._max_seconds
            if elapsed_fraction >= 1 and losses:
                break
            self._set_rates(max(self.step_count / self._planned_step_count, elapsed_fraction))
            loss = compute_loss(batch)
            self._optimizer.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            self._optimizer.step()
            self.step_count += 1
            losses.append(loss.item())
            if self.step_count == 1:
                self._max_loss = MAX_LOSS_GROWTH * max(losses[0], 1)
            self.check_loss(losses[-1])
        return sum(losses) / len(losses)

    def _set_rates(self, progress: float) -> None:
        if progress < WARM_UP_FRACTION:
            factor = 1 - (1 - INITIAL_RATE_FRACTION) * _decay(progress / WARM_UP_FRACTION)
        else:
            factor = _decay((progress - WARM_UP_FRACTION) / (1 - WARM_UP_FRACTION))
        for group in self._optimizer.param_groups:
            group["lr"] = factor * group["peak"]

    def check_loss(self, loss: float) -> None:
        if not loss < self._max_loss:
            rate = max(group["peak"] for group in self._optimizer.param_groups)
            raise CnnError(
                f"training diverged: the loss is {loss:.3g} at step {self.step_count:,}; "
                f"try a --learning-rate below {rate:g}"
            )


def _decay(progress: float) -> float:
    return (1 + math.cos(math.pi * min(progress, 1))) / 2
