"""The `cnn warm` command."""

import contextlib
import json as json_module
import os
import sys
from collections.abc import Iterator
from typing import Annotated, Any

from typer import Option

from cnncli.cli.messages import print_status, set_verbosity
from cnncli.cli.options import Debug, Quiet
from cnncli.cli.warm import client
from cnncli.core.errors import CnnError, UsageError

GIGABYTE = 10**9
DEFAULT_MAX_MEMORY = 4 * GIGABYTE


def warm(
    idle: Annotated[float, Option(min=0, metavar="MINUTES", help="The idle timeout.")] = 30,
    memory: Annotated[
        float | None,
        Option(
            min=0,
            metavar="GB",
            help="The memory limit for idle workers.",
            show_default="4, or a quarter of RAM",
        ),
    ] = None,
    status: Annotated[bool, Option("--status", help="Print the status; exit 1 if not running.")] = False,
    stop: Annotated[bool, Option("--stop", help="Stop the daemon. Running commands finish first.")] = False,
    json: Annotated[bool, Option("--json", help="Print its status as JSON.")] = False,
    quiet: Quiet = False,
    debug: Debug = False,
) -> int:
    """Keep libraries and models loaded, so that commands start immediately.

    \b
    cnn warm             then use cnn as usual
    cnn warm --idle 240
    cnn warm --status
    cnn warm --stop

    It starts a daemon for this user, installation and cache directory. Commands are forwarded to it, and
    behave the same. A command that it cannot accept runs in its own process. It requires Linux.
    """
    set_verbosity(quiet, debug)
    if status and stop:
        raise UsageError("--status and --stop cannot be used together")
    if status or stop:
        daemon_status = send_command(b"stop" if stop else b"status")
    else:
        daemon_status = _start_daemon(60 * idle, memory)
    if json:
        print(json_module.dumps({"warm": bool(daemon_status) and not stop} | (daemon_status or {})))
    elif status:
        print("\n".join(_format_status(daemon_status)) if daemon_status else "no daemon is running")
    elif not daemon_status:
        print_status("no daemon is running")
    elif stop and daemon_status["running"]:
        print_status("the daemon has stopped listening, and exits after the running commands finish")
    elif stop:
        print_status("the daemon has stopped")
    else:
        print_status(f"the daemon is running, with an idle timeout of {idle:g} minutes")
    return int(status and not daemon_status)


def send_command(message: bytes) -> dict[str, Any] | None:
    """Send the daemon a request and return its status, or None if no daemon listens."""
    import signal
    import socket
    import struct

    connection = client.connect()
    if not connection:
        return None
    with connection:
        pid = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
        try:
            if message != b"status" and pid:  # 0 for a process in another namespace
                os.kill(pid, signal.SIGCONT)  # it may be suspended
            client.send_request(connection, message, [])
            reply: dict[str, Any] = json_module.loads(connection.recv(4096))
        except TimeoutError as error:
            raise CnnError(
                f"the daemon, process {pid}, is suspended or not responding",
                f"'cnn warm --stop' or 'kill -9 {pid}' ends it.",
            ) from error
        except (OSError, ValueError):
            return None
        with contextlib.suppress(OSError):
            connection.recv(1)  # wait for a stopping daemon to exit
        return reply


def _start_daemon(idle_seconds: float, gigabytes: float | None) -> dict[str, Any] | None:
    """Update the limits of a compatible daemon, or else start a new one. Return its status."""
    if sys.platform != "linux":
        raise CnnError("cnn warm needs Linux, as forking is unsafe elsewhere")
    if idle_seconds == 0:
        raise UsageError("--idle must be above 0; --stop ends the daemon now")
    from cnncli.cli.warm.start import acquire_start_lock, start_daemon

    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    requested = min(DEFAULT_MAX_MEMORY, total // 4) if gigabytes is None else gigabytes * GIGABYTE
    max_memory = int(min(requested, total))
    with acquire_start_lock():
        daemon_status = send_command(b"limits %r %d" % (idle_seconds, max_memory))
        if daemon_status and not daemon_status["differs"]:
            return daemon_status
        send_command(b"stop")
        start_daemon(idle_seconds, max_memory)
    return send_command(b"status")


def _format_status(daemon_status: dict[str, Any]) -> Iterator[str]:
    used_gigabytes = daemon_status["memory"] / GIGABYTE
    max_gigabytes = daemon_status["most_memory"] / GIGABYTE
    yield f"The daemon is process {daemon_status['pid']}."
    yield f"Idle timeout: {daemon_status['idle_minutes']:g} minutes."
    yield f"Commands: {daemon_status['commands']:,} accepted, {daemon_status['running']} running."
    yield f"Idle workers use {used_gigabytes:.1f} of {max_gigabytes:.1f} GB."
    if difference := daemon_status["differs"]:
        yield f"Commands from this shell bypass it, as {difference} differs. 'cnn warm' restarts it."


COMMANDS = {"warm": warm}
