"""Threads for files, frames and strips. NumPy, OpenCV and the codecs release the GIL."""

import contextlib
import queue
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, Generic, TypeVar

from cnncli.core.context import RunContext, get_context, set_context

Item = TypeVar("Item")
Value = TypeVar("Value")

_END = object()


class PrefetchIterator(Generic[Item]):
    """An iterator that prefetches up to `depth` items on a background thread."""

    def __init__(self, items: Iterable[Item], depth: int) -> None:
        self._queue: queue.Queue[tuple[Any, BaseException | None]] = queue.Queue(depth)
        self._next: tuple[Any, BaseException | None] | None = None
        self._is_closed = False
        # A daemon thread, because it may be blocked on a pipe when the run ends.
        threading.Thread(target=self._fetch, args=(items, get_context()), daemon=True).start()

    def __iter__(self) -> Iterator[Item]:
        return self

    def __next__(self) -> Item:
        if self.wait_for_end(None):
            raise StopIteration
        assert self._next
        (item, error), self._next = self._next, None
        if error:
            raise error
        return item  # type: ignore[no-any-return]

    def wait_for_end(self, timeout: float | None) -> bool:
        """Wait up to `timeout` seconds for the next item. Return whether the iterator is exhausted."""
        with contextlib.suppress(queue.Empty):
            self._next = self._next or self._queue.get(timeout=timeout)
        return self._next is not None and self._next[0] is _END

    def close(self) -> None:
        self._is_closed = True
        with contextlib.suppress(queue.Empty):  # drain the queue, in case the thread is blocked in `put`
            while True:
                self._queue.get_nowait()

    def _fetch(self, items: Iterable[Item], context: RunContext) -> None:
        set_context(context)
        try:
            for item in items:
                self._queue.put((item, None))
                if self._is_closed:
                    return
            self._queue.put((_END, None))
        except BaseException as error:
            self._queue.put((None, error))


def map_parallel(function: Callable[[Item], Value], items: Iterable[Item]) -> Generator[Value, None, None]:
    """Map on a thread pool with bounded prefetch. Yield each value in order, as soon as it is ready.

    In a worker thread this is a plain `map`, so only the outermost loop is parallel: the files of a
    directory, the frames of a video, or the strips of a single image.
    """
    context = get_context()
    if context.threads == 1 or context.is_worker or (isinstance(items, Sized) and len(items) <= 1):
        yield from map(function, items)
        return
    worker_context = replace(context, is_worker=True)
    pool = ThreadPoolExecutor(context.threads, initializer=set_context, initargs=(worker_context,))
    futures = PrefetchIterator((pool.submit(function, item) for item in items), 2 * context.threads)
    try:
        for future in futures:
            yield future.result()
    finally:
        futures.close()
        pool.shutdown(cancel_futures=True)


def map_parallel_after_first(
    function: Callable[[Item], Value], items: Iterator[Item]
) -> Generator[Value, None, None]:
    """Map the first item in this thread, where its strips use all cores and Ctrl-C can stop a download."""
    for item in items:
        yield function(item)
        break
    yield from map_parallel(function, items)
