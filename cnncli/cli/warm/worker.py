"""A worker process: it runs one command at a time, with the client's process state."""

import contextlib
import fcntl
import gc
import io
import marshal
import os
import signal
import socket
import sys
import threading
from typing import Any, NoReturn

from cnncli.cli import main, process
from cnncli.cli.warm.conditions import get_environment

MAX_DESCRIPTORS = 253  # per message; Linux's SCM_MAX_FD
REUSABLE, EXITING = b"+", b"-"  # follows the exit status in a worker's reply
STREAMS = ("stdin", "stdout", "stderr")


def run_worker(channel: socket.socket, allow_reuse: bool) -> NoReturn:
    """Run commands until `channel` closes, or a command leaves this process unfit for reuse."""
    try:
        while descriptors := socket.recv_fds(channel, 64, MAX_DESCRIPTORS)[1]:
            description = read_description(descriptors[0])
            _apply_client_state(description, descriptors)
            status = process.flush_streams(main.run_in_own_process())
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            is_reusable = allow_reuse and status != process.INTERRUPTED and _is_single_threaded()
            if is_reusable:
                _close_descriptors(description["descriptors"])
            else:
                process.run_exit_handlers()
            channel.send(b"%d%b" % (status, REUSABLE if is_reusable else EXITING))
            if not is_reusable:
                break
            gc.collect()
    except KeyboardInterrupt:
        os._exit(process.INTERRUPTED)
    os._exit(0)


def read_description(descriptor: int) -> dict[str, Any]:
    description: dict[str, Any] = marshal.loads(os.pread(descriptor, os.fstat(descriptor).st_size, 0))
    return description


def _apply_client_state(description: dict[str, Any], received: list[int]) -> None:
    """Adopt the client's working directory, descriptors, environment and arguments."""
    targets = description["descriptors"]
    _, directory, *files = received
    os.fchdir(directory)
    # Move the files above all target numbers first, so that no `dup2` overwrites one of them.
    duplicates = [fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, max(targets) + 1) for descriptor in files]
    for descriptor in received:
        os.close(descriptor)
    for descriptor, number in zip(duplicates, targets, strict=True):
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.umask(description["umask"])
    os.environ.clear()
    os.environ.update(get_environment(description))
    sys.argv, sys.path[:] = description["argv"], description["path"]
    for number, name in enumerate(STREAMS):
        stream = _open_stream(number, getattr(sys, name))
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)
    signal.signal(signal.SIGINT, signal.default_int_handler)


def _open_stream(descriptor: int, template: Any) -> io.TextIOWrapper:
    """Open a standard stream as Python does, without an earlier command's buffered data."""
    is_unbuffered = descriptor > 0 and template.write_through
    return io.TextIOWrapper(
        open(descriptor, "wb" if descriptor else "rb", 0 if is_unbuffered else -1, closefd=False),
        template.encoding,
        template.errors,
        newline="\n",
        line_buffering=descriptor == 2 or os.isatty(descriptor),
        write_through=is_unbuffered,
    )


def _is_single_threaded() -> bool:
    """Return whether all other threads have exited. One blocked on stdin would consume later input."""
    for thread in threading.enumerate():
        if thread is not threading.current_thread():
            thread.join(0.005)
    return threading.active_count() == 1


def _close_descriptors(descriptors: list[int]) -> None:
    """Close the client's descriptors, so that the readers of its pipes get EOF."""
    with open(os.devnull, "r+b") as devnull:
        for descriptor in descriptors:
            if descriptor < len(STREAMS):
                os.dup2(devnull.fileno(), descriptor)
            else:
                os.close(descriptor)
    with contextlib.suppress(OSError, ValueError):
        sys.stdout.flush()  # discard unwritten output, which would otherwise reach the next client
        sys.stderr.flush()
    os.chdir(os.sep)
