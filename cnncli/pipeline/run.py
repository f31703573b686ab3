"""Execute a request, from the command line or from Python: find inputs, plan and check outputs, run."""

import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import cv2

from cnncli.core.context import RunContext, get_context, get_thread_limit, use_context
from cnncli.core.errors import InputError, UsageError
from cnncli.core.parsing import parse_range, parse_rate, parse_shard
from cnncli.io import files
from cnncli.io.read import Reader
from cnncli.pipeline.executors.threads import get_concurrency, run_on_threads
from cnncli.pipeline.guards import check_collisions, check_items, claim_directories
from cnncli.pipeline.inputs import (
    Source,
    expand_wildcards,
    find_sources,
    group_frames,
    prepare_for_tracking,
    read_path_list,
)
from cnncli.pipeline.item_result import ItemResult
from cnncli.pipeline.job import Job
from cnncli.pipeline.naming import WorkItem, is_in_shard, list_numbered_frames
from cnncli.pipeline.opening import InputOpener
from cnncli.pipeline.planning import build_work_items, create_output, create_policy, get_output_path
from cnncli.pipeline.request import Request
from cnncli.pipeline.skipped import find_unrecorded_images
from cnncli.pipeline.sources import ItemResults

if TYPE_CHECKING:
    from cnncli.pipeline.collectors import Collector

ASSUMED_FRAME_COUNT = 300  # of a video, for choosing a device
MIN_FORKED_FILES = 100  # starting processes takes 30 ms


class Run(NamedTuple):
    job: Job
    items: list[WorkItem]
    skipped_images: list[str]  # in output directories, but not written by cnn
    item_results: Iterator[ItemResult]  # in order; the work is done as they are consumed
    writes_files: bool
    collector: "Collector | None"


@contextlib.contextmanager
def start_run(request: Request, context: RunContext) -> Iterator[Run]:
    """Validate `request` and yield its run. Process-wide settings are restored on exit."""
    with use_context(context), contextlib.ExitStack() as stack:
        requests = request.list_output_requests()
        job = Job(
            request.chain,
            create_opener(request),
            tuple(map(create_output, requests)),
            collected_format=request.collected_format,
            has_terminal=request.has_terminal,
        )
        shard = parse_shard(request.options.shard)
        sources, output_directories = find_inputs(request)
        if len(sources) > 1 and job.chain.companions:
            directories = {os.path.dirname(os.path.abspath(source.path)) for source in sources}
            job = replace(job, common_directory=os.path.commonpath(directories))

        # One list of items for each output.
        plans = [
            build_work_items(output_request, output.style, sources)
            for output_request, output in zip(requests, job.outputs, strict=True)
        ]
        _check_plans(job, plans)
        policies = [
            create_policy(output_request, sources, items)
            for output_request, items in zip(requests, plans, strict=True)
        ]
        outputs = (
            replace(output, policy=policy) for output, policy in zip(job.outputs, policies, strict=True)
        )
        job = replace(job, outputs=tuple(outputs))
        sequences = _find_sequences(request, sources, plans)
        skipped_images = find_unrecorded_images(output_directories)
        for index, policy in enumerate(policies):
            input_paths = _iterate_input_paths(request, job, sources, plans[index])
            items = [
                item
                for item in plans[index]
                if not shard or is_in_shard(sequences.get(item.source.path, item.source), *shard)
            ]
            plans[index] = check_items(job, policy, items, input_paths)
        # Parents come first, as a directory that already contains another output would get no marker.
        for policy, items in sorted(
            zip(policies, plans, strict=True), key=lambda pair: _get_directory_depth(pair[1])
        ):
            stack.enter_context(claim_directories(policy, items, bool(shard)))

        items = _combine_plans([_join_items(items, sequences) for items in plans])
        collector = None
        if request.collected_format:
            from cnncli.pipeline.collectors import create_collector

            collector = create_collector(request, job, sources, items, stack)
            items = collector.mark_kept(items)
        stack.callback(cv2.setNumThreads, cv2.getNumThreads())
        item_results = stack.enter_context(contextlib.closing(_iterate_item_results(request, job, items)))
        if collector:
            item_results = stack.enter_context(contextlib.closing(collector.collect(item_results)))
        yield Run(job, items, skipped_images, item_results, request.writes_files, collector)


