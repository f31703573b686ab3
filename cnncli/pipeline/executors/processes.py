"""Running a job over many files on forked processes.

A file costs 0.5 ms of Python code, which holds the GIL. On threads, that would dominate the run time
for thumbnails, and for photos on a machine with many cores.
"""

import ctypes
import multiprocessing
import os
import signal
from collections.abc import Generator, Sequence
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from dataclasses import replace

from cnncli.core.context import get_context, get_thread_limit, set_context
from cnncli.core.errors import CnnError
from cnncli.io import temporary_files
from cnncli.pipeline.executors.chunks import PendingChunk, run_in_chunks
from cnncli.pipeline.executors.threads import run_in_worker, run_on_threads
from cnncli.pipeline.item_result import ItemResult
from cnncli.pipeline.job import Job
from cnncli.pipeline.naming import WorkItem

PR_SET_PDEATHSIG = 1  # from Linux's prctl.h

# A worker inherits these, so a chunk is sent as a slice.
_job: Job
_items: Sequence[WorkItem]


def run_on_processes(job: Job, items: Sequence[WorkItem]) -> Generator[ItemResult, None, None]:
    worker_count = min(get_thread_limit(), len(items))
    existing_children = multiprocessing.active_children()
    try:
        context = multiprocessing.get_context("fork")
        pool = ProcessPoolExecutor(worker_count, context, _initialize_worker, (job, items, os.getpid()))
    except (OSError, NotImplementedError):  # some containers have no semaphores
        yield from run_on_threads(job, items)
        return

    def submit(chunk: slice) -> PendingChunk:
        return pool.submit(_run_chunk, chunk).result

    try:
        yield from run_in_chunks(items, submit, lambda: worker_count)
    except BaseException as error:
        for worker in set(multiprocessing.active_children()).difference(existing_children):
            worker.kill()
            worker.join()
        pool.shutdown(wait=False)  # it might wait for the rest of a killed worker's result
        temporary_files.remove_stale(output.destination for item in items for output in item.outputs)
        if isinstance(error, BrokenProcessPool):
            advice = "If memory ran out, try fewer --jobs. Continue with --resume."
            raise CnnError("a worker process was killed", advice) from error
        raise
    pool.shutdown()


def _initialize_worker(job: Job, items: Sequence[WorkItem], parent_pid: int) -> None:
    """Store the job, leave SIGINT to the parent, and tie this worker's lifetime to the parent's."""
    global _job, _items
    _job, _items = job, items
    set_context(replace(get_context(), is_worker=True))
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    exit_with_parent(parent_pid)


def exit_with_parent(parent_pid: int) -> None:
    """Have Linux kill this forked process when its parent ends, however that happens."""
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent_pid:
        os._exit(1)


def _run_chunk(chunk: slice) -> list[ItemResult]:
    return run_in_worker(_job, _items[chunk])
