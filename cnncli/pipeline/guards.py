"""Checks before any work that reject a run which would lose a file or mix results."""

import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator

from cnncli.core.context import get_reporter
from cnncli.core.errors import InputError, UsageError
from cnncli.io import files, temporary_files
from cnncli.io.files import normalize_path_case
from cnncli.io.frames import FrameSequence
from cnncli.pipeline.crops import list_crops
from cnncli.pipeline.job import Job
from cnncli.pipeline.naming import WorkItem, get_default_journal_directory, list_numbered_frames
from cnncli.pipeline.records.lookup import RecordLookup, get_journal
from cnncli.pipeline.records.marker import MARKER, check_resumable, claim_directory
from cnncli.pipeline.records.overwrite_policy import IF_IDENTICAL, OverwriteError, OverwritePolicy
from cnncli.pipeline.records.status import OutputStatus

MAX_STREAM_FRAMES = 1_000_000  # assumed in advance; a later frame is checked when it arrives


def check_items(
    job: Job, policy: OverwritePolicy, items: list[WorkItem], input_paths: Iterable[str]
) -> list[WorkItem]:
    """Return one output's items with their overwrite decisions. None may replace any of `input_paths`."""
    if policy.resume and not policy.force:
        for directory in dict.fromkeys(item.directory for item in items if item.directory):
            check_resumable(directory, policy.settings)
    items = [_attach_existing_journal(policy, item) if item.is_explicit_path else item for item in items]
    return _apply_policy(job, policy, items, input_paths)


@contextlib.contextmanager
def claim_directories(policy: OverwritePolicy, items: list[WorkItem], is_shared: bool) -> Iterator[None]:
    """Write the markers of the output directories, and clean up on exit. `is_shared` is set for a shard."""
    with contextlib.ExitStack() as stack:
        # Readers of LabelMe's format take every .json file, and so would fail on a marker.
        for directory in dict.fromkeys(
            item.directory for item in items if item.directory and item.format != "labelme"
        ):
            stack.enter_context(claim_directory(directory, policy.settings, policy.run, is_shared))
        for item in {item.journal_directory: item for item in items if item.journal_directory}.values():
            stack.callback(get_journal(item).close, policy.run)
        policy.release_checkers()
        destinations = (item.destination for item in items if item.directory or item.format == "mp4")
        stack.callback(temporary_files.remove_stale, destinations)
        yield


def _attach_existing_journal(policy: OverwritePolicy, item: WorkItem) -> WorkItem:
    """Set the journal of a `-o FILE` item whose file has a record, or it would later count as edited."""
    if not os.path.isfile(item.destination):
        return item
    if policy.resume:
        raise UsageError(f"--resume cannot tell which options made {item.destination}; it needs a directory")
    directory = os.path.dirname(item.destination) or os.curdir
    is_marked = os.path.exists(os.path.join(directory, MARKER))
    recorded = item._replace(
        journal_directory=directory if is_marked else get_default_journal_directory(directory)
    )
    record_lookup = RecordLookup(recorded, policy.settings)
    records = record_lookup.find_in_own_journal(item.destination)
    return recorded if records or record_lookup.find_in_other_journals(item.destination) else item


def _apply_policy(
    job: Job, policy: OverwritePolicy, items: list[WorkItem], input_paths: Iterable[str]
) -> list[WorkItem]:
    directories = {item.directory for item in items if item.directory}
    new_directories = {directory for directory in directories if not os.path.isdir(directory)}

    def apply_to_item(item: WorkItem) -> WorkItem:
        if item.is_explicit_path or item.journal_directory is None or item.directory in new_directories:
            return item
        if item.frames_directory:
            _check_frames(job, policy, item)
            # A multi-page image is written as frames too, but its page count requires opening it.
            if item.source.is_sequence or (os.path.lexists(item.destination) and _has_frame(job, item, 1)):
                return item
        hash_companion_files = (
            job.hash_video_companion_files if item.format == "mp4" else job.hash_companion_files
        )
        dependency = hash_companion_files(item.source) if policy.resume else ""
        fingerprint = policy.get_fingerprint(item.source)
        kept, signature, rows = policy.get_checker(item).check_output(
            item.destination, fingerprint, dependency
        )
        if signature == IF_IDENTICAL and item.format == "mp4":  # warn now, as encoding may take an hour
            get_reporter().log_message(
                f"{item.destination} has no record; without --force, the run fails if the new video differs"
            )
        return item._replace(kept=kept, replaceable_signature=signature, kept_rows=rows)

    try:
        items = list(map(apply_to_item, items))
    except OverwriteError as error:
        files.check_inputs_not_replaced([error.path], input_paths)  # first, as --force cannot help here
        raise
    files.check_inputs_not_replaced(
        (path for item in items for path in _list_replaced_files(job, item)), input_paths
    )
    return items


def _list_replaced_files(job: Job, item: WorkItem) -> list[str]:
    """Return the existing files that `item` may overwrite, according to its decision."""
    frames = list_numbered_frames(item)
    if item.has_crops:
        return [
            crop
            for path in (item.destination, *frames.values())
            for crop in list_crops(os.path.dirname(path))
        ]
    if frames and _has_frame(job, item, min(frames)):
        return list(frames.values())
    is_undecided = item.is_explicit_path or item.journal_directory is None
    file = 1 if item.destination == files.STANDARD_STREAM else item.destination  # stdout may be a file
    return [item.destination] if item.replaceable_signature or (is_undecided and os.path.isfile(file)) else []


def _check_frames(job: Job, policy: OverwritePolicy, item: WorkItem) -> None:
    """Check the existing files whose number is a frame index. Others, such as 20240612.png, are unrelated."""
    fingerprint = policy.get_fingerprint(item.source)
    for index, path in sorted(list_numbered_frames(item).items()):
        if index % job.opener.frame_step:
            continue
        try:
            dependency = job.hash_companion_files(item.source, index) if policy.resume else ""
            policy.get_checker(item).check_output(path, fingerprint, dependency)
        except OverwriteError as error:
            # A stream's later frames have no fingerprint yet, so they are checked when they arrive.
            is_unread = item.source.stream is not None and index > 0
            if is_unread and error.output_status in (OutputStatus.OTHER_INPUT, OutputStatus.OTHER_EDITED):
                continue
            if _has_frame(job, item, index):
                raise
            return


def _has_frame(job: Job, item: WorkItem, index: int) -> bool:
    if item.source.stream is not None:
        return index < MAX_STREAM_FRAMES
    with contextlib.suppress(InputError):  # reported when the item is processed
        sequence = job.opener.open(item.source, all_frames=True)
        if isinstance(sequence, FrameSequence):
            if sequence.count:
                return index < sequence.count
            return any(itertools.islice(sequence.frames, index, None))
    return False


def check_collisions(items: list[WorkItem]) -> None:
    items_by_path: dict[str, WorkItem] = {}
    for item in items:
        other = items_by_path.setdefault(normalize_path_case(item.destination), item)
        if other is not item and not files.is_stream(item.destination):
            raise UsageError(
                f"{other.source.name} and {item.source.name} would both be written to {item.destination}. "
                "Run cnn from a directory above both with -o DIR, which keeps their paths"
            )
    for directory in {os.path.dirname(item.destination) for item in items}:
        while len(directory) > len(parent := os.path.dirname(directory)):
            if conflict := items_by_path.get(normalize_path_case(directory)):
                raise UsageError(
                    f"{conflict.source.name} would be written to {directory}, which is also a directory"
                )
            directory = parent