def create_opener(request: Request) -> InputOpener:
    options = request.options
    input_range = parse_range("--input-range", options.input_range)
    operation = request.stages[0].operation
    reader_type = Reader
    if operation.reads_masks:
        from cnncli.masks.reader import MaskReader

        reader_type = MaskReader
    return InputOpener(
        reader_type(operation.is_gray, options.max_pixels, input_range, operation.reads_regions),
        parse_rate(options.fps),
        options.every or 1,
        reads_audio=any(output_request.options.audio for output_request in request.list_output_requests()),
    )


def find_inputs(request: Request) -> tuple[list[Source], list[str]]:
    """Return the inputs, and the output directories that the search for them skipped."""
    options = request.options
    names = expand_wildcards(list(request.inputs))
    if options.files_from is not None:
        names = [*names, *read_path_list(options.files_from, options.null)]
    output_paths = list(map(get_output_path, request.list_output_requests()))
    sources, skipped_directories = find_sources(names or [files.STANDARD_STREAM], output_paths)
    if request.chain.is_tracking:
        sources = list(map(prepare_for_tracking, sources))
    if len(request.stages) > 2 and any(source.family == "detections" for source in sources):
        raise UsageError("a file of detections has no images, so only track can take it")
    return sources, skipped_directories


def _get_directory_depth(items: list[WorkItem]) -> int:
    """Return the nesting depth of the output directory of `items`."""
    return os.path.realpath(items[0].directory).count(os.sep) if items and items[0].directory else 0


def _check_plans(job: Job, plans: list[list[WorkItem]]) -> None:
    if len(plans) > 1:
        _check_outputs_differ(plans)
    all_items = [item for items in plans for item in items]
    check_collisions([item for item in all_items if item.format])
    if (
        job.opener.frame_step > 1
        and not job.chain.is_tracking
        and not any(item.takes_frames for item in all_items)
    ):
        raise UsageError(
            "--every selects frames of a video or a stream, but each input here is a single image"
        )


def _check_outputs_differ(plans: list[list[WorkItem]]) -> None:
    """Refuse two outputs with one file or one output directory, by any path."""
    if any(files.is_stream(item.destination) for items in plans[:-1] for item in items):
        raise UsageError("--save needs a file or a directory, not a stream")
    used_paths: set[str] = set()
    for items in plans:
        paths = {path for item in items if item.format for path in (item.destination, item.directory) if path}
        real_paths = {files.normalize_path_case(os.path.realpath(path)): path for path in paths}
        if shared := used_paths.intersection(real_paths):
            raise UsageError(
                f"two outputs go to {real_paths[min(shared)]}; give each --save and -o its own path"
            )
        used_paths.update(real_paths)


def _find_sequences(
    request: Request, sources: list[Source], plans: list[list[WorkItem]]
) -> dict[str, Source]:
    """Map the path of each file that is a frame to its sequence: for a video output, or for tracking."""
    sequences = [item.source for items in plans for item in items[:1] if item.source.members]
    if not sequences and request.chain.is_tracking:
        sequences = group_frames(sources, keeps_order=request.options.files_from is not None)
    return {member.path: sequence for sequence in sequences for member in sequence.members}


def _join_items(items: list[WorkItem], sequences: dict[str, Source]) -> list[WorkItem]:
    """Replace the items of each sequence's files by one, which has them as its members."""
    if not sequences:
        return items
    by_path, joined_items = {item.source.path: item for item in items}, []
    for item in items:
        sequence = None if item.source.members else sequences.get(item.source.path)
        if not sequence:
            joined_items.append(item)
        elif item.source.path == sequence.members[0].path:
            members = tuple(by_path[member.path] for member in sequence.members)
            destination = (
                item.destination if files.is_stream(item.destination) else item.directory or os.curdir
            )
            joined_items.append(WorkItem(sequence, destination, item.format, members=members))
    return joined_items


