"""Decide whether an existing file is kept, replaced or deleted, and record new files.

Without `-o FILE` or `--force`, a file may be replaced or deleted only if its record shows that it still
holds what this command wrote for this input.
"""

import contextlib
import os
import stat
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from cnncli.core.errors import InputError, UsageError
from cnncli.core.signatures import format_signature, format_strict_signature
from cnncli.pipeline.inputs import Source
from cnncli.pipeline.naming import Kept, WorkItem
from cnncli.pipeline.records.fingerprints import UNKNOWN, InputFingerprint, hash_bytes, hash_file
from cnncli.pipeline.records.journal import Record
from cnncli.pipeline.records.lookup import RecordLookup, get_journal, get_relative_name
from cnncli.pipeline.records.settings import Settings
from cnncli.pipeline.records.status import (
    OutputStatus,
    get_output_status,
    has_current_signatures,
    is_record_current,
)

RECORD_BATCH_SIZE = 1000
IF_IDENTICAL = "identical"  # instead of a signature: only a result with the same bytes may replace the file
UNMATCHED_STATUSES = (OutputStatus.UNKNOWN, OutputStatus.EDITED, OutputStatus.OTHER_EDITED)
REPLACEABLE_STATUSES = (OutputStatus.CURRENT, OutputStatus.OUTDATED)
KEPT_STATUSES = (OutputStatus.CURRENT, OutputStatus.UNVERIFIED_CURRENT, OutputStatus.EDITED)  # by --resume


class OverwriteError(UsageError):
    """An output would replace a protected file."""

    def __init__(self, path: str, output_status: OutputStatus) -> None:
        advice = "Keep it with --resume, choose" if output_status is OutputStatus.EDITED else "Choose"
        advice += " another path with -o, or replace it with --force"
        super().__init__(f"{path} {output_status.value}. {advice}")
        self.path = path
        self.output_status = output_status

    def __reduce__(self) -> tuple[type, tuple[str, OutputStatus]]:
        return OverwriteError, (self.path, self.output_status)  # workers pickle it


class Decision(NamedTuple):
    kept: Kept | None = None  # None: the result is to be written
    replaceable_signature: str | None = None  # the strict stat signature of the file that it may replace
    rows: dict[str, Any] | None = None  # of a kept result, if they were recorded


class Target(NamedTuple):
    """One output file."""

    item: WorkItem
    path: str
    fingerprint: InputFingerprint
    dependency: str  # a hash of the depth maps that belong to this result
    decision: Decision


