"""A run's thread count and progress reporter, visible only to that run's threads."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TypeVar

Item = TypeVar("Item")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class ProgressReporter:
    """Receives progress events and log messages. This base class ignores them, for library use."""

    @property
    def shows_progress(self) -> bool:
        """Whether other libraries may draw progress bars."""
        return False

    def log_message(self, text: str) -> None:
        """Log one line for the user."""

    def report_step(self, text: str) -> contextlib.AbstractContextManager[object]:
        """Return a context manager that wraps a slow step of unknown duration."""
        return contextlib.nullcontext()

    def track_progress(self, items: Iterable[Item], text: str, total: int) -> Iterable[Item]:
        """Return `items`, reporting progress towards `total` as they are consumed."""
        return items

    def report_download(self, name: str, size: int | None) -> None:
        self.log_message(f"downloading {name} ({size / 1e6:.0f} MB)" if size else f"downloading {name}")


@dataclass(frozen=True)
class RunContext:
    threads: int = CORES
    reporter: ProgressReporter = field(default_factory=ProgressReporter)
    may_fork: bool = False  # only the program that owns the process knows that forking is safe
    is_worker: bool = False  # a pool thread, which starts no nested pool


_DEFAULT = RunContext()
_current = ContextVar("run_context", default=_DEFAULT)


def get_context() -> RunContext:
    return _current.get()


def get_reporter() -> ProgressReporter:
    return _current.get().reporter


def get_thread_limit() -> int:
    return _current.get().threads


def set_context(context: RunContext) -> None:
    """Set the calling thread's context permanently. Use it only in threads and processes that cnn starts."""
    _current.set(context)


@contextlib.contextmanager
def use_context(context: RunContext) -> Iterator[None]:
    """Set the calling thread's context inside a `with` block."""
    token = _current.set(context)
    try:
        yield
    finally:
        _current.reset(token)