def _combine_plans(plans: list[list[WorkItem]]) -> list[WorkItem]:
    """Merge the outputs' items into one per input."""
    if len(plans) == 1:
        return plans[0]
    return [item._replace(saves=tuple(saves)) for *saves, item in zip(*plans, strict=True)]


def _iterate_input_paths(
    request: Request, job: Job, sources: list[Source], items: list[WorkItem]
) -> Iterator[str]:
    """Yield every file that the run reads. This is lazy, since it matters only if an output exists."""
    yield from (source.path for source in sources)
    yield from job.chain.input_paths
    yield request.options.files_from or os.devnull
    if job.chain.companions:
        for source in sources:
            yield from job.find_companion_files(source)
        for item in items:
            for index in list_numbered_frames(item):
                yield from job.find_companion_files(item.source, index)


def _iterate_item_results(request: Request, job: Job, items: Sequence[WorkItem]) -> ItemResults:
    """Yield the results of all `items` in order, and run only those that --resume does not keep."""

    def is_finished(item: WorkItem) -> bool:
        # Rows without a record, such as a video's, are computed again.
        lacks_rows = job.chain.columns and not item.kept_rows
        return bool(item.kept) and not lacks_rows and all(save.kept for save in item.saves)

    unfinished = [item for item in items if not is_finished(item)]
    if not unfinished:
        yield from map(ItemResult.from_kept_item, items)
        return
    with contextlib.closing(_start_executor(request, job, unfinished)) as item_results:
        for item in items:
            if is_finished(item):
                yield ItemResult.from_kept_item(item)
                continue
            while (item_result := next(item_results)).frame is not None:
                yield item_result
            yield item_result
        yield from item_results  # there are no more, but the executor must run to its end


def _estimate_frame_count(job: Job, source: Source) -> int:
    """A video is opened only if its length may decide between the CPU and a GPU."""
    if not source.is_sequence or source.members:
        return len(source.members) or 1
    if source.family == "video" and source.data is None and job.chain.runs_model:
        from cnncli.models.devices import has_gpu_driver

        with contextlib.suppress(InputError):  # reported when it is processed
            if has_gpu_driver() and (count := job.opener.reader.open_video(source.path).count):
                return max(2, count // job.opener.frame_step)
    return ASSUMED_FRAME_COUNT


def _start_executor(request: Request, job: Job, items: Sequence[WorkItem]) -> ItemResults:
    """Choose between a cluster, forked processes and threads."""
    if request.options.cluster:
        from cnncli.pipeline.executors.cluster import run_on_cluster

        if any(item.source.data is not None or item.destination == files.STANDARD_STREAM for item in items):
            raise UsageError("--cluster works on files that its workers can access, not on pipes")
        return run_on_cluster(request.options.cluster, job, items)

    image_count = sum(_estimate_frame_count(job, item.source) for item in items)
    # With an image for each thread, OpenCV's thread pool would oversubscribe the cores.
    cv2.setNumThreads(get_thread_limit() if image_count < get_thread_limit() else 1)
    is_previewed = request.keeps_result and image_count == 1 and items[0].destination != files.STANDARD_STREAM
    concurrency = get_concurrency(items)
    job = replace(job, chain=job.chain.configure_for_job(image_count, concurrency), keeps_result=is_previewed)

    # Forking is unsafe outside Linux, and a model would be loaded in every process.
    has_network = any(hasattr(operation, "network") for operation in job.chain.operations)
    may_fork = sys.platform == "linux" and get_context().may_fork and not has_network
    if may_fork and concurrency > 1 and len(items) == image_count >= MIN_FORKED_FILES:
        from cnncli.pipeline.executors.processes import run_on_processes

        return run_on_processes(job, items)
    return run_on_threads(job, items)
