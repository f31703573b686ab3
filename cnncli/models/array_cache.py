"""A size-limited cache of a model's embeddings, which drops the least recently used."""

import contextlib
import os
import tempfile
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cnncli.core import cache
from cnncli.core.strips import Array
from cnncli.models.entries import get_entry_name
from cnncli.models.model import Model
from cnncli.models.sources.checkpoints import compute_fingerprint

REVISION = 1  # raise it when the same key would give another embedding


@dataclass(frozen=True)
class ArrayCache:
    model: Model
    name: str
    max_bytes: int

    def get_or_compute(self, key: object, compute: Callable[[], tuple[Array, ...]]) -> tuple[Array, ...]:
        directory = cache.get_cache_directory() / get_entry_name(self.model, self.name)
        path = directory / f"{cache.compute_key(compute_fingerprint(self.model.source), key, REVISION)}.npz"
        # A missing or damaged file is computed again. The archive's CRC detects damage.
        with contextlib.suppress(OSError, ValueError, EOFError, zipfile.BadZipFile), np.load(path) as archive:
            arrays = tuple(archive.values())
            os.utime(path)
            return arrays
        arrays = compute()
        with contextlib.suppress(OSError):  # a read-only or full cache only costs time
            self._store(path, arrays)
        return arrays

    def _store(self, path: Path, arrays: tuple[Array, ...]) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Only its owner can read a temporary file, which suits data that derives from private images.
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            np.savez(file, *arrays)
        os.replace(file.name, path)
        byte_count = 0
        for entry in sorted(os.scandir(path.parent), key=lambda entry: -entry.stat().st_mtime_ns):
            byte_count += entry.stat().st_size
            if byte_count > self.max_bytes:
                os.unlink(entry)
