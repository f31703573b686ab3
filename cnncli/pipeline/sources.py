"""Turning inputs into tasks for the pipeline. A still is a source of one frame."""

import contextlib
import functools
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace

from cnncli.core.frame_state import FrameState
from cnncli.core.results import DepthMap, FeatureMaps
from cnncli.core.values import Raster
from cnncli.io import files, sequences
from cnncli.io.frames import FrameSequence, SourceFrame
from cnncli.io.read import FirstFrame
from cnncli.operations.filters import WindowFilter
from cnncli.pipeline.inputs import Source
from cnncli.pipeline.item_result import ItemResult
from cnncli.pipeline.job import Job
from cnncli.pipeline.naming import WorkItem
from cnncli.pipeline.ranges import stabilize_input_range
from cnncli.pipeline.records.fingerprints import InputFingerprint, StreamFingerprints
from cnncli.pipeline.sinks import FileSink, Fingerprints, create_sequence_sink
from cnncli.pipeline.steps import IMAGE_ERRORS, process_tasks, to_input_error
from cnncli.pipeline.tasks import Delivery, Task
from cnncli.render.draw import Style

ItemResults = Generator[ItemResult, None, None]


def process_items(job: Job, items: Sequence[WorkItem]) -> ItemResults:
    """Yield the results of a batch of stills or, for one sequence, a result per frame and then a total."""
    if not items[0].takes_frames:
        yield from process_tasks(job, (_create_still_task(job, item) for item in items), len(items))
        return
    (item,) = items
    source = item.source
    if job.opener.reads_audio and source.family == "video" and source.data and source.stream:
        # --audio reads the video twice, so the pipe is buffered.
        source = source._replace(data=b"".join([source.data, *source.stream]), stream=None)
        item = item._replace(source=source, saves=tuple(save._replace(source=source) for save in item.saves))
    fingerprint = _get_fingerprint(job, item)
    fingerprints: Fingerprints = fingerprint or InputFingerprint()
    if fingerprint and source.data is not None and source.stream is not None:
        fingerprints = StreamFingerprints(source.data, source.stream)
        source = source._replace(stream=fingerprints)

    total = ItemResult(item)
    try:
        opened = job.opener.open(source, True, fingerprint)
        if isinstance(opened, FirstFrame):
            prints_piped_rows = item.format is None and source.data is not None
            if not (prints_piped_rows or any(output.format == "mp4" for output in item.outputs)):
                yield from process_tasks(job, iter([_create_still_task(job, item, opened, fingerprint)]), 1)
                return
            # In an output directory, a still is named after its input, and not as frame 0.
            saves = tuple(save._replace(frames_directory=None) for save in item.saves)
            total.item = item._replace(frames_directory=None, saves=saves)
        yield from _process_sequence(job, _to_sequence(job, opened, item), fingerprints, total)
    except IMAGE_ERRORS as error:
        total.error = to_input_error(error)
    yield total


def _get_fingerprint(job: Job, item: WorkItem) -> InputFingerprint | None:
    has_records = any(output.journal_directory for output in item.outputs)
    return job.outputs[-1].policy.get_fingerprint(item.source) if has_records else None


def _create_still_task(
    job: Job, item: WorkItem, opened: FirstFrame | None = None, fingerprint: InputFingerprint | None = None
) -> Task:
    fingerprint = fingerprint or _get_fingerprint(job, item)

    def read() -> Raster:
        first = opened or job.opener.open(item.source, False, fingerprint)
        assert isinstance(first, FirstFrame)
        item_result.has_unused_frames = first.frames != 1
        location = job.get_location(item.source)
        return first.raster.with_context(location=location) if location else first.raster

    sinks = [
        FileSink(job, output, output_item, fingerprint or InputFingerprint())
        for output, output_item in zip(job.outputs, item.outputs, strict=True)
    ]
    deliveries = _plan_deliveries(sinks, None)
    item_result = _create_item_result(item, deliveries)
    return Task(item_result, read, deliveries)


def _plan_deliveries(sinks: Sequence[FileSink], frame_index: int | None) -> list[Delivery]:
    return [Delivery(sink, target, sink.output.style) for sink in sinks if (target := sink.plan(frame_index))]


