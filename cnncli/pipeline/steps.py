"""The pipeline: batch, compute, smooth in order, encode, and write. Stills and frames both go through it."""

import contextlib
import itertools
import os
from collections.abc import Generator, Iterator
from dataclasses import replace

import cv2

from cnncli.core.errors import ImageSizeError, InputError
from cnncli.core.frame import Frame, StageResult
from cnncli.core.parallel import map_parallel_after_first
from cnncli.core.results import DepthMap
from cnncli.core.values import Raster
from cnncli.io import files
from cnncli.operations.chain import History
from cnncli.pipeline import output as encoding
from cnncli.pipeline.crops import encode_crops
from cnncli.pipeline.item_result import ItemResult
from cnncli.pipeline.job import Job
from cnncli.pipeline.tasks import Delivery, Task
from cnncli.render.masks import SummaryLine
from cnncli.render.summaries import summarize_fit, summarize_result

# These fail one image, and the run continues.
IMAGE_ERRORS = (InputError, MemoryError, cv2.error)


def process_tasks(job: Job, tasks: Iterator[Task], batch_size: int) -> Generator[ItemResult, None, None]:
    """Yield each task's result once it is written. Decoding, computing, encoding and writing overlap."""
    batches = iter(lambda: list(itertools.islice(tasks, batch_size)), [])
    computed = map_parallel_after_first(lambda batch: _compute_batch(job, batch), batches)
    ordered: Iterator[Task] = itertools.chain.from_iterable(computed)
    if job.chain.is_tracking:
        ordered = _track_objects(job, ordered)
    smoothed = map(_smooth_ranges, ordered)
    encoded = map_parallel_after_first(lambda task: _encode(job, task), smoothed)
    with contextlib.closing(encoded):
        for task in encoded:
            for delivery in task.deliveries:
                if delivery.is_written:
                    delivery.sink.write(task, delivery)
            yield task.item_result


def to_input_error(error: Exception) -> InputError:
    """Convert one of `IMAGE_ERRORS`. OpenCV's other errors are bugs, and are raised again."""
    if isinstance(error, InputError):
        return error
    if isinstance(error, cv2.error) and error.code != cv2.Error.StsNoMem:
        raise error
    return InputError("not enough memory for this image; try fewer --jobs")


def record_error(task: Task, error: Exception) -> None:
    error = to_input_error(error)
    task.item_result.error = task.source_frame.add_error_context(error) if task.source_frame else error


def _compute_batch(job: Job, batch: list[Task]) -> list[Task]:
    try:
        decoded = [task for task in batch if not task.is_skipped and _decode(task)]
        if decoded:
            _apply_chain(job, decoded)
    finally:
        for task in batch:
            if task.state:
                task.state.close()
    return batch


def _decode(task: Task) -> bool:
    """Return whether the task still needs the chain."""
    try:
        planes = task.source_frame.planes() if task.source_frame and task.filter_planes else None
        if planes and task.filter_planes:
            from cnncli.io.video.writer import pack_planes

            video_frame = pack_planes(task.filter_planes(planes))
            task.deliveries[0].encoded = encoding.Encoded(video_frame, (*planes.luma.shape, 3))
            return False
        task.image = task.read()
    except IMAGE_ERRORS as error:
        record_error(task, error)
        # A video's frames are already decoded here, so the cause is its pixel format.
        task.item_result.fails_input = task.item_result.item.source.family == "video"
    return task.image is not None


def _apply_chain(job: Job, tasks: list[Task]) -> None:
    reused_stages = {output.stage_index for output in job.outputs[:-1]}
    for output in job.outputs:
        if output.is_figure:
            reused_stages.update(range(output.stage_index + 1))
    try:
        histories = job.chain.apply([task.image for task in tasks if task.image], reused_stages)
        for task, history in zip(tasks, histories, strict=True):
            if job.chain.is_tracking:
                task.history = history
            else:
                _collect_results(job, task, history)
    except IMAGE_ERRORS as error:
        if len(tasks) == 1:
            record_error(tasks[0], error)
            # A filter fails for the image's shape, which is the same in every frame.
            tasks[0].item_result.fails_input = not job.chain.runs_model or isinstance(error, ImageSizeError)
            return
        for task in tasks:  # retry one by one, to find the image that fails
            _apply_chain(job, [task])


def _track_objects(job: Job, tasks: Iterator[Task]) -> Iterator[Task]:
    from cnncli.pipeline.tracking import track_tasks

    for task in track_tasks(job.chain.operations[-1], tasks):
        if task.history:
            _collect_results(job, task, task.history)
        yield task


