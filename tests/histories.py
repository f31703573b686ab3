"""Run `cnn` in a fork of a process that has imported it, and optionally kill it at a given point."""

import itertools
import multiprocessing
import os

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["cnncli.cli.execute", "cnncli.cli.main", "cnncli.cli.kernels", "histories"])
KILLED = 137


def run_forked(*arguments, kill_at=None):
    """Return the exit status. `kill_at` counts kill points: one before and one after each `os.replace`."""
    process = CONTEXT.Process(
        target=_run_child, args=([*map(str, arguments), "-q"], dict(os.environ), kill_at)
    )
    process.start()
    process.join()
    return process.exitcode


def _run_child(arguments, environment, kill_at):
    from cnncli.cli import main

    os.environ.update(environment)
    kill_points, replace = itertools.count(), os.replace

    def replace_or_exit(source, destination):
        if next(kill_points) == kill_at:
            os._exit(KILLED)
        replace(source, destination)
        if next(kill_points) == kill_at:
            os._exit(KILLED)

    os.replace = replace_or_exit
    os._exit(main.run(arguments))
