"""Progress bars and spinners."""

import sys
from collections.abc import Generator, Iterable, Iterator
from typing import TYPE_CHECKING

from rich import progress
from rich.console import Console
from rich.text import Text

from cnncli.core.context import Item

if TYPE_CHECKING:
    from cnncli.pipeline.item_result import ItemResult


class RateColumn(progress.ProgressColumn):
    def render(self, task: progress.Task) -> Text:
        return Text(f"{task.speed or 0:.1f}/s", "progress.data.speed")


def create_spinner(text: str) -> progress.Progress:
    label = progress.TextColumn("{task.description}", markup=False)
    columns = progress.SpinnerColumn(), label, progress.TimeElapsedColumn()
    display = progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    display.add_task(text, total=None)
    return display


def iter_with_progress_bar(items: Iterable[Item], text: str, total: int) -> Generator[Item, None, None]:
    columns = text, progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn()
    with progress.Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task(text, total=total)
        for item in items:
            yield item
            bar.advance(task)


def track_results(item_results: Iterator["ItemResult"], total: int) -> Iterator["ItemResult"]:
    """Yield `item_results` with a progress bar. It starts at the first one, after any download's bar."""
    columns = (
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        "{task.description}",
        RateColumn(),
        progress.TimeRemainingColumn(),
    )
    bar = progress.Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()
    )
    file_task = bar.add_task("files", total=total, visible=total > 1)
    frame_task = bar.add_task("frames", total=None, visible=False)

    done_count = 0
    try:
        for item_result in item_results:
            if item_result.frame is None:
                done_count += 1
                bar.update(file_task, completed=done_count)
            else:
                frame_count = item_result.frame + 1
                bar.update(frame_task, completed=frame_count, total=item_result.frames_expected, visible=True)
            if done_count < total:
                bar.start()
            yield item_result
    finally:
        bar.stop()