@dataclass(frozen=True)
class OverwritePolicy:
    """The settings and flags by which a run replaces or keeps files. It is pickled for workers."""

    settings: Settings = field(default_factory=Settings)
    force: bool = False
    resume: bool = False
    has_rows: bool = False  # whether the command prints rows, which --resume must print for kept results too
    run: str = field(default_factory=lambda: os.urandom(8).hex())
    real_directories: dict[str, str] = field(default_factory=dict)  # a cache of `os.path.realpath`
    _checkers: dict[str | None, "OutputChecker"] = field(default_factory=dict, init=False, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_checkers": {}}

    def get_checker(self, item: WorkItem) -> "OutputChecker":
        """Return the checker of the item's journal, so that a run reads each journal once."""
        if item.journal_directory not in self._checkers:
            self._checkers[item.journal_directory] = OutputChecker(self, item)
        return self._checkers[item.journal_directory]

    def release_checkers(self) -> None:
        """Save the checkers' renewed records, and free their memory."""
        while self._checkers:
            self._checkers.popitem()[1].save_renewed()

    def get_fingerprint(self, source: Source) -> InputFingerprint:
        """Fingerprint an input. Call this before reading it, so that a concurrent change is detected."""
        if source.data is not None:
            return InputFingerprint(known_digest=hash_bytes(source.data))
        name = os.path.basename(source.path)
        directory = source.path.removesuffix(name)
        if directory not in self.real_directories:
            self.real_directories[directory] = os.path.join(os.path.realpath(directory), "")
        return InputFingerprint.from_file(source.path, self.real_directories[directory] + name)

    def record(
        self, target: Target, rows: dict[str, Any] | None, is_complete: bool, temporary_path: str
    ) -> None:
        """Record `temporary_path` just before it is renamed. --resume redoes it unless `is_complete`."""
        item, path, fingerprint, dependency, decision = target
        if item.journal_directory is None:
            return
        signature = format_signature(os.stat(temporary_path))
        digest = hash_file(temporary_path)
        if not (self.force or item.is_explicit_path):
            self._recheck_output(item, path, fingerprint, decision.replaceable_signature, digest)
        key = self.settings.with_dependency(dependency).key if is_complete else UNKNOWN
        record = Record(
            self.settings.command,
            key,
            fingerprint.key,
            fingerprint.signature,
            fingerprint.digest,
            signature,
            digest,
        )
        self.add_records(item, [(get_relative_name(item, path), record.with_rows(rows) if rows else record)])

    def add_records(self, item: WorkItem, records: list[tuple[str, Record]]) -> None:
        if item.directory:
            get_journal(item).add(self.run, records)
            return
        with contextlib.suppress(OSError):  # default names go unrecorded if the cache is read-only
            os.makedirs(get_journal(item).directory, exist_ok=True)
            get_journal(item).add(self.run, records)

    def _recheck_output(
        self,
        item: WorkItem,
        path: str,
        fingerprint: InputFingerprint,
        replaceable_signature: str | None,
        digest: str,
    ) -> None:
        """Check `path` again: since the decision, a user may have edited it, or a lost worker written it."""
        file_stat = _get_file_stat(path)
        if (
            file_stat is None
            or format_strict_signature(file_stat) == replaceable_signature
            or hash_file(path) == digest
        ):
            return
        try:
            decision = OutputChecker(replace(self, resume=False), item).check_output(path, fingerprint)
        except OverwriteError as error:
            raise InputError(f"{path} {error.output_status.value}, so it was not replaced") from error
        if decision.replaceable_signature == IF_IDENTICAL:
            raise OverwriteError(path, OutputStatus.UNKNOWN)


class OutputChecker:
    """Checks the existing files of all items that have the same journal as `item`."""

    def __init__(self, policy: OverwritePolicy, item: WorkItem) -> None:
        self._policy = policy
        self._item = item
        self._record_lookup = RecordLookup(item, policy.settings)
        self._renewed: list[tuple[str, Record]] = []

    def check_output(self, path: str, fingerprint: InputFingerprint, dependency: str = "") -> Decision:
        """Decide whether to keep or write `path`. Raise `OverwriteError` if neither is allowed."""
        policy = self._policy
        file_stat = _get_file_stat(path)
        if file_stat is None:
            return Decision()
        overwrite = Decision(replaceable_signature=format_strict_signature(file_stat))
        if policy.force and not policy.resume:
            return overwrite
        settings = policy.settings.with_dependency(dependency)
        output_status = self._get_output_status(path, file_stat, fingerprint, settings)
        if output_status in UNMATCHED_STATUSES and self._record_lookup.is_older_than(file_stat):
            # A concurrent run may have written it, so reload the journals.
            self._record_lookup = RecordLookup(self._item, policy.settings)
            output_status = self._get_output_status(path, file_stat, fingerprint, settings)
        if policy.resume and output_status in KEPT_STATUSES:
            kept: Kept = "edited" if output_status is OutputStatus.EDITED else "current"
            rows = self._find_rows(path, fingerprint, settings) if policy.has_rows else None
            return Decision(kept, rows=rows)
        if stat.S_ISLNK(file_stat.st_mode):
            output_status = OutputStatus.LINK
        if output_status in REPLACEABLE_STATUSES or policy.force:
            return overwrite
        if output_status is OutputStatus.UNKNOWN and self._item.directory is None:
            return Decision(replaceable_signature=IF_IDENTICAL)
        raise OverwriteError(path, output_status)

    def can_delete(
        self, path: str, fingerprint: InputFingerprint, *, follows_frames: bool, repeats_stream: bool
    ) -> bool:
        """Return whether a numbered file outside this run's frames may be deleted. It needs a record.

        `follows_frames`: no number is missing between the last frame and it, so it may be a frame at all.
        `repeats_stream`: the input is a stream whose frames were all the same as an earlier stream's.
        """
        records = self._record_lookup.find_in_own_journal(path)
        if not records or (file_stat := _get_file_stat(path)) is None or stat.S_ISLNK(file_stat.st_mode):
            return False
        output_status, _ = get_output_status(
            hash_file(path), file_stat, records, fingerprint, self._policy.settings
        )
        if output_status in REPLACEABLE_STATUSES or not follows_frames:
            return output_status in REPLACEABLE_STATUSES
        is_earlier_stream = repeats_stream and all(record.input_key == UNKNOWN for record in records)
        if output_status is OutputStatus.OTHER_INPUT:
            return is_earlier_stream or self._policy.force
        return output_status is OutputStatus.OTHER_COMMAND and self._policy.force

    def save_renewed(self) -> None:
        """Record the new signatures of files that were kept by digest, to avoid hashing them again."""
        with contextlib.suppress(OSError):  # a finished directory may be read-only
            while self._renewed:
                self._policy.add_records(self._item, self._renewed[-RECORD_BATCH_SIZE:])
                del self._renewed[-RECORD_BATCH_SIZE:]

    def _find_rows(
        self, path: str, fingerprint: InputFingerprint, settings: Settings
    ) -> dict[str, Any] | None:
        for record in self._record_lookup.find_in_own_journal(path):
            if is_record_current(record, fingerprint, settings):
                return record.rows
        return None

    def _get_output_status(
        self, path: str, file_stat: os.stat_result, fingerprint: InputFingerprint, settings: Settings
    ) -> OutputStatus:
        policy, record_lookup = self._policy, self._record_lookup
        if policy.resume and has_current_signatures(
            record_lookup.find_in_own_journal(path), file_stat, fingerprint, settings
        ):
            return OutputStatus.CURRENT
        digest = hash_file(path)
        records = record_lookup.find_records(path, file_stat, digest, fingerprint)
        output_status, renewed = get_output_status(digest, file_stat, records, fingerprint, settings)
        if policy.resume and renewed and renewed not in record_lookup.find_in_own_journal(path):
            self._renewed.append((get_relative_name(self._item, path), renewed))
        return output_status


def _get_file_stat(path: str) -> os.stat_result | None:
    """Return the `lstat` of a regular file or symlink, or None for anything that writing cannot destroy."""
    try:
        file_stat = os.lstat(path)
    except OSError:
        return None
    return file_stat if stat.S_ISREG(file_stat.st_mode) or stat.S_ISLNK(file_stat.st_mode) else None