def _create_item_result(item: WorkItem, deliveries: list[Delivery]) -> ItemResult:
    """Take the kept status from the last delivery, that of -o. Rows that are only printed are never kept."""
    if not deliveries or not deliveries[-1].target.decision.kept:
        return ItemResult(item)
    decision = deliveries[-1].target.decision
    return ItemResult(
        item, is_kept=True, edited=int(decision.kept == "edited"), json_fields=decision.rows or {}
    )


def _to_sequence(job: Job, opened: FirstFrame | FrameSequence, item: WorkItem) -> FrameSequence:
    """Apply --every. A single image becomes frame 0, for a video or for the rows of a pipe."""
    if isinstance(opened, FirstFrame):
        raster = opened.raster
        opened = sequences.to_sequence(
            [sequences.LazyImage(lambda: raster, is_still=True)], job.opener.frame_rate, 1
        )
    # Only a stream receives the first result before it is known whether other images follow.
    if item.format == "mp4" or not files.is_stream(item.destination):
        opened = replace(opened, frames=(frame._replace(is_still=False) for frame in opened.frames))
    return opened.subsample(
        job.opener.frame_step, read_ahead=any(output.format == "mp4" for output in item.outputs)
    )


def _process_sequence(
    job: Job, sequence: FrameSequence, fingerprints: Fingerprints, total: ItemResult
) -> ItemResults:
    """Yield each frame's result, and accumulate it in `total`."""
    item = total.item
    total.frames_written = 0
    total.is_kept = True
    last_index = 0
    with contextlib.ExitStack() as stack:
        sinks = [
            create_sequence_sink(job, output, output_item, fingerprints, sequence, stack)
            for output, output_item in zip(job.outputs, item.outputs, strict=True)
        ]
        tasks = _create_frame_tasks(job, item, sequence, sinks)
        batch_size = job.batch_size if item.source.stream is None else 1  # batching would delay a live frame
        for item_result in stack.enter_context(contextlib.closing(process_tasks(job, tasks, batch_size))):
            if item_result.error and item_result.fails_input:
                raise item_result.error
            last_index = item_result.frame or 0
            total.add_frame(item_result)
            total.has_unused_frames = last_index > 0 and any(sink.holds_one_image for sink in sinks)
            yield item_result
    for sink in sinks:
        sink.finish(range(0, last_index + 1, job.opener.frame_step))


def _create_frame_tasks(
    job: Job, item: WorkItem, sequence: FrameSequence, sinks: Sequence[FileSink]
) -> Iterator[Task]:
    first, frames = stabilize_input_range(sequence.frames)
    has_unbounded_result = bool({DepthMap, FeatureMaps} & {*job.chain.result_types})
    has_moving_range = has_unbounded_result or not (first and first.range)
    # A kept frame is still computed if later frames depend on it.
    needs_kept_frames = job.chain.is_stateful or any(
        sink.output.is_figure or (sink.smoother and has_moving_range) for sink in sinks
    )
    operation, *later_operations = job.chain.operations
    is_unstyled_video = item.format == "mp4" and not item.saves and job.outputs[0].style == Style()
    filter_planes = None
    needs_rgb = later_operations or job.opener.reader.input_range or not is_unstyled_video
    if isinstance(operation, WindowFilter) and not needs_rgb:
        filter_planes = operation.create_plane_filter()

    state = None
    for frame in frames:
        state = FrameState(state)
        deliveries = _plan_deliveries(sinks, frame.number)
        item_result = _create_item_result(item, deliveries)
        item_result.frame, item_result.seconds = frame.number, float(frame.time.start)
        item_result.is_still, item_result.frames_expected = frame.is_still, sequence.count
        lacks_rows = job.chain.columns and not item_result.json_fields
        is_kept = all(delivery.target.decision.kept for delivery in deliveries)
        is_skipped = is_kept and not (needs_kept_frames or lacks_rows)
        read = functools.partial(_read_frame, job, item.source, frame, state)
        yield Task(item_result, read, deliveries, frame, state, is_skipped, filter_planes)


def _read_frame(job: Job, source: Source, frame: SourceFrame, state: FrameState) -> Raster:
    time = None if frame.is_still else frame.time
    return frame.read().with_context(time=time, location=job.get_location(source, frame.number), state=state)
