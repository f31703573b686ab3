"""The daemon's worker pool: selecting a worker for a command, and evicting idle workers."""

import contextlib
import fcntl
import os
import re
import signal
import socket
from collections.abc import Sequence
from dataclasses import dataclass

from cnncli.cli.warm.worker import run_worker
from cnncli.options import COMMANDS
from cnncli.options.models import ModelOptions
from cnncli.pipeline.executors.processes import exit_with_parent

MAX_IDLE_WORKERS = 8
MIN_CHANNEL_FD = 100  # above the descriptors that shells pass to commands
MODEL_OPTION = re.compile(r"\0(?:(?:-m|--model|--weights|--precision|--device)[\0=]|-m)([^\0]*)")

AffinityKey = tuple[str, ...] | None


def get_affinity_key(arguments: Sequence[str]) -> AffinityKey:
    """Return a key for the models that `arguments` load. It is a heuristic that affects only speed.

    Return None for a command that may run user code, whose worker is not reused.
    """
    if arguments[0] not in COMMANDS:
        return None
    commands = (
        argument for argument in arguments if issubclass(COMMANDS.get(argument, object), ModelOptions)
    )
    return *commands, *MODEL_OPTION.findall("\0".join(arguments))


@dataclass(eq=False)
class Worker:
    pid: int
    channel: socket.socket
    affinity_key: AffinityKey
    was_interrupted: bool = False  # the signal may still be pending, so the worker is not reused

    @classmethod
    def start(cls, affinity_key: AffinityKey, reserved: Sequence[int]) -> "Worker":
        """Fork a worker with none of the daemon's descriptors open, and the `reserved` numbers free."""
        daemon_end, worker_end = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        daemon_pid = os.getpid()
        with worker_end:
            if pid := os.fork():
                os.setpgid(pid, pid)
                return cls(pid, daemon_end, affinity_key)
            try:
                exit_with_parent(daemon_pid)
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
                number = fcntl.fcntl(worker_end, fcntl.F_DUPFD_CLOEXEC, max(MIN_CHANNEL_FD, *reserved) + 1)
                os.closerange(3, number)
                os.closerange(number + 1, os.sysconf("SC_OPEN_MAX"))
                run_worker(socket.socket(fileno=number), allow_reuse=affinity_key is not None)
            finally:
                os._exit(1)

    @property
    def memory(self) -> int:
        """The resident set size, in bytes."""
        with contextlib.suppress(OSError), open(f"/proc/{self.pid}/statm") as file:
            return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        return 0

    def has_free_descriptors(self, descriptors: Sequence[int]) -> bool:
        """Return whether `descriptors` are unused in the worker; a library may have left a file open."""
        return not any(
            os.path.lexists(f"/proc/{self.pid}/fd/{descriptor}")
            for descriptor in descriptors
            if descriptor > 2
        )

    def send_signal(self, number: int) -> None:
        """Send SIGINT and SIGTERM to the worker, which handles them, and others to its process group."""
        is_interrupt = number in (signal.SIGINT, signal.SIGTERM)
        self.was_interrupted |= is_interrupt
        with contextlib.suppress(ProcessLookupError):
            (os.kill if is_interrupt else os.killpg)(self.pid, number)

    def stop(self) -> int:
        """Kill the worker. Return its exit status, or the negated number of the signal that killed it."""
        self.send_signal(signal.SIGKILL)
        self.channel.close()
        return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])


class IdleWorkers:
    def __init__(self, max_memory: int) -> None:
        self.max_memory = max_memory
        self.workers: list[Worker] = []  # the most recently used last

    def dispatch(
        self, affinity_key: AffinityKey, reserved: Sequence[int], descriptors: Sequence[int]
    ) -> Worker:
        """Send a command to an idle worker with the same `affinity_key`, or else to a new one."""
        for worker in self.workers[::-1]:
            if worker.affinity_key == affinity_key and worker.has_free_descriptors(reserved):
                self.workers.remove(worker)
                try:
                    socket.send_fds(worker.channel, [b"."], descriptors)
                    return worker
                except OSError:  # it was killed meanwhile
                    worker.stop()
        worker = Worker.start(affinity_key, reserved)
        socket.send_fds(worker.channel, [b"."], descriptors)
        return worker

    def add_worker(self, worker: Worker) -> None:
        """Add `worker` and evict the least recently used, unless it alone exceeds `max_memory`."""
        if worker.was_interrupted or worker.memory > self.max_memory:
            worker.stop()
            return
        self.workers.append(worker)
        self.evict_workers()

    def evict_workers(self) -> None:
        while len(self.workers) > MAX_IDLE_WORKERS or self.memory > self.max_memory:
            self.workers.pop(0).stop()

    @property
    def memory(self) -> int:
        return sum(worker.memory for worker in self.workers)
