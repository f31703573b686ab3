"""Sending items in chunks to workers that share no memory with this process."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence

from cnncli.pipeline.item_result import ItemResult
from cnncli.pipeline.naming import WorkItem

MAX_CHUNK_SIZE = 32  # sending one costs about a millisecond
CHUNKS_PER_WORKER = 4  # submitted ahead

PendingChunk = Callable[[], list[ItemResult]]  # blocks until the chunk's results arrive


def run_in_chunks(
    items: Sequence[WorkItem], submit: Callable[[slice], PendingChunk], count_workers: Callable[[], int]
) -> Iterator[ItemResult]:
    """Yield the results in order. Chunks are small at the start for latency, and at the end for balance."""
    pending: deque[tuple[int, PendingChunk]] = deque()
    start = 0
    while pending or start < len(items):
        max_pending = CHUNKS_PER_WORKER * count_workers()
        while start < len(items) and len(pending) < max_pending:
            size = max(1, min(MAX_CHUNK_SIZE, start // max_pending + 1, (len(items) - start) // max_pending))
            pending.append((start, submit(slice(start, start + size))))
            start += size
        index, wait_for_item_results = pending.popleft()
        for item_result in wait_for_item_results():
            item_result.item = items[index]  # a worker's copy may have absolute paths
            if item_result.frame is None:  # the item's last result
                index += 1
            yield item_result
