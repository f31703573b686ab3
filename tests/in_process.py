"""Runs command lines without starting Python for each, and with real pipes between them."""

import contextlib
import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cnncli.cli import main


def run(*arguments):
    assert main.run([*map(str, arguments), "-q"]) == 0


def run_piped(*arguments, stdin=None):
    """Return what the command writes to a pipe. If `stdin` is given, pipe it in as the input."""
    output_read, output_write = os.pipe()
    input_read, input_write = os.pipe()

    def write_input():
        with open(input_write, "wb") as pipe:
            pipe.write(stdin or b"")

    with ThreadPoolExecutor() as pool:
        pool.submit(write_input)
        output = pool.submit(Path(f"/dev/fd/{output_read}").read_bytes)
        try:
            run(*arguments, *([f"/dev/fd/{input_read}"] if stdin else []), "-o", f"/dev/fd/{output_write}")
        finally:
            os.close(output_write)
            os.close(input_read)
        data = output.result()
    os.close(output_read)
    return data


def run_captured(arguments, stdin):
    """Run a command line with pipes as its standard streams, and return what `subprocess.run` would."""
    with ThreadPoolExecutor(3) as pool:
        with contextlib.ExitStack() as stack:
            stack.enter_context(warnings.catch_warnings(action="ignore"))
            stack.enter_context(redirect_stream("stdin", 0, pool, stdin))
            stdout = stack.enter_context(redirect_stream("stdout", 1, pool))
            stderr = stack.enter_context(redirect_stream("stderr", 2, pool))
            status = main.run(arguments)
        return subprocess.CompletedProcess(arguments, status, stdout.result(), stderr.result())


@contextlib.contextmanager
def redirect_stream(name, descriptor, pool, data=None):
    """Replace a standard stream with a pipe. Yield the future of the thread at the pipe's other end."""
    read_end, write_end = os.pipe()
    is_input = data is not None
    command_end = read_end if is_input else write_end

    def transfer():
        with (
            contextlib.suppress(BrokenPipeError),
            open(write_end if is_input else read_end, "wb" if is_input else "rb") as pipe,
        ):
            return pipe.write(data) if is_input else pipe.read()

    saved_descriptor, saved_stream = os.dup(descriptor), getattr(sys, name)
    os.dup2(command_end, descriptor)
    os.close(command_end)
    future = pool.submit(transfer)
    try:
        with open(descriptor, "r" if is_input else "w", encoding="utf-8", closefd=False) as stream:
            setattr(sys, name, stream)
            yield future
    finally:
        setattr(sys, name, saved_stream)
        os.dup2(saved_descriptor, descriptor)
        os.close(saved_descriptor)
