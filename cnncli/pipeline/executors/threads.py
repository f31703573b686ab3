"""Running a job's items on this process's threads."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence

from cnncli.core.context import get_thread_limit
from cnncli.core.parallel import map_parallel
from cnncli.pipeline.item_result import ItemResult
from cnncli.pipeline.job import Job
from cnncli.pipeline.naming import WorkItem
from cnncli.pipeline.sources import ItemResults, process_items


def get_concurrency(items: Sequence[WorkItem]) -> int:
    """Return how many images or frames are processed concurrently."""
    is_parallel = _is_parallel_over_files(items) or all(item.source.is_sequence for item in items)
    return get_thread_limit() if is_parallel else 1


def run_on_threads(job: Job, items: Sequence[WorkItem]) -> ItemResults:
    """Yield the results in order. An `InputError` is stored in its result; any other error ends the run."""
    is_parallel = len(items) > 1 and _is_parallel_over_files(items)
    batches = group_items(job, items)
    # Use this thread until one input succeeds, so that imports and downloads run once and Ctrl-C stops them.
    for batch in batches:
        has_succeeded = False
        with contextlib.closing(process_items(job, batch)) as item_results:
            for item_result in item_results:
                has_succeeded |= not item_result.error
                yield item_result
        if is_parallel and has_succeeded:
            break
    else:
        return
    results = map_parallel(lambda batch: list(process_items(job, batch)), list(batches))
    with contextlib.closing(results):
        yield from itertools.chain.from_iterable(results)


def run_in_worker(job: Job, items: Sequence[WorkItem]) -> list[ItemResult]:
    return [item_result for batch in group_items(job, items) for item_result in process_items(job, batch)]


def group_items(job: Job, items: Sequence[WorkItem]) -> Iterator[Sequence[WorkItem]]:
    """Group stills into batches. An input that may have frames is a group by itself."""
    if job.batch_size == 1:
        yield from ((item,) for item in items)
        return
    for takes_frames, group in itertools.groupby(items, lambda item: item.takes_frames):
        while batch := tuple(itertools.islice(group, 1 if takes_frames else job.batch_size)):
            yield batch


def _is_parallel_over_files(items: Sequence[WorkItem]) -> bool:
    has_sequences = any(item.source.is_sequence for item in items)  # whose frames run in parallel instead
    destinations = [item.destination for item in items if item.format]
    shares_stream = len(set(destinations)) < len(destinations)
    return not (has_sequences or shares_stream) and len(items) > get_thread_limit() // 2
