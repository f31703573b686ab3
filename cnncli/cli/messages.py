"""Status and error messages on stderr. Rich is avoided: its import takes longer than a small run."""

import contextlib
import errno
import os
import sys
import time
from collections.abc import Iterable, Iterator
from typing import TextIO

from cnncli.core.context import Item, ProgressReporter, get_reporter
from cnncli.core.errors import is_closed_pipe
from cnncli.core.text import escape_unprintable

LOG_INTERVAL_SECONDS = 10


class TerminalReporter(ProgressReporter):
    """The reporter of one command line. The command sets its verbosity after parsing its options."""

    def __init__(self) -> None:
        self.quiet = self.debug = False
        self.cleanup = contextlib.ExitStack()  # undoes changes to process-wide state

    @property
    def shows_progress(self) -> bool:
        return not self.quiet and sys.stderr.isatty()

    def log_message(self, text: str) -> None:
        if not self.quiet:
            print_line(escape_unprintable(text), sys.stderr)

    def report_step(self, text: str) -> contextlib.AbstractContextManager[object]:
        if not self.shows_progress:
            return contextlib.nullcontext()
        from cnncli.cli.progress import create_spinner

        return create_spinner(escape_unprintable(text))

    def track_progress(self, items: Iterable[Item], text: str, total: int) -> Iterable[Item]:
        if self.quiet:
            return items
        if not self.shows_progress:
            return self._log_progress(items, text, total)
        from cnncli.cli.progress import iter_with_progress_bar

        # An error or Ctrl-C must remove the bar and restore the cursor.
        return self.cleanup.enter_context(contextlib.closing(iter_with_progress_bar(items, text, total)))

    def _log_progress(self, items: Iterable[Item], text: str, total: int) -> Iterator[Item]:
        """Log progress periodically, for a stderr that is not a terminal."""
        last_log_time = time.monotonic()
        for done_count, item in enumerate(items, 1):
            yield item
            if time.monotonic() - last_log_time > LOG_INTERVAL_SECONDS:
                self.log_message(f"{text}: {done_count:,} of {total:,}")
                last_log_time = time.monotonic()


def set_verbosity(quiet: bool, debug: bool) -> None:
    reporter = get_reporter()
    assert isinstance(reporter, TerminalReporter)
    reporter.quiet, reporter.debug = quiet, debug
    reporter.cleanup.close()  # undo the setting of an earlier stage of the chain
    if not debug:
        import logging

        reporter.cleanup.callback(logging.disable, logging.root.manager.disable)
        logging.disable()  # libraries log what they also raise


def print_line(line: str, stream: TextIO) -> None:
    """Print `line`, ignoring a closed `stream` (as after `| head`) so that the run continues."""
    try:
        print(line, file=stream, flush=True)
    except OSError as error:
        if not (is_closed_pipe(error) or error.errno == errno.EBADF):
            raise
        with open(os.devnull, "wb") as devnull:
            os.dup2(devnull.fileno(), stream.fileno())


def print_status(text: str) -> None:
    get_reporter().log_message(text)


def report_error(message: str, cause: BaseException, hint: str | None = None) -> None:
    if isinstance(reporter := get_reporter(), TerminalReporter) and reporter.debug:
        import traceback

        traceback.print_exception(cause)
    is_colored = sys.stderr.isatty() and not os.environ.get("NO_COLOR")
    label = "\x1b[1;31merror:\x1b[0m" if is_colored else "error:"
    print_line("\n".join(filter(None, [f"{label} {escape_unprintable(message)}", hint])), sys.stderr)
