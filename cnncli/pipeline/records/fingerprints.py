"""File identity. A stat signature is the fast check; if it differs, the content digest decides."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import xxhash

from cnncli.core.signatures import format_strict_signature

Item = TypeVar("Item")

UNKNOWN = "-"  # a signature, digest or path key that matches nothing
UNVERIFIED = "?"  # as the digest of a result of 0.2.0 or earlier that may have been edited
BLOCK_BYTES = 1 << 18
BINARY = getattr(os, "O_BINARY", 0)


def hash_bytes(data: bytes) -> str:
    """XXH3 is ten times as fast as SHA-256. It detects accidental changes, and is not cryptographic."""
    return xxhash.xxh3_128_hexdigest(data)


def hash_file(path: str) -> str:
    hasher = xxhash.xxh3_128()
    try:
        descriptor = os.open(path, os.O_RDONLY | BINARY)  # a file object would double a thumbnail's cost
        try:
            while block := os.read(descriptor, BLOCK_BYTES):
                hasher.update(block)
        finally:
            os.close(descriptor)
    except OSError:
        return UNKNOWN
    return hasher.hexdigest()


def is_same_fingerprint(first: str, second: str) -> bool:
    return first == second != UNKNOWN


@dataclass
class InputFingerprint:
    """The identity of an input. Piped data has only a digest."""

    path: str | None = None
    key: str = UNKNOWN  # a hash of the path, so that records do not reveal it
    signature: str = UNKNOWN
    known_digest: str | None = None

    @classmethod
    def from_file(cls, path: str, real_path: str) -> "InputFingerprint":
        try:
            signature = format_strict_signature(os.stat(path))
        except OSError:  # it is reported when it is read
            signature = UNKNOWN
        return cls(path, xxhash.xxh3_64_hexdigest(os.fsencode(real_path)), signature)

    def get_frame_fingerprint(self, index: int) -> "InputFingerprint":
        """Return `self`: all frames of a file have the file's fingerprint."""
        return self

    @property
    def digest(self) -> str:
        if self.known_digest is None:
            self.known_digest = hash_file(self.path) if self.path else UNKNOWN
        return self.known_digest


class StreamFingerprints:
    """An iterator over a pipe's files. A frame's digest covers the stream up to the end of its file."""

    def __init__(self, first: bytes, rest: Iterator[bytes]) -> None:
        self._rest = rest
        self._hasher = xxhash.xxh3_128(first)
        self._digests: list[str] = []

    def __iter__(self) -> Iterator[bytes]:
        return self

    def __next__(self) -> bytes:
        self._hasher.update(frame := next(self._rest))
        return frame

    def record_frames(self, frames: Iterable[Item]) -> Iterator[Item]:
        """Yield `frames`, and store the stream's digest at each. One file may hold several."""
        for frame in frames:
            self._digests.append(self._hasher.hexdigest())
            yield frame

    def get_frame_fingerprint(self, index: int) -> InputFingerprint:
        """Return the fingerprint of frame `index` or, for -1, of everything read so far."""
        return InputFingerprint(known_digest=self._hasher.hexdigest() if index < 0 else self._digests[index])
