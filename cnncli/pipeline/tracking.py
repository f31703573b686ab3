"""The ordered stage of `track`. Frames are held back, so that a track's class comes from many of them."""

import contextlib
from collections import deque
from collections.abc import Iterator

from cnncli.analysis.tracking.counting import TrackCounter
from cnncli.analysis.tracking.motion import CameraMotionEstimator
from cnncli.analysis.tracking.tracker import Sightings, Tracker
from cnncli.core.context import get_reporter
from cnncli.core.frame import Frame
from cnncli.core.results import Detections, StoredDetections
from cnncli.operations.base import Operation
from cnncli.operations.track import TrackObjects
from cnncli.pipeline.tasks import Task

MAX_HELD_FRAMES = 100
MAX_HELD_PIXELS = 100_000_000


def track_tasks(operation: Operation, tasks: Iterator[Task]) -> Iterator[Task]:
    """Yield `tasks` in order, with the tracked objects as the last result of each history."""
    assert isinstance(operation, TrackObjects)
    tracker, camera = Tracker(), CameraMotionEstimator()
    counter = TrackCounter(operation.lines, operation.zones)
    held: deque[tuple[Task, Sightings | None]] = deque()

    def release_oldest() -> Task:
        task, sightings = held.popleft()
        if sightings and task.history:
            objects = counter.update(tracker.report(sightings, tuple(sightings.objects.categories)))
            frame = task.history[-1]
            task.history[-1] = Frame(frame.image, (*frame.results[:-1], objects))
        task.item_result.totals = counter.json_fields
        return task

    max_held_count = 0
    with contextlib.ExitStack() as spinner:
        for index, task in enumerate(tasks):
            sightings = None
            if task.history:
                image, detections = task.history[-1].image, task.history[-1].output
                assert isinstance(detections, Detections) and detections.candidates is not None
                motion = None
                if not isinstance(image, StoredDetections):
                    motion = camera.update(image.values.to_array(), detections.boxes)
                sightings = tracker.update(detections.candidates, task.item_result.seconds, motion)
                # The sender of a live stream may wait for each result.
                is_live = task.item_result.item.source.stream is not None
                pixel_count = 1 if isinstance(image, StoredDetections) else image.size[0] * image.size[1]
                max_held_count = 0 if is_live else min(MAX_HELD_FRAMES, MAX_HELD_PIXELS // pixel_count)
            held.append((task, sightings))
            if index == 0 and max_held_count:
                spinner.enter_context(get_reporter().report_step(f"looking {max_held_count} frames ahead"))
            while len(held) > max_held_count:
                spinner.close()
                yield release_oldest()
    while held:
        yield release_oldest()
