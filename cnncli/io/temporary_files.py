"""Temporary files. A name identifies its target and its writer, so no run deletes another run's live file."""

import contextlib
import functools
import os
import re
import sys
import time
import zlib
from collections.abc import Iterable
from pathlib import Path

NAME_PATTERN = re.compile(
    r"\.cnn-(?P<target>[0-9a-f]{8})-[0-9a-f]{8}(?:-(?P<host>[0-9a-f]{8})-(?P<pid>[0-9]{1,9}))?\.tmp"
)
MAX_IDLE_SECONDS = 24 * 3600  # after which a file is stale, whoever wrote it


def create_name(target_name: str) -> str:
    return f".cnn-{hash_name(target_name)}-{os.urandom(4).hex()}-{_get_host_id()}-{os.getpid()}.tmp"


def hash_name(name: str) -> str:
    return f"{zlib.crc32(os.fsencode(name)):08x}"


def remove_stale(target_paths: Iterable[str]) -> None:
    """Remove the temporary files that killed runs left for `target_paths`."""
    listings: dict[str, dict[str, list[re.Match[str]]]] = {}
    for path in target_paths:
        directory, name = os.path.split(path)
        if directory not in listings:
            listings[directory] = _list_by_target(directory)
        if not listings[directory]:
            continue
        for match in listings[directory].get(hash_name(name), ()):
            temporary_path = os.path.join(directory, match[0])
            with contextlib.suppress(OSError):
                if _is_stale(temporary_path, match):
                    os.unlink(temporary_path)


def _list_by_target(directory: str) -> dict[str, list[re.Match[str]]]:
    matches: dict[str, list[re.Match[str]]] = {}
    with contextlib.suppress(OSError):
        for name in os.listdir(directory or os.curdir):
            if match := NAME_PATTERN.fullmatch(name):
                matches.setdefault(match["target"], []).append(match)
    return matches


def _is_stale(path: str, name_match: re.Match[str]) -> bool:
    if name_match["host"] is None:  # from 0.3.0 or earlier
        return True
    if name_match["host"] == _get_host_id() and not _is_running(int(name_match["pid"])):
        return True
    return time.time() - os.stat(path).st_mtime > MAX_IDLE_SECONDS


def _is_running(pid: int) -> bool:
    if sys.platform == "win32":  # where signal 0 does not test for existence
        return True
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:  # another user's process
        return True
    # A container's first process may never reap its zombies.
    return sys.platform != "linux" or b") Z " not in Path(f"/proc/{pid}/stat").read_bytes()


@functools.cache
def _get_host_id() -> str:
    """Identify the scope of a process id: the machine and, on Linux, the PID namespace."""
    host = os.environ.get("COMPUTERNAME", "") if sys.platform == "win32" else os.uname().nodename
    with contextlib.suppress(OSError):
        host += os.readlink("/proc/self/ns/pid")
    return hash_name(host)
