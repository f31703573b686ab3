"""Process-wide settings. The CLI may change them; the library must not."""

import atexit
import contextlib
import errno
import functools
import gc
import io
import os
import signal
import sys
import warnings
from typing import NoReturn

from cnncli.cli.messages import report_error
from cnncli.core.errors import is_closed_pipe

INTERRUPTED = 130  # as an exit status
DEFAULT_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1"}  # its idle threads would busy-wait, competing with ours

# From glibc's malloc.h.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -3, -4, -8


def prepare() -> None:
    _reopen_closed_streams()
    gc.disable()  # until `start_work`: imports make many objects and no garbage
    os.environ.update({name: value for name, value in DEFAULT_ENVIRONMENT.items() if name not in os.environ})
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwind, so temporary files are removed
    warnings.simplefilter("ignore")
    if isinstance(sys.stdout, io.TextIOWrapper):  # on Windows, a pipe would get the code page, and CRLF
        sys.stdout.reconfigure(encoding="utf-8", newline="\n")


def _reopen_closed_streams() -> None:
    """Open the null device on each closed standard stream, so that no later file gets its descriptor.

    Stdin and stdout get the opposite access mode, so using them still fails.
    """
    for name, mode, access in (
        ("stdin", "r", os.O_WRONLY),
        ("stdout", "w", os.O_RDONLY),
        ("stderr", "w", os.O_WRONLY),
    ):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, access), mode))


def start_work() -> None:
    if not gc.get_freeze_count():  # a warm worker must still collect each command's garbage
        gc.freeze()
    gc.enable()


def finish(status: int) -> NoReturn:
    """Exit without interpreter teardown, which can take longer than the command."""
    status = flush_streams(status)
    run_exit_handlers()
    os._exit(status)


def flush_streams(status: int) -> int:
    """Flush stdout. Return `status`, or 1 if the flush fails after a successful command."""
    try:
        sys.stdout.flush()
    except OSError as error:
        if status == 0 and not is_closed_pipe(error):
            cause = "it is closed" if error.errno == errno.EBADF else error.strerror
            report_error(f"cannot write stdout: {cause}", error)
            return 1
    return status


def run_exit_handlers() -> None:
    atexit._run_exitfuncs()


def enable_memory_reuse() -> None:
    """Make malloc keep freed buffers. Page faults on new memory take a third of a directory run's time."""
    _call_mallopt({M_MMAP_THRESHOLD: 32 << 20, M_TRIM_THRESHOLD: 1 << 30})


def resize_pipes() -> None:
    """Enlarge the stdin and stdout pipes. At the default 64 kB, a frame takes dozens of context switches."""
    if sys.platform == "linux":
        import fcntl

        for descriptor in (0, 1):
            with contextlib.suppress(OSError):  # not a pipe
                fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, 1 << 20)


@functools.cache
def use_huge_pages() -> None:
    """Back OpenVINO's buffers with huge pages, which it does not request itself.

    NumPy requests them with `madvise`. The heap region of a freed array keeps that flag and serves later
    allocations. The array is never written, so it uses no physical memory.
    Filters do not call this: they gain 5% at best, and `edges` of 100 MP takes twice as long.
    """
    import numpy as np

    if _has_memory_limit():  # the region would count against the limit, leaving no room to map files
        return
    if _call_mallopt({M_MMAP_MAX: 0, M_ARENA_MAX: 1, M_TRIM_THRESHOLD: 2**31 - 1}):
        with contextlib.suppress(MemoryError):
            np.empty(2000 << 20, np.uint8)


def _has_memory_limit() -> bool:
    if sys.platform != "linux":
        return False
    from resource import RLIM_INFINITY, RLIMIT_AS, RLIMIT_DATA, getrlimit

    return any(getrlimit(kind)[0] != RLIM_INFINITY for kind in (RLIMIT_AS, RLIMIT_DATA))


def _call_mallopt(settings: dict[int, int]) -> bool:
    """Apply `settings`. Return False if the allocator is not glibc's."""
    import ctypes

    if sys.platform != "linux" or not hasattr(libc := ctypes.CDLL(None), "mallopt"):
        return False
    for setting, value in settings.items():
        libc.mallopt(setting, value)
    return True
