"""State that passes from each video frame to the next, while frames are processed concurrently."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

Value = TypeVar("Value")


class FrameState:
    """One frame's state. Frames start in order, so waiting for the previous frame cannot deadlock."""

    def __init__(self, previous: "FrameState | None") -> None:
        self._previous = previous
        self._values: dict[Hashable, Any] = {}
        self._changed = threading.Condition()
        self._is_closed = False

    def update_value(self, key: Hashable, update: Callable[[Value | None], Value]) -> Value:
        """Store and return `update` of the previous frame's value for `key`, or of None if it has none."""
        value = update(self._previous._wait_for_value(key) if self._previous else None)
        with self._changed:
            self._values[key] = value
            self._changed.notify_all()
        return value

    def close(self) -> None:
        """Signal that this frame will store no more values."""
        with self._changed:
            self._previous, self._is_closed = None, True
            self._changed.notify_all()

    def _wait_for_value(self, key: Hashable) -> Any:
        with self._changed:
            self._changed.wait_for(lambda: key in self._values or self._is_closed)
            return self._values.get(key)
