"""Sinks write results: to one file per image, a directory of numbered frames, a video or a stream."""

import contextlib
import functools
import os
from collections.abc import Callable
from typing import Any

from cnncli.core.errors import InputError
from cnncli.core.frame import Frame
from cnncli.core.values import Timing
from cnncli.io import files, temporary_files
from cnncli.io.formats import IMAGE_FORMATS, TEXT_FORMATS
from cnncli.io.frames import FrameSequence
from cnncli.pipeline.crops import delete_crops, write_crops
from cnncli.pipeline.job import Job, Output
from cnncli.pipeline.naming import WorkItem, list_numbered_frames
from cnncli.pipeline.output import encode
from cnncli.pipeline.ranges import RangeSmoother
from cnncli.pipeline.records.fingerprints import InputFingerprint, StreamFingerprints
from cnncli.pipeline.records.overwrite_policy import Decision, Target
from cnncli.pipeline.steps import IMAGE_ERRORS, record_error
from cnncli.pipeline.tasks import Delivery, Task
from cnncli.render.draw import Style

Fingerprints = InputFingerprint | StreamFingerprints
MAX_PENDING_FRAMES = 100  # failed frames buffered until the first result sets the video's size


class FileSink:
    """One file per image. Of a sequence it accepts only the first frame, or all if rows are only printed."""

    smoother: RangeSmoother | None = None

    def __init__(self, job: Job, output: Output, item: WorkItem, fingerprints: Fingerprints) -> None:
        self.output = output
        self._job = job
        self._item = item
        self._fingerprints = fingerprints

    @property
    def holds_one_image(self) -> bool:
        return not isinstance(self, SequenceSink) and bool(self._item.format) and not self._item.members

    def plan(self, frame_index: int | None) -> Target | None:
        item = self._item
        if item.members and frame_index is not None:
            item = item.members[frame_index]
            fingerprint = self.output.policy.get_fingerprint(item.source)
        elif frame_index and item.format:
            return None
        else:
            fingerprint = self._fingerprints.get_frame_fingerprint(0)
        dependency = self._job.hash_companion_files(item.source) if item.journal_directory else ""
        decision = Decision(item.kept, item.replaceable_signature, item.kept_rows)
        return Target(item, item.destination, fingerprint, dependency, decision)

    def write(self, task: Task, delivery: Delivery) -> None:
        if task.item_result.error or not delivery.encoded:
            return
        policy = self.output.policy
        rows = delivery.frame.json_fields if policy.has_rows and delivery.frame else None
        record = functools.partial(policy.record, delivery.target, rows, True)
        try:
            if (
                delivery.target.item.format == "yolo"
                and delivery.frame
                and not files.is_stream(delivery.target.path)
            ):
                _write_yolo_names(delivery.target, delivery.frame, policy.force)
            if delivery.encoded.crops is not None:
                write_crops(policy, delivery.target, delivery.encoded.crops)
            files.write(delivery.target.path, delivery.encoded.data, record)
        except IMAGE_ERRORS as error:
            record_error(task, error)

    def finish(self, frame_indices: range) -> None:
        """Clean up after the last frame. This is not called if the input failed."""


class SequenceSink(FileSink):
    def __init__(self, job: Job, output: Output, item: WorkItem, fingerprints: Fingerprints) -> None:
        super().__init__(job, output, item, fingerprints)
        if item.format in IMAGE_FORMATS and not output.style.range:
            self.smoother = RangeSmoother()


class FrameDirectorySink(SequenceSink):
    _repeats_stream = False  # whether the frames so far are the start of an earlier stream

    def plan(self, frame_index: int | None) -> Target:
        assert frame_index is not None
        item = self._item
        path = item.get_frame_path(frame_index)
        fingerprint = self._fingerprints.get_frame_fingerprint(frame_index)
        dependency = self._job.hash_companion_files(item.source, frame_index)
        decision = self.output.policy.get_checker(item).check_output(path, fingerprint, dependency)
        self._repeats_stream = item.source.data is not None and bool(
            decision.kept or decision.replaceable_signature
        )
        return Target(item, path, fingerprint, dependency, decision)

    def finish(self, frame_indices: range) -> None:
        """Delete the frames of an earlier run that are not among `frame_indices`."""
        checker = self.output.policy.get_checker(self._item)
        checker.save_renewed()
        temporary_files.remove_stale(map(self._item.get_frame_path, frame_indices))
        next_index = frame_indices.stop
        for index, path in sorted(list_numbered_frames(self._item).items()):
            if index in frame_indices:
                continue
            is_skipped = index < frame_indices.stop  # by --every
            is_contiguous = is_skipped or index == next_index
            if index == next_index:
                next_index += 1
            fingerprint = self._fingerprints.get_frame_fingerprint(index if is_skipped else -1)
            repeats_stream = self._repeats_stream and not is_skipped
            if checker.can_delete(
                path, fingerprint, follows_frames=is_contiguous, repeats_stream=repeats_stream
            ):
                if self._item.has_crops:
                    delete_crops(checker, path, fingerprint)
                os.unlink(path)


