"""Find an output file's records, in its own journal and in related ones."""

import contextlib
import functools
import os
import time
from pathlib import Path

from cnncli.pipeline.naming import WorkItem, get_default_journal_directory
from cnncli.pipeline.records.fingerprints import InputFingerprint
from cnncli.pipeline.records.journal import Journal, Record, RecordIndex
from cnncli.pipeline.records.marker import MARKER, read_marker
from cnncli.pipeline.records.settings import Settings
from cnncli.pipeline.records.v1_migration import V1Migration

CLOCK_TOLERANCE_NS = 50_000_000  # file timestamps lag by a clock tick


def get_journal(item: WorkItem) -> Journal:
    assert item.journal_directory
    return Journal(item.journal_directory, item.directory or os.path.dirname(item.destination))


def get_relative_name(item: WorkItem, path: str) -> str:
    if item.directory:
        return path.removeprefix(item.directory).lstrip(f"/{os.sep}")
    return os.path.basename(path)


class RecordLookup:
    """A snapshot of `item`'s journal and of related journals. Each is read once."""

    def __init__(self, item: WorkItem, settings: Settings) -> None:
        self._item = item
        self._created_ns = time.time_ns()
        # The marker comes first: once it is of version 2, the journal lists all of version 1's files.
        marker = read_marker(item.directory) if item.directory else None
        self._migration = None
        if marker and marker.version_1:
            self._migration = V1Migration(marker.version_1, settings, has_file_listing=marker.version > 1)
        self._read_journal = functools.cache(lambda directory: Journal(directory, directory).read())
        self._find_journals_cached = functools.cache(self._find_journals)

    def is_older_than(self, file_stat: os.stat_result) -> bool:
        """Return whether the file may have been written after this snapshot was created."""
        earliest_ns = self._created_ns - CLOCK_TOLERANCE_NS
        return earliest_ns < file_stat.st_ctime_ns <= time.time_ns() + CLOCK_TOLERANCE_NS

    def find_in_own_journal(self, path: str) -> list[Record]:
        return self._own_records.find_records(get_relative_name(self._item, path))

    def find_in_other_journals(self, path: str) -> list[Record]:
        """Return the records of `path` from runs with another output directory, or with default names."""
        directory, name = os.path.split(path)
        return [
            record
            for journal_directory, prefix in self._find_journals_cached(directory)
            for record in self._read_journal(journal_directory).find_records(prefix + name)
        ]

    def find_records(
        self, path: str, file_stat: os.stat_result, digest: str, fingerprint: InputFingerprint
    ) -> list[Record]:
        """Return the records of `path`, widening the search until one matches `digest`."""
        own_records = self.find_in_own_journal(path)
        if any(record.result_digest == digest for record in own_records):
            return own_records
        records = own_records + self.find_in_other_journals(path)
        if any(record.result_digest == digest for record in records):
            return records
        if self._migration:
            return self._migration.migrate_records(records, path, file_stat, digest, fingerprint)
        if self._item.directory:
            return records
        return records + self._default_records_by_digest.get(digest, [])

    @functools.cached_property
    def _default_records_by_digest(self) -> dict[str, list[Record]]:
        """Index the records of all default names, which finds a result whose directory was moved."""
        index: dict[str, list[Record]] = {}
        with contextlib.suppress(OSError):
            for directory in Path(get_default_journal_directory(os.curdir)).parent.iterdir():
                for record in self._read_journal(str(directory)):
                    index.setdefault(record.result_digest, []).append(record)
        return index

    @functools.cached_property
    def _own_records(self) -> RecordIndex:
        return get_journal(self._item).read()

    def _find_journals(self, directory: str) -> list[tuple[str, str]]:
        """Return the other journals that may cover `directory`, each with its path prefix in that journal."""
        real_path = Path(os.path.realpath(directory))
        marked = [parent for parent in real_path.parents if os.path.exists(parent / MARKER)]
        journals = [(str(parent), os.path.join(real_path.relative_to(parent), "")) for parent in marked]
        journals += [(str(real_path), ""), (get_default_journal_directory(directory), "")]
        own_directory = os.path.realpath(get_journal(self._item).directory)
        return [
            (journal_directory, prefix)
            for journal_directory, prefix in journals
            if os.path.realpath(journal_directory) != own_directory and os.access(journal_directory, os.R_OK)
        ]
