"""Atomic file writes, and the check that no output replaces an input."""

import contextlib
import errno
import os
import re
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO

from cnncli.core.errors import CnnError, InputError, UsageError, is_closed_pipe
from cnncli.io import temporary_files

STANDARD_STREAM = "-"
BUFFER_BYTES = 1 << 16
# Paths of inherited descriptors. The shell may have opened a file for appending, so it is never replaced.
STDOUT_NAMES = ("/dev/stdout", "/dev/fd/1", "/proc/self/fd/1")
DESCRIPTOR = re.compile(r"/dev/std(out|err)|/(dev|proc/self)/fd/[0-9]+")

# File systems are usually case-insensitive, except on Linux.
normalize_path_case = str if sys.platform == "linux" else str.casefold
BeforeRename = Callable[[str], None] | None  # receives the finished temporary file; may raise to abort


def write(path: str, chunks: Iterable[bytes], before_rename: BeforeRename = None) -> None:
    with open_output(path, before_rename) as file:
        file.writelines(chunks)


@contextlib.contextmanager
def open_output(path: str, before_rename: BeforeRename = None) -> Iterator[BinaryIO]:
    """Yield stdout for `-`, and otherwise the file of `open_atomic`."""
    if path != STANDARD_STREAM:
        with open_atomic(path, before_rename) as file:
            yield file
        return
    with _translate_os_errors(path):
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()


def is_pipe(path: str) -> bool:
    """Return whether `path` is a pipe or a socket. `-` is stdout."""
    try:
        mode = os.stat(1 if path == STANDARD_STREAM else path).st_mode
    except OSError:
        return False
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)


def resolve_output_path(name: str) -> str:
    """Normalize the value of -o. Every alias of stdout becomes `-`.

    `new/../a.png` is resolved, because it would bypass the overwrite checks while `new` does not exist.
    """
    parent_prefix = re.match(r".*(^|[/\\])\.\.(?=[/\\]|$)", name, re.DOTALL)
    if parent_prefix and not os.path.exists(parent_prefix[0]):
        return os.path.realpath(parent_prefix[0]) + name[parent_prefix.end() :]
    return STANDARD_STREAM if name in STDOUT_NAMES else name


def is_directory_path(output: str) -> bool:
    """Return whether `output` is an existing directory or ends in a slash."""
    return os.path.isdir(output) or output.endswith(("/", os.sep))


def is_stream(path: str) -> bool:
    """Return whether `path` is stdout, a device or a named pipe, which are written directly and in order."""
    return path == STANDARD_STREAM or (
        os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
    )


@contextlib.contextmanager
def open_atomic(path: str, before_rename: BeforeRename = None) -> Iterator[BinaryIO]:
    """Yield a temporary file, which is renamed to `path` if the block succeeds."""
    with _translate_os_errors(path):
        exists = os.path.lexists(path)
        mode = os.stat(path).st_mode if exists and os.path.exists(path) else None
        if mode is not None and (not stat.S_ISREG(mode) or DESCRIPTOR.fullmatch(path)):
            with open(path, "ab") as file:
                yield file
            return
        if mode is not None and not os.access(path, os.W_OK):
            raise PermissionError(errno.EACCES, "it is read-only")
        directory, name = os.path.split(os.path.realpath(path) if exists and os.path.islink(path) else path)
        if directory and not os.path.isdir(directory):
            os.makedirs(directory, exist_ok=True)
        temporary_path = os.path.join(directory, temporary_files.create_name(name))
        try:
            with open(temporary_path, "xb", BUFFER_BYTES) as file:
                if mode is not None:  # a private file stays private
                    os.chmod(temporary_path, stat.S_IMODE(mode))
                yield file
            if before_rename:
                before_rename(temporary_path)
            os.replace(temporary_path, os.path.join(directory, name))
        except BaseException:
            with contextlib.suppress(OSError):
                os.unlink(temporary_path)
            raise


def _get_file_identity(path: str, descriptor: int = 0) -> object:
    """Return a key that is equal for all paths and links to a file. `-` means `descriptor`."""
    try:
        status = os.stat(descriptor if path == STANDARD_STREAM else path)
    except (OSError, ValueError):
        return None
    # Some network drives have no inode numbers.
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.normcase(os.path.realpath(path))


def check_inputs_not_replaced(existing_outputs: Iterable[str], inputs: Iterable[str]) -> None:
    """Raise UsageError if one of `existing_outputs` is the same file as one of `inputs`."""
    if existing_outputs := list(existing_outputs):
        identities = set(map(_get_file_identity, inputs)) - {None}
        for path in existing_outputs:
            if _get_file_identity(path, descriptor=1) in identities:
                name = "stdout" if path == STANDARD_STREAM else path
                raise UsageError(
                    f"{name} is also an input, and inputs are never replaced. Leave it out, or change -o"
                )


@contextlib.contextmanager
def _translate_os_errors(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if is_closed_pipe(error) and path == STANDARD_STREAM:
            raise
        # A full or read-only disk would fail for every input, so it ends the run.
        is_open_elsewhere = getattr(error, "winerror", None) in (5, 32) and error.filename2
        is_file_specific = error.errno in (errno.ENAMETOOLONG, errno.EISDIR) or is_open_elsewhere
        causes = {errno.EEXIST: "part of its path is not a directory", errno.EBADF: "it is closed"}
        cause = causes.get(error.errno or 0, error.strerror)
        name = "stdout" if path == STANDARD_STREAM else path
        raise (InputError if is_file_specific else CnnError)(f"cannot write {name}: {cause}") from error
