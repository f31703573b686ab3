"""The daemon's event loop: it dispatches commands to workers, and forwards signals and exit statuses."""

import contextlib
import functools
import json
import os
import re
import selectors
import signal
import socket
import struct
import time
from dataclasses import dataclass, field
from typing import Any

from cnncli.cli.warm import client
from cnncli.cli.warm.conditions import find_difference, hash_installation, read_conditions
from cnncli.cli.warm.pool import IdleWorkers, Worker, get_affinity_key
from cnncli.cli.warm.worker import MAX_DESCRIPTORS, REUSABLE, read_description
from cnncli.core.context import CORES

STATUS, STOP, LIMITS = b"status", b"stop", b"limits"  # LIMITS is followed by its two numbers
MAX_CONCURRENT_COMMANDS = max(8, 2 * CORES)
MAX_TIMEOUT_SECONDS = 3600


@dataclass(eq=False)
class ClientConnection:
    """One client's connection."""

    connection: socket.socket
    pid: int
    description: dict[str, Any] = field(default_factory=dict)
    descriptors: list[int] = field(default_factory=list)  # of the description, the directory and the files
    worker: Worker | None = None

    def close_descriptors(self) -> None:
        while self.descriptors:
            os.close(self.descriptors.pop())


class Daemon:
    """The server. It is single-threaded, so that it can fork safely."""

    def __init__(self, listener: socket.socket, idle_seconds: float, max_memory: int) -> None:
        self._listener = listener
        self._idle_seconds = idle_seconds
        self._idle_workers = IdleWorkers(max_memory)
        self._path = listener.getsockname()
        self._inode = os.stat(self._path).st_ino
        self._conditions = read_conditions(os.getpid(), client.describe_process([]))
        self._installation = hash_installation()
        self._selector = selectors.DefaultSelector()
        self._peers: set[ClientConnection] = set()
        self._last_activity = time.monotonic()
        self._command_count = 0
        self._is_listening = True

    def serve(self) -> None:
        """Serve until the idle timeout or a STOP message, and until running commands finish."""
        self._selector.register(self._listener, selectors.EVENT_READ, self._accept)
        try:
            while self._is_listening or self._running_count:
                deadline = self._last_activity + self._idle_seconds
                timeout = MAX_TIMEOUT_SECONDS if self._running_count else deadline - time.monotonic()
                events = self._selector.select(min(timeout, MAX_TIMEOUT_SECONDS))
                if events:  # handle only the first, which may close the sockets of the others
                    events[0][0].data()
                elif timeout <= 0:
                    break
        finally:
            self._stop_listening()
            for worker in self._idle_workers.workers:
                worker.stop()

    @property
    def _running_count(self) -> int:
        return sum(connection.worker is not None for connection in self._peers)

    def _stop_listening(self) -> None:
        if self._is_listening:
            self._is_listening = False
            with contextlib.suppress(OSError):
                if os.stat(self._path).st_ino == self._inode:  # otherwise another daemon has replaced it
                    os.unlink(self._path)
            self._selector.unregister(self._listener)
            self._listener.close()

    def _accept(self) -> None:
        connection = self._listener.accept()[0]
        pid, uid, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        if uid != os.geteuid():
            connection.close()
            return
        peer = ClientConnection(connection, pid)
        self._peers.add(peer)
        callback = functools.partial(self._receive_request, peer)
        self._selector.register(connection, selectors.EVENT_READ, callback)

    def _receive_request(self, peer: ClientConnection) -> None:
        try:
            message, descriptors, *_ = socket.recv_fds(peer.connection, 64, MAX_DESCRIPTORS)
            peer.descriptors += descriptors
            if descriptors and message != client.GO:
                peer.description = read_description(descriptors[0])
            self._handle_message(peer, message)
        except (OSError, ValueError, LookupError, EOFError):  # the client disconnected, or is another version
            self._close_connection(peer, b"" if peer.worker else client.DECLINED)

    def _handle_message(self, peer: ClientConnection, message: bytes) -> None:
        if message.isdigit():
            if peer.worker:
                peer.worker.send_signal(int(message))
            else:  # the signal arrived just before GO, and must still take effect
                is_interrupt = int(message) in (signal.SIGINT, signal.SIGTERM)
                self._close_connection(peer, b"-" + message if is_interrupt else client.DECLINED)
        elif (
            message == client.RUN
            and not self._find_rejection_reason(peer)
            and self._running_count < MAX_CONCURRENT_COMMANDS
        ):
            peer.connection.send(client.READY)
        elif message == client.GO and not peer.worker:
            self._start_command(peer)
        elif message.startswith((STATUS, STOP, LIMITS)):
            self._handle_control_message(peer, *message.split())
        else:
            self._close_connection(peer, client.DECLINED)

    def _find_rejection_reason(self, peer: ClientConnection) -> str | None:
        """Return what would make a worker behave differently from the client's process, or None."""
        if hash_installation() != self._installation:
            self._stop_listening()
            return "the installation"
        descriptors = peer.description["descriptors"]
        arguments = " ".join(peer.description["argv"])
        referenced = {int(number) for number in re.findall(r"/fd/([0-9]{1,9})", arguments)}
        if "/dev/tty" in arguments or referenced - set(descriptors) or len(descriptors) + 2 > MAX_DESCRIPTORS:
            return "a device"
        return find_difference(self._conditions, read_conditions(peer.pid, peer.description))

    def _start_command(self, peer: ClientConnection) -> None:
        affinity_key = get_affinity_key(peer.description["argv"][1:])
        peer.worker = self._idle_workers.dispatch(
            affinity_key, peer.description["descriptors"], peer.descriptors
        )
        self._command_count += 1
        callback = functools.partial(self._finish_command, peer)
        self._selector.register(peer.worker.channel, selectors.EVENT_READ, callback)
        peer.close_descriptors()

    def _finish_command(self, peer: ClientConnection) -> None:
        worker, peer.worker = peer.worker, None
        assert worker
        self._selector.unregister(worker.channel)
        reply = b""
        with contextlib.suppress(OSError):
            reply = worker.channel.recv(64)
        if not reply:  # the worker died
            os.waitid(os.P_PID, worker.pid, os.WEXITED | os.WNOWAIT)
            self._close_connection(peer, b"%d" % worker.stop())
            return
        self._close_connection(peer, reply[:-1])
        if reply.endswith(REUSABLE):
            self._idle_workers.add_worker(worker)
        else:
            worker.stop()

    def _handle_control_message(self, peer: ClientConnection, message: bytes, *numbers: bytes) -> None:
        rejection_reason = self._find_rejection_reason(peer)
        if message == LIMITS:
            self._idle_seconds, self._idle_workers.max_memory = float(numbers[0]), int(numbers[1])
            self._last_activity = time.monotonic()
            self._idle_workers.evict_workers()
        elif message == STOP:
            self._stop_listening()
        status = {
            "pid": os.getpid(),
            "commands": self._command_count,
            "running": self._running_count,
            "memory": self._idle_workers.memory,
            "most_memory": self._idle_workers.max_memory,
            "idle_minutes": self._idle_seconds / 60,
            "differs": rejection_reason,
        }
        peer.connection.send(json.dumps(status).encode())
        if (
            self._is_listening or self._running_count
        ):  # otherwise the connection closes when this process exits
            self._close_connection(peer, b"")

    def _close_connection(self, peer: ClientConnection, reply: bytes) -> None:
        """Send `reply` and disconnect. Kill the client's command if it is still running."""
        if peer.worker:
            self._selector.unregister(peer.worker.channel)
            peer.worker.stop()
        if peer.description.get("descriptors"):
            self._last_activity = time.monotonic()
        peer.close_descriptors()
        if reply:
            with contextlib.suppress(OSError):
                peer.connection.send(reply)
        self._selector.unregister(peer.connection)
        peer.connection.close()
        self._peers.remove(peer)
