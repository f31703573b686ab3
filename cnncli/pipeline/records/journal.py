"""The hidden files that hold a directory's records, one line for each result that was written.

There are no locks, and no two machines write to one file, so it is safe on a network file system. A record
is appended before its result is renamed to its final path, and holds the result's digest. The order of
records is therefore irrelevant: the valid ones are those that match the existing file.
"""

import base64
import contextlib
import json
import os
import re
import time
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from cnncli.core.signatures import format_signature
from cnncli.io.files import normalize_path_case
from cnncli.pipeline.records.fingerprints import BINARY, UNKNOWN

# A run writes ".open" files, and renames them when it ends.
JOURNAL_FILE = re.compile(r"\.cnn-v2-(?P<run>[0-9a-f]+)-[0-9a-f]+\.(?P<state>open|records)")
MAX_MERGE_ATTEMPTS = 4
WRITER_ID = os.urandom(4).hex()  # forked workers share it, as appends on one machine never interleave
MAX_FILES = 8
MIN_BYTES_MERGED = 2 << 20
ABANDONED_SECONDS = 24 * 3600  # an open file this old belongs to a killed run


class Record(NamedTuple):
    command: str
    settings: str  # the key of the options and model files
    input_key: str
    input_signature: str
    input_digest: str
    result_signature: str
    result_digest: str
    encoded_rows: str = UNKNOWN  # the rows that the command printed for the result, as JSON in Base64

    @property
    def rows(self) -> dict[str, Any] | None:
        return None if self.encoded_rows == UNKNOWN else json.loads(base64.b64decode(self.encoded_rows))

    def with_rows(self, rows: dict[str, Any]) -> "Record":
        return self._replace(encoded_rows=base64.b64encode(json.dumps(rows).encode()).decode())

    def serialize(self) -> str:
        return " ".join(self[:-1] if self.encoded_rows == UNKNOWN else self)


class RecordIndex:
    """Records by their output's relative path. They are parsed on demand, to save memory."""

    def __init__(self, files: Iterable[str]) -> None:
        self.lines: dict[str, list[str]] = {}  # by quoted name
        for path in files:
            with open(path, encoding="latin-1") as file:
                for line in file:
                    # A line truncated by a full disk lacks its closing quote.
                    fields, _, name = line.rstrip("\n").partition(' "')
                    if name.endswith('"') and len(Record._fields) - fields.count(" ") in (1, 2):
                        self.lines.setdefault(f'"{name}', []).append(fields)

    def __iter__(self) -> Iterator[Record]:
        return (Record(*fields.split(" ")) for lines in self.lines.values() for fields in lines)

    def find_records(self, name: str) -> list[Record]:
        return [Record(*fields.split(" ")) for fields in self.lines.get(_quote_name(name), ())]


class Journal(NamedTuple):
    directory: str  # contains the journal files
    output_directory: str  # differs from `directory` only for default output names

    def read(self) -> RecordIndex:
        while True:
            with contextlib.suppress(FileNotFoundError):  # another run renamed or merged a file meanwhile
                return RecordIndex(entry.path for entry, _ in self._list_files())

    def add(self, run: str, records: Iterable[tuple[str, Record]]) -> None:
        # The newline comes first, so that a truncated line cannot corrupt the next one.
        lines = "".join(f"\n{record.serialize()} {_quote_name(name)}" for name, record in records)
        if not lines:
            return
        data = lines.encode()
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | BINARY
        descriptor = os.open(f"{self.directory}{os.sep}.cnn-v2-{run}-{WRITER_ID}.open", flags, 0o666)
        try:
            while data:
                data = data[os.write(descriptor, data) :]
        finally:
            os.close(descriptor)  # flushes it on a network file system

    def close(self, run: str) -> None:
        """End `run`, and merge the files of finished runs if they exceed the count or size threshold."""
        for _ in range(MAX_MERGE_ATTEMPTS):  # each concurrent merge leaves a file of its own
            with contextlib.suppress(OSError):  # merging is optional
                finished_paths = self._list_finished_files(run)
                *other_sizes, largest_size = sorted(map(os.path.getsize, finished_paths)) or [0]
                if len(finished_paths) <= MAX_FILES and sum(other_sizes) <= max(
                    largest_size // 2, MIN_BYTES_MERGED
                ):
                    return
                self._merge(finished_paths)

    def _list_finished_files(self, run: str) -> list[str]:
        """Rename the open files of `run` and of killed runs to ".records", and return all finished files."""
        finished_paths = []
        for entry, match in self._list_files():
            path = entry.path
            if match["state"] == "open":
                if match["run"] != run and time.time() - entry.stat().st_mtime < ABANDONED_SECONDS:
                    continue
                path = self._generate_name("records")
                os.rename(entry.path, path)
            finished_paths.append(path)
        return finished_paths

    def _merge(self, paths: list[str]) -> None:
        records = RecordIndex(paths)
        temporary_path = self._generate_name("open")
        with open(temporary_path, "x", encoding="latin-1", newline="\n") as file:
            for name, lines in records.lines.items():
                file.writelines(f"\n{fields} {name}" for fields in self._filter_live_records(name, lines))
            file.flush()
            os.fsync(file.fileno())
        os.rename(temporary_path, self._generate_name("records"))
        for path in paths:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)

    def _filter_live_records(self, quoted_name: str, lines: list[str]) -> list[str]:
        """Keep the records with the file's signature; all if it was copied or edited, none if deleted."""
        try:
            signature = format_signature(
                os.stat(os.path.join(self.output_directory, json.loads(quoted_name)))
            )
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return []
        distinct = list(dict.fromkeys(lines))
        matching = [fields for fields in distinct if Record(*fields.split(" ")).result_signature == signature]
        return matching or distinct

    def _list_files(self) -> list[tuple[os.DirEntry[str], re.Match[str]]]:
        if not os.path.isdir(self.directory):
            return []
        with os.scandir(self.directory) as listing:
            hidden = [entry for entry in listing if entry.name[0] == "." and not entry.is_symlink()]
        return [(entry, match) for entry in hidden if (match := JOURNAL_FILE.fullmatch(entry.name))]

    def _generate_name(self, state: str) -> str:
        return os.path.join(self.directory, f".cnn-v2-{os.urandom(8).hex()}-{WRITER_ID}.{state}")


def _quote_name(name: str) -> str:
    return json.dumps(normalize_path_case(name.replace(os.sep, "/")))
