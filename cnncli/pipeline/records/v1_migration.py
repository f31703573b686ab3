"""Migrate the output directories of 0.2.0 and earlier, which have a marker and no records."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from cnncli.core.cache import compute_key
from cnncli.io.formats import PNG_SIGNATURE
from cnncli.io.images import png_writer
from cnncli.pipeline.records.fingerprints import UNKNOWN, UNVERIFIED, InputFingerprint
from cnncli.pipeline.records.journal import Record
from cnncli.pipeline.records.settings import Settings, describe_differences, hash_files, redact_paths

HEADER_BYTES = 1 << 16
CANNY_OPTIONS = {"sigma", "low", "high", "threshold"}


@dataclass(frozen=True)
class V1Marker:
    """A marker of 0.2.0 or earlier. Version 2 embeds it, as each run migrates only its own results."""

    command: str
    options: dict[str, Any]
    since: int  # when those settings took effect, in ns

    def describe_changes(self, settings: Settings) -> str:
        """Describe how its options differ from `settings`."""
        old, new = redact_paths(self.options), dict(settings.options)
        if self.command == "edges" and not old.keys() & CANNY_OPTIONS:
            old["method"] = "canny"  # the default up to 0.2.0
        old.pop("input", None)
        # Its hash omits downloads, and ONNX external data, which is listed after the model and its TOML.
        candidate_digests = (hash_files(settings.files), hash_files(settings.files[:2]))
        if old.get("content") in (
            compute_key(*digests) if digests else None for digests in candidate_digests
        ):
            old["content"] = new.get("content")
        return describe_differences(old, new)


def scan_directory(directory: str) -> Iterator[tuple[str, Record]]:
    """Yield a listing record for each existing file when the marker is upgraded. Only these are migrated."""
    for parent, _, names in os.walk(directory):
        for path in (os.path.join(parent, name) for name in names if name[0] != "."):
            with contextlib.suppress(FileNotFoundError):
                yield path.removeprefix(os.path.join(directory, "")), _build_listing_record(os.lstat(path))


def _build_listing_record(file_stat: os.stat_result) -> Record:
    """Return a record of only the file's size and mtime, which `cp -a` preserves."""
    return Record._make([UNKNOWN] * len(Record._fields))._replace(
        result_signature=f"{file_stat.st_size:x}.{file_stat.st_mtime_ns:x}"
    )


class V1Migration:
    """Infers records for a directory's old results from their mtimes, as 0.2.0 did."""

    def __init__(self, marker: V1Marker, settings: Settings, has_file_listing: bool) -> None:
        """If `has_file_listing`, only files that `scan_directory` added to the journal are migrated."""
        self._marker = marker
        self._has_file_listing = has_file_listing
        roots = sorted(settings.input_roots)
        self._has_same_input = marker.options.get("input") == (compute_key(roots) if roots else None)
        self._settings_key = UNKNOWN if marker.describe_changes(settings) else settings.key

    def migrate_records(
        self,
        records: list[Record],
        path: str,
        file_stat: os.stat_result,
        digest: str,
        fingerprint: InputFingerprint,
    ) -> list[Record]:
        """Return an inferred record for `path` instead of `records`, none of which matches `digest`."""
        if self._has_file_listing and _build_listing_record(file_stat) not in records:
            return records
        record = self._infer_record(file_stat, digest, fingerprint)
        if not _is_from_own_encoder(path):
            record = record._replace(result_digest=UNVERIFIED)
        return [record]

    def _infer_record(self, file_stat: os.stat_result, digest: str, fingerprint: InputFingerprint) -> Record:
        valid_since_ns = self._marker.since
        if fingerprint.path and fingerprint.signature != UNKNOWN:
            valid_since_ns = max(valid_since_ns, os.stat(fingerprint.path).st_mtime_ns)
        return Record(
            command=self._marker.command,
            settings=self._settings_key if file_stat.st_mtime_ns >= valid_since_ns else UNKNOWN,
            input_key=fingerprint.key if self._has_same_input else UNKNOWN,
            input_signature=UNKNOWN,
            input_digest=fingerprint.digest if self._has_same_input else UNKNOWN,
            result_signature=UNKNOWN,
            result_digest=digest,
        )


def _is_from_own_encoder(path: str) -> bool:
    """Detect cnn's IDAT chunk with only the zlib header, which an editor's re-encoding would remove."""
    with open(path, "rb") as file:
        head = file.read(HEADER_BYTES)
    return head.startswith(PNG_SIGNATURE) and png_writer.encode_chunk(b"IDAT", png_writer.ZLIB_HEADER) in head
