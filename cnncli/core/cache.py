"""The cache directory. Entries are created atomically, verified before each use, and rebuilt if corrupt."""

import contextlib
import functools
import hashlib
import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cnncli.core.errors import CnnError
from cnncli.core.signatures import format_strict_signature

MANIFEST = "manifest.json"


class CacheError(CnnError):
    """The cache directory cannot be written."""


def get_cache_directory() -> Path:
    if configured := os.environ.get("CNN_CACHE_DIR"):
        return Path(configured)
    import platformdirs

    return platformdirs.user_cache_path("cnncli", appauthor=False)


def compute_key(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:20]


def get_stat_signature(path: str | Path) -> str:
    """Return a key that changes whenever the file is touched or replaced."""
    return format_strict_signature(os.stat(path))


def compute_digest(path: str | Path) -> str:
    """Return the SHA-256 of `path`, cached under its stat signature."""
    digest_path = get_cache_directory() / "digests" / get_stat_signature(path)
    with contextlib.suppress(OSError):
        if len(digest := digest_path.read_bytes()) == 32:
            return digest.hex()
    with open(path, "rb") as file:
        sha256 = hashlib.file_digest(file, "sha256").digest()
    with contextlib.suppress(OSError):  # a read-only cache is still usable
        digest_path.parent.mkdir(parents=True, exist_ok=True)
        digest_path.write_bytes(sha256)
    return sha256.hex()


def get_or_build_entry(name: str, build: Callable[[Path], None]) -> Path:
    """Return the cache directory `name`; call `build` to fill it if it is missing or corrupt."""
    directory = get_cache_directory() / name
    if _is_valid_entry(directory):
        return directory
    from filelock import FileLock

    staging = directory.with_name(f".{directory.name}.draft")
    try:
        directory.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(directory.with_name(f".{directory.name}.lock")):
            if _is_valid_entry(directory):  # another process built it meanwhile
                return directory
            for stale in (directory, staging):
                shutil.rmtree(stale, ignore_errors=True)
            staging.mkdir()
            try:
                build(staging)
                manifest = {file.name: compute_digest(file) for file in staging.iterdir()}
                (staging / MANIFEST).write_text(json.dumps(manifest))
                staging.rename(directory)
            finally:
                shutil.rmtree(staging, ignore_errors=True)
    except OSError as error:
        message = f"cannot write to the cache, {get_cache_directory()}: {error.strerror or error}"
        raise CacheError(message, "Set CNN_CACHE_DIR to use another directory.") from error
    return directory


def get_or_compute_json(name: str, compute: Callable[[], Any]) -> Any:
    """Return the JSON result of `compute`, cached under `name` if the cache directory is writable."""
    compute = functools.cache(compute)

    def build(directory: Path) -> None:
        (directory / "data.json").write_text(json.dumps(compute()))

    try:
        return json.loads((get_or_build_entry(name, build) / "data.json").read_bytes())
    except CacheError:
        return json.loads(json.dumps(compute()))


def _is_valid_entry(directory: Path) -> bool:
    try:
        manifest = json.loads((directory / MANIFEST).read_bytes())
        return bool(manifest) and all(
            compute_digest(directory / name) == digest for name, digest in manifest.items()
        )
    except (OSError, ValueError, AttributeError):
        return False
