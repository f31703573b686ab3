"""Stat signatures: a fast test of whether a file has changed. Records store them, so the format is fixed."""

import os


def format_signature(status: os.stat_result) -> str:
    """Return a signature that survives a rename, so it can be computed on a temporary file."""
    return f"{status.st_size:x}.{status.st_mtime_ns:x}.{status.st_ino:x}"


def format_strict_signature(status: os.stat_result) -> str:
    """Return a signature that also detects a rewrite with a restored mtime, as by `cp -p`."""
    return f"{format_signature(status)}.{status.st_ctime_ns:x}"
