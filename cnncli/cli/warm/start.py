"""Starting the daemon, detached from the caller's terminal and file descriptors."""

import contextlib
import fcntl
import gc
import importlib
import os
import pkgutil
import signal
import socket
import sys
from collections.abc import Iterator
from typing import NoReturn

from cnncli.cli.warm import client
from cnncli.core.errors import CnnError, get_first_line

# What the daemon preloads. It omits `shapes`, `training` and PyTorch, which take seconds and are seldom used.
PACKAGES = ("analysis", "cli", "core", "filters", "io", "operations", "options", "pipeline", "render")
MODULES = ("models.openvino.convert", "models.openvino.runtime", "models.onnx.runtime", "shapes.tables")
EXCLUDED_MODULES = ("cnncli.pipeline.executors.cluster",)
LIBRARIES = (
    "onnxruntime",
    "PIL.ImageDraw",
    "PIL.ImageFont",
    "PIL.JpegImagePlugin",
    "platformdirs",
    "filelock",
)
READY = b"\n"


@contextlib.contextmanager
def acquire_start_lock() -> Iterator[None]:
    """Create and lock the socket's directory, so that only one `cnn warm` starts a daemon at a time."""
    directory = os.path.dirname(client.get_socket_path())
    with contextlib.suppress(FileExistsError):
        os.mkdir(directory, 0o700)
    if not client.is_private(directory):
        raise CnnError(f"{directory} is not a private directory", "Set XDG_RUNTIME_DIR to another directory.")
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def start_daemon(idle_seconds: float, max_memory: int) -> None:
    """Fork the daemon, and return once it is listening."""
    read_end, write_end = os.pipe()
    sys.stdout.flush()
    if (child := os.fork()) == 0:
        try:
            _detach_process(write_end)
            _run_daemon(write_end, idle_seconds, max_memory)
        finally:
            os._exit(0)
    os.close(write_end)
    os.waitpid(child, 0)
    with open(read_end, "rb") as pipe:
        if (message := pipe.read()) != READY:
            raise CnnError(f"the daemon did not start: {message.decode(errors='replace') or 'it was killed'}")


def _detach_process(kept_descriptor: int) -> None:
    os.setsid()
    if os.fork():  # a session leader would acquire the first terminal that it opens
        os._exit(0)
    devnull = os.open(os.devnull, os.O_RDWR)
    for number in range(3):
        os.dup2(devnull, number)
    os.closerange(3, kept_descriptor)
    os.closerange(kept_descriptor + 1, os.sysconf("SC_OPEN_MAX"))


def _run_daemon(status_pipe: int, idle_seconds: float, max_memory: int) -> NoReturn:
    try:
        environment = dict(os.environ)
        _import_libraries()
        os.environ.clear()  # importing OpenCV sets variables that clients do not have
        os.environ.update(environment)
        from cnncli.cli.warm.daemon import Daemon

        with contextlib.suppress(FileNotFoundError):
            os.unlink(client.get_socket_path())
        listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        listener.bind(client.get_socket_path())
        listener.listen()
        daemon = Daemon(listener, idle_seconds, max_memory)
        os.chdir(os.sep)
    except Exception as error:
        os.write(status_pipe, get_first_line(error).encode(errors="replace"))
        os._exit(1)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    gc.freeze()  # so that garbage collection in a worker does not trigger copy-on-write
    gc.enable()
    os.write(status_pipe, READY)
    os.close(status_pipe)
    daemon.serve()
    os._exit(0)


def _import_libraries() -> None:
    for package in PACKAGES:
        path, prefix = [os.path.join(client.PACKAGE_DIRECTORY, package)], f"cnncli.{package}."
        for module in pkgutil.walk_packages(path, prefix):
            if module.name not in EXCLUDED_MODULES:
                importlib.import_module(module.name)
    for name in (*LIBRARIES, *(f"cnncli.{module}" for module in MODULES)):
        with contextlib.suppress(ModuleNotFoundError):  # a command that needs it reports the error
            importlib.import_module(name)
