"""Forwarding a command line to the daemon. Every run imports this module, so its imports are minimal.

The client sends RUN, and the daemon replies READY. No work starts until the client sends GO, so after a
timeout it can safely run the command itself. Its working directory and descriptors are sent only with GO;
otherwise a hung daemon would hold its pipes open. Signals are forwarded as numbers. The final reply is the
exit status, or the negated number of the signal that killed the worker.
"""

import os
import sys
import zlib

TYPE_CHECKING = False  # importing `typing` takes milliseconds
if TYPE_CHECKING:
    import socket

RUN, READY, GO, DECLINED = b"run", b"ready", b"go", b"declined"
TIMEOUT_SECONDS = 2  # for the daemon's first reply
PACKAGE_DIRECTORY = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))


def get_socket_path() -> str:
    """There is one daemon for each user, installation and cache directory."""
    cache = os.environ.get("CNN_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~")
    key = zlib.crc32(os.fsencode("\0".join([sys.prefix, PACKAGE_DIRECTORY, os.path.abspath(cache)])))
    return os.path.join(os.environ.get("XDG_RUNTIME_DIR") or "/tmp", f"cnn-{os.geteuid()}", f"{key:08x}")


def is_private(directory: str) -> bool:
    """Return whether `directory` is a directory, not a symlink, that only this user can access."""
    status = os.lstat(directory)
    return status.st_uid == os.geteuid() and status.st_mode & 0o170077 == 0o040000


def connect() -> "socket.socket | None":
    """Return a connection to the daemon, or None if none is listening."""
    if sys.platform != "linux" or not os.path.exists(path := get_socket_path()):
        return None
    import socket

    connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    connection.settimeout(TIMEOUT_SECONDS)
    if is_private(os.path.dirname(path)) and connection.connect_ex(path) == 0:
        return connection
    connection.close()
    return None


def describe_process(descriptors: list[int]) -> dict[str, object]:
    """Return the process state that the daemon needs and cannot read from outside."""
    os.umask(umask := os.umask(0o077))
    return {
        "argv": sys.argv,
        "environment": dict(os.environb),
        "umask": umask,
        "descriptors": descriptors,
        "path": sys.path,
        "interpreter": [*sys.flags, *sys.warnoptions, *sys._xoptions],
    }


def send_request(connection: "socket.socket", message: bytes, descriptors: list[int]) -> None:
    """Send `message` with this process's description, which lists `descriptors`."""
    import marshal
    import socket

    # Pass a file, since 100,000 arguments do not fit in a message. `tempfile` is slow to import, and
    # conda's Python has no `memfd_create`.
    with open(f"{get_socket_path()}.{os.getpid()}", "x+b") as file:
        os.unlink(file.name)
        marshal.dump(describe_process(descriptors), file)
        file.flush()
        socket.send_fds(connection, [message], [file.fileno()])


def forward_to_daemon() -> None:
    """Run this command line in the daemon and exit with its status. Return if the daemon did not start it."""
    is_command = len(sys.argv) > 1 and not sys.argv[1].startswith(("-", "warm"))
    if not (is_command and sys.stdin and sys.stdout and sys.stderr and (connection := connect())):
        return
    with connection:
        try:
            # Skip the descriptors that Python opened (not inheritable) and that of `listdir` (closed).
            names = (name for name in os.listdir("/proc/self/fd") if os.path.lexists(f"/proc/self/fd/{name}"))
            descriptors = [descriptor for descriptor in map(int, names) if os.get_inheritable(descriptor)]
            send_request(connection, RUN, descriptors)
            if connection.recv(64) != READY:
                return
        except OSError:
            return
        reply = _wait_for_reply(connection, descriptors)
    if reply == DECLINED:
        return
    if not reply:
        print("error: the daemon of 'cnn warm' was killed before this command had ended", file=sys.stderr)
    elif int(reply) < 0:
        os.kill(os.getpid(), -int(reply))
    os._exit(int(reply) if reply.isdigit() else 1)


def _wait_for_reply(connection: "socket.socket", descriptors: list[int]) -> bytes:
    """Send GO and forward signals until the reply. Other fatal signals end the command by disconnecting."""
    import signal
    import socket

    def forward_signal(number: int, _: object) -> None:
        try:
            connection.send(b"%d" % (signal.SIGSTOP if number == signal.SIGTSTP else number))
            if number == signal.SIGTSTP:
                signal.signal(number, signal.SIG_DFL)
                os.kill(os.getpid(), number)  # returns after SIGCONT
                signal.signal(number, forward_signal)
                connection.send(b"%d" % signal.SIGCONT)
        except OSError:
            return  # the command has just finished

    connection.settimeout(None)
    previous_handlers = {}
    for number in (signal.SIGINT, signal.SIGTSTP, signal.SIGTERM):
        if number == signal.SIGTERM or signal.getsignal(number) != signal.SIG_IGN:
            previous_handlers[number] = signal.signal(number, forward_signal)
    has_started = False
    try:
        directory = os.open(os.curdir, os.O_PATH)
        try:
            has_started = bool(socket.send_fds(connection, [GO], [directory, *descriptors]))
        finally:
            os.close(directory)
        return connection.recv(64)
    except OSError:
        return b"" if has_started else DECLINED
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