def _collect_results(job: Job, task: Task, history: History) -> None:
    for delivery in task.deliveries:
        stage_count = delivery.sink.output.stage_index + 1
        delivery.frame = history[stage_count]
        if delivery.sink.output.is_figure:
            from cnncli.render.figures.results import build_figure

            source = task.item_result.item.source
            image = history[0].image
            name = "input" if source.data is not None or source.members else os.path.basename(source.path)
            panels = [StageResult(name, Frame(image.to_gray() if job.chain.operations[0].is_gray else image))]
            for index, operation in enumerate(job.chain.operations[:stage_count]):
                panels.append(operation.describe_result(history[index + 1]))
            delivery.page = build_figure(panels, delivery.style, task.state, stage_count)
    item_result = task.item_result
    if job.chain.columns or (not item_result.is_kept and (job.chain.runs_model or not task.source_frame)):
        item_result.json_fields = history[-1].json_fields
    if job.collected_format:
        from cnncli.pipeline.annotations import describe_annotations

        item_result.annotations = describe_annotations(history[-1], job.collected_format)


def _smooth_ranges(task: Task) -> Task:
    """Update each sink's range smoother. Tasks must arrive in frame order."""
    for delivery in task.deliveries:
        smoother = delivery.sink.smoother
        if smoother and delivery.frame and not delivery.page and isinstance(delivery.frame.output, Raster):
            delivery.style = replace(delivery.style, smoothed_range=smoother.update(delivery.frame.output))
    return task


def _encode(job: Job, task: Task) -> Task:
    item_result = task.item_result
    try:
        for delivery in task.deliveries:
            is_main = delivery.sink.output is job.outputs[-1]
            if item_result.error or not delivery.is_written:
                continue
            if delivery.frame:
                if is_main and job.keeps_result and not delivery.target.item.has_crops:
                    item_result.result = _cache_for_preview(delivery)
                delivery.encoded = _encode_delivery(job, task, delivery)
            if delivery.encoded:
                item_result.out_of_range_count += delivery.encoded.out_of_range_count
                if is_main:
                    item_result.shape, item_result.scale = delivery.encoded.shape, delivery.encoded.scale
                    item_result.crop_count = len(delivery.encoded.crops or ())
                    item_result.summary = _summarize(job, delivery) if not item_result.frame else ()
    except IMAGE_ERRORS as error:
        record_error(task, error)
    return task


def _encode_delivery(job: Job, task: Task, delivery: Delivery) -> encoding.Encoded:
    item, frame = delivery.target.item, delivery.frame
    assert item.format and frame
    if item.has_crops:
        return encode_crops(frame, item.format, delivery.style)
    if delivery.page:
        encoded = encoding.encode_page(delivery.page, item.format, frame.image.context.time)
    else:
        is_piped = item.format == "npy" and not item.directory and files.is_pipe(item.destination)
        is_aligned = job.has_terminal and item.destination == files.STANDARD_STREAM
        image_path = _get_image_path(task, delivery) if item.format == "labelme" else None
        encoded = encoding.encode(frame, item.format, delivery.style, is_piped, is_aligned, image_path)
    # A still stays lazy, and goes into its file strip by strip. A frame is compressed here, on a worker.
    if task.source_frame and item.format != "mp4":
        return encoded._replace(data=list(encoded.data))
    return encoded


def _get_image_path(task: Task, delivery: Delivery) -> str | None:
    """Return the path from the output's directory to the image's own file, if it has one."""
    source = delivery.target.item.source
    if source.data is not None or (task.source_frame and not task.source_frame.file):
        return None
    directories = (os.path.realpath(os.path.dirname(path)) for path in (source.path, delivery.target.path))
    return os.path.normpath(os.path.join(os.path.relpath(*directories), os.path.basename(source.path)))


def _cache_for_preview(delivery: Delivery) -> Frame | None:
    if delivery.page:
        return Frame(encoding.rasterize_page(delivery.page))
    if delivery.frame and isinstance(output := delivery.frame.output, Raster):
        delivery.frame = delivery.frame.with_output(replace(output, values=output.values.with_cache()))
    return delivery.frame


def _summarize(job: Job, delivery: Delivery) -> tuple[SummaryLine, ...]:
    frame = delivery.frame
    if not frame:
        return ()
    if delivery.target.item.format == "ply" and isinstance(frame.output, DepthMap):
        from cnncli.render.clouds import summarize_cloud

        return *summarize_cloud(frame.output), *summarize_fit(frame.output.fit)
    view = delivery.style.view
    lines = [line for result in frame.results[:-1] for line in summarize_result(result, "overlay")]
    lines += summarize_result(frame.output, view)
    hint = job.chain.operations[-1].hint
    return (*lines, SummaryLine(hint)) if hint else tuple(lines)
