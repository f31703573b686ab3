"""Resume keys: everything that affects a run's results, apart from its inputs."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from cnncli.core.cache import compute_digest
from cnncli.core.text import split_path

PATH_OPTIONS = ("model", "weights", "labels", "kernel", "known", "depth")


@dataclass(frozen=True)
class Settings:
    command: str = ""
    options: Mapping[str, Any] = field(default_factory=dict)  # "content" is a hash of kernels and models
    key: str = ""  # a hash of both
    uses_companion_directory: bool = False
    # For the migrations: 0.3.0's key and content hash, and what version 1 of the marker compared.
    legacy_key: str = ""
    legacy_content: str | None = None
    files: tuple[str, ...] = ()
    input_roots: tuple[str, ...] = ()  # the real paths of the input directories, or else of the videos

    @classmethod
    def from_options(cls, command: str, options: Mapping[str, Any], content: list[object]) -> "Settings":
        """`options` are serialized records. `content` has the digests of files, instead of their paths."""
        redacted = redact_paths(options) | {"content": hash_json(content)}
        stored = json.loads(json.dumps(redacted, sort_keys=True))
        return cls(command, stored, hash_json([command, stored]))

    def with_dependency(self, dependency: str) -> "Settings":
        """Return the settings of one result, given the hash of its own depth maps."""
        if not (dependency and self.uses_companion_directory):
            return self
        return replace(self, key=hash_json([self.key, dependency]))

    def has_key(self, key: str) -> bool:
        return key in (self.key, self.legacy_key)

    def has_command(self, command: str) -> bool:
        """Compare only the last stages: `convolve+sobel` matches `sobel`."""
        return command.rpartition("+")[2] == self.command.rpartition("+")[2]


def hash_json(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]


def redact_paths(options: Mapping[str, Any]) -> dict[str, Any]:
    """Replace each path with "file", so that markers leak no path, and renaming a file keeps the key."""

    def redact(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(redact, value))
        path, layer = split_path(value) if isinstance(value, str) else (None, "")
        return f"file{layer}" if path else value

    # A chain has names such as "stage 1's model".
    return {
        name: redact(value) if name.rpartition(" ")[2] in PATH_OPTIONS else value
        for name, value in options.items()
    }


def hash_files(files: Iterable[str]) -> list[str]:
    return [compute_digest(file) for file in sorted(files) if os.path.isfile(file)]


def describe_differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> str:
    """Describe how the `old` options differ. One that either side lacks was not given."""
    changed = [name for name in {**old, **new} if old.get(name) != new.get(name)]
    if changed == ["content"]:
        return "the kernel, model or depth map had other content"
    return ", ".join(f"{name} was {old.get(name, 'not given')}" for name in changed if name != "content")