class SingleFileSink(SequenceSink):
    """All frames go into one file, which is opened on `stack` when the first result arrives."""

    def __init__(
        self,
        job: Job,
        output: Output,
        item: WorkItem,
        fingerprints: Fingerprints,
        stack: contextlib.ExitStack,
    ) -> None:
        super().__init__(job, output, item, fingerprints)
        self._stack = stack
        self._is_complete = True
        dependency = job.hash_video_companion_files(item.source) if item.journal_directory else ""
        decision = Decision(item.kept, item.replaceable_signature)
        self._target = Target(item, item.destination, InputFingerprint(), dependency, decision)

    def plan(self, frame_index: int | None) -> Target:
        return self._target

    def _record(self, temporary_path: str) -> None:
        target = self._target._replace(fingerprint=self._fingerprints.get_frame_fingerprint(-1))
        self.output.policy.record(target, None, self._is_complete, temporary_path)


class StreamSink(SingleFileSink):
    _file: Any = None

    def write(self, task: Task, delivery: Delivery) -> None:
        if task.item_result.error or not delivery.encoded:
            return
        if self._file is None:
            self._file = self._stack.enter_context(files.open_output(self._item.destination, self._record))
        elif self._item.format in TEXT_FORMATS:  # or the frames would be one tall matrix
            self._file.write(b"\n")
        self._file.writelines(delivery.encoded.data)
        self._file.flush()


class VideoSink(SingleFileSink):
    """A frame that failed is written as its input, so that the video keeps its timing."""

    sequence: FrameSequence
    _add_frame: Callable[[Timing, Any], None] | None = None
    _size = (0, 0)  # width and height

    @functools.cached_property
    def _pending(self) -> list[tuple[Timing, Any]]:
        return []

    def write(self, task: Task, delivery: Delivery) -> None:
        assert task.source_frame
        time = task.source_frame.time
        if not task.item_result.error and delivery.encoded:
            self._open(delivery.encoded.data)
            try:
                self._flush(time, delivery.encoded.data)
            except InputError as error:
                raise task.source_frame.add_error_context(error) from error
            return
        self._is_complete = False
        if not task.image:  # it could not be decoded, so the previous frame stays on screen
            return
        self._pending.append((time, encode(Frame(task.image), "mp4", Style()).data))
        if self._add_frame or len(self._pending) >= MAX_PENDING_FRAMES:
            time, frame = self._pending.pop()
            self._open(frame)
            self._flush(time, frame.reformat(*self._size))

    def _open(self, first_frame: Any) -> None:
        if self._add_frame:
            return
        from cnncli.io.video.writer import open_video_writer

        source = self._item.source
        has_audio = self.output.copies_audio and source.family == "video"
        audio = (source.data or source.path) if has_audio else None
        writer = open_video_writer(
            self._item.destination, self.sequence, audio, self._record, is_live=source.stream is not None
        )
        self._add_frame = self._stack.enter_context(writer)
        self._size = first_frame.width, first_frame.height

    def _flush(self, time: Timing, frame: Any) -> None:
        """Write the pending frames, and then `frame`."""
        assert self._add_frame
        while self._pending:
            pending_time, pending_frame = self._pending.pop(0)
            self._add_frame(pending_time, pending_frame.reformat(*self._size))
        self._add_frame(time, frame)


def _write_yolo_names(target: Target, frame: Frame, force: bool) -> None:
    from cnncli.io.annotations.yolo import write_description
    from cnncli.pipeline.annotations import get_categories

    directory = target.item.directory or os.path.dirname(target.path) or os.curdir
    write_description(directory, list(get_categories(frame).values()), target.item.source.directory, force)


def create_sequence_sink(
    job: Job,
    output: Output,
    item: WorkItem,
    fingerprints: Fingerprints,
    sequence: FrameSequence,
    stack: contextlib.ExitStack,
) -> FileSink:
    if item.format == "mp4":
        sink = VideoSink(job, output, item, fingerprints, stack)
        sink.sequence = sequence
        return sink
    if item.frames_directory:
        return FrameDirectorySink(job, output, item, fingerprints)
    if item.format and not item.members and item.directory is None and files.is_stream(item.destination):
        return StreamSink(job, output, item, fingerprints, stack)
    return FileSink(job, output, item, fingerprints)
