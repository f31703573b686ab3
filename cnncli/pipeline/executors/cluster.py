"""Running a job on a Dask cluster whose workers share this file system. Dask schedules and retries."""

import functools
import os
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from typing import Any

from cnncli.core.context import RunContext, get_reporter, use_context
from cnncli.core.errors import CnnError, get_first_line
from cnncli.pipeline.executors.chunks import PendingChunk, run_in_chunks
from cnncli.pipeline.executors.threads import run_in_worker
from cnncli.pipeline.inputs import Source
from cnncli.pipeline.item_result import ItemResult
from cnncli.pipeline.job import Job
from cnncli.pipeline.naming import WorkItem

CONNECT_TIMEOUT_SECONDS = 10
POLL_INTERVAL_SECONDS = 2  # between checks that a worker is still connected


def run_on_cluster(address: str, job: Job, items: Sequence[WorkItem]) -> Generator[ItemResult, None, None]:
    with _connect(address) as client:

        def wait_for_worker() -> None:
            if not client.nthreads():
                get_reporter().log_message(f"waiting for workers to join {address}")
                client.wait_for_workers(1)

        wait_for_worker()

        def count_threads() -> int:
            return max(1, sum(client.nthreads().values()))  # workers may join and leave

        images_per_thread = len(items) // count_threads()

        def submit(chunk: slice) -> PendingChunk:
            absolute_items = list(map(_make_item_absolute, items[chunk]))
            future = client.submit(_run_chunk, job, absolute_items, images_per_thread, pure=False)
            return functools.partial(_collect_results, items[chunk], future, wait_for_worker)

        yield from run_in_chunks(items, submit, count_threads)


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError as error:
        raise CnnError("--cluster needs Dask", 'Install it with: pip install ".[cluster]"') from error
    try:
        return Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except TypeError as error:  # as for tls:// without certificates
        raise CnnError(f"--cluster {address}: {get_first_line(error)}") from error
    except (OSError, ValueError) as error:
        raise CnnError(f"--cluster {address}: no Dask scheduler responds at this address") from error


def _collect_results(
    chunk: Sequence[WorkItem], future: Any, wait_for_worker: Callable[[], None]
) -> list[ItemResult]:
    try:
        while True:
            try:
                return list(future.result(POLL_INTERVAL_SECONDS))
            except TimeoutError:
                if future.status == "error":  # raised by the chunk, not by polling
                    raise
                wait_for_worker()
    except CnnError:
        raise
    except Exception as error:  # Dask's retries are exhausted, or the scheduler is gone
        cause = f"{type(error).__name__}: {str(error).strip()[:200]}"
        raise CnnError(
            f"the cluster failed at {chunk[0].source.name}: {cause}", "Continue with --resume."
        ) from error


def _make_item_absolute(item: WorkItem) -> WorkItem:
    """Make its paths absolute, since workers have other current directories."""
    return item._replace(
        source=_make_source_absolute(item.source),
        destination=os.path.abspath(item.destination),
        directory=item.directory and os.path.abspath(item.directory),
        frames_directory=item.frames_directory and os.path.abspath(item.frames_directory),
        journal_directory=item.journal_directory and os.path.abspath(item.journal_directory),
        saves=tuple(map(_make_item_absolute, item.saves)),
        members=tuple(map(_make_item_absolute, item.members)),
    )


def _make_source_absolute(source: Source) -> Source:
    return source._replace(
        path=os.path.abspath(source.path), members=tuple(map(_make_source_absolute, source.members))
    )


def _run_chunk(job: Job, items: list[WorkItem], images_per_thread: int) -> list[ItemResult]:
    """Run on a worker, which selects its device by `images_per_thread`."""
    with use_context(RunContext(is_worker=True)):
        chain = job.chain.configure_for_job(images_per_thread, concurrency=1)
        return run_in_worker(replace(job, chain=chain), items)
