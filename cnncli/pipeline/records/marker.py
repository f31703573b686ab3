"""`.cnn.json`, which marks a directory that `cnn` made, and holds the settings of the last run there."""

import contextlib
import json
import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

from cnncli.core.context import get_reporter
from cnncli.core.errors import UsageError
from cnncli.io import files, temporary_files
from cnncli.pipeline.records.journal import Journal
from cnncli.pipeline.records.settings import Settings, describe_differences, redact_paths
from cnncli.pipeline.records.v1_migration import V1Marker, scan_directory

MARKER = ".cnn.json"
VERSION = 2


@dataclass(frozen=True)
class Marker:
    command: str
    options: dict[str, Any]
    version_1: V1Marker | None = None  # the version 1 marker that this one replaced
    version: int = VERSION

    def describe_changes(self, settings: Settings) -> str:
        """Describe how the last run's settings differ. Return "" if its last stage was another command."""
        if not settings.has_command(self.command):
            return ""
        if self.command != settings.command:
            return f"the command was {self.command.replace('+', ' then ')}"
        if self.version == 1 and self.version_1:
            return self.version_1.describe_changes(settings)
        options = redact_paths(self.options)
        if settings.legacy_key and options.get("content") == settings.legacy_content:
            options["content"] = settings.options["content"]
        return describe_differences(options, settings.options)


def read_marker(directory: str) -> Marker | None:
    """Return None if the marker is missing or unreadable. Records do not depend on it."""
    try:
        with open(os.path.join(directory, MARKER), "rb") as file:
            stored = json.load(file)
            mtime_ns = os.fstat(file.fileno()).st_mtime_ns
        version, command, options = int(stored["version"]), stored["command"], dict(stored["options"])
        if version == 1:
            return Marker(command, options, V1Marker(command, options, mtime_ns), version)
        if version == VERSION:
            return Marker(command, options, stored.get("version_1") and V1Marker(**stored["version_1"]))
    except (OSError, ValueError, LookupError, TypeError):
        return None
    raise UsageError(f"{directory} was made by a newer cnn; upgrade, or choose another directory with -o")


def check_resumable(directory: str, settings: Settings) -> None:
    if (marker := read_marker(directory)) and (changes := marker.describe_changes(settings)):
        raise UsageError(
            f"--resume: {directory} was made with other settings: {changes}. "
            "Use the same settings, or omit --resume to recompute everything"
        )


@contextlib.contextmanager
def claim_directory(directory: str, settings: Settings, run: str, is_shared: bool) -> Iterator[None]:
    """Mark a directory that is new, empty or marked. Undo that if it stays empty and is not shared."""
    if not _can_claim(directory):
        yield
        return
    created_directories = []
    parent = os.path.abspath(directory)
    while not os.path.exists(parent):
        created_directories.append(parent)
        parent = os.path.dirname(parent)
    path = os.path.join(directory, MARKER)
    old_marker = read_marker(directory)
    version_1 = old_marker.version_1 if old_marker else None
    if version_1:
        version_1 = replace(version_1, options=redact_paths(version_1.options))
    new_marker = Marker(settings.command, dict(settings.options), version_1)
    if old_marker and old_marker.version == 1:
        Journal(directory, directory).add(run, scan_directory(directory))
    if old_marker != new_marker:
        if old_marker and (changes := old_marker.describe_changes(settings)):
            get_reporter().log_message(
                f"{directory} was made with other settings ({changes}); existing results are replaced"
            )
        stored = {name: value for name, value in asdict(new_marker).items() if value is not None}
        files.write(path, [json.dumps({"version": VERSION} | stored, indent=1).encode()])
    try:
        yield
    finally:
        if not is_shared:
            temporary_files.remove_stale([path])
            with contextlib.suppress(OSError):
                with os.scandir(directory) as entries:
                    is_unused = all(entry.name == MARKER for entry in entries)
                if is_unused:
                    os.unlink(path)
                    for created in created_directories:
                        os.rmdir(created)


def _can_claim(directory: str) -> bool:
    """Return whether `directory` is missing, empty or marked. A shard may mark it during the scan."""
    if not os.path.isdir(directory):
        return True
    with os.scandir(directory) as entries:
        is_empty = all(temporary_files.NAME_PATTERN.fullmatch(entry.name) for entry in entries)
    return is_empty or os.path.exists(os.path.join(directory, MARKER))
