"""Matching each frame's boxes to tracks, and voting on each track's class."""

import math
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from cnncli.analysis.boxes import compute_areas, compute_ious
from cnncli.analysis.tracking.motion import BoxFilter
from cnncli.core.results import Detections
from cnncli.core.strips import Array

MIN_SIGHTINGS = 3  # confident ones, before a track counts
MAX_LOST_SECONDS, MIN_LOST_FRAMES = 1.5, 3
MAX_UNCONFIRMED_MISSES = 1
DUPLICATE_IOU = 0.7
MIN_IOU, MIN_WEAK_IOU = 0.4, 0.5
JUMP_SIGMAS, MIN_JUMP_SIZES, MAX_JUMP_SIZES = 3, 0.5, 2.5
MAX_AREA_RATIO = 1.6
OTHER_CLASS_PENALTY = 0.9  # a factor of the IoU
DISTANCE_SECONDS = 0.3  # the time constant of the smoothed distance


@dataclass(eq=False)
class Track:
    motion: BoxFilter
    seen_seconds: float  # the time of its last box
    sighting_count: int = 0
    miss_count: int = 0  # frames since its last box
    votes: dict[tuple[int, str], float] = field(default_factory=lambda: defaultdict(float))
    distance: float = math.nan
    id: int = 0  # the id and the class are fixed when it is first reported
    winner: tuple[int, str] | None = None

    @property
    def leading_class(self) -> tuple[int, str]:
        return self.winner or max(self.votes, key=self.votes.__getitem__)


class Sightings(NamedTuple):
    """The objects of one frame that belong to a track, before ids and classes are known."""

    objects: Detections
    tracks: list[Track]


class Tracker:
    """`update` may run many frames ahead of `report`, which then knows more about each track."""

    def __init__(self) -> None:
        self._tracks: list[Track] = []
        self._seconds = 0.0
        self._frame_count = 0
        self._last_id = 0

    def update(self, boxes: Detections, seconds: float, camera_motion: Array | None = None) -> Sightings:
        """Add a frame. Weak `boxes` only continue tracks."""
        self._tracks = [track for track in self._tracks if _is_alive(track, seconds)]
        for track in self._tracks:
            track.motion.predict(seconds - self._seconds, camera_motion)
            track.miss_count += 1
        self._seconds = seconds
        self._frame_count += 1

        groups = _group_duplicates(boxes.boxes)
        objects = boxes.select(np.array(list(groups), int))
        is_weak = np.zeros(len(objects), bool) if objects.is_weak is None else objects.is_weak
        tracks = self._match(objects, is_weak)
        for index, duplicates in enumerate(groups.values()):
            box = objects.boxes[index]
            if index in tracks:
                tracks[index].motion.correct(box)
            elif is_weak[index]:
                continue
            else:
                tracks[index] = Track(BoxFilter(box), seconds)
                self._tracks.append(tracks[index])
            track = tracks[index]
            for duplicate in duplicates:
                track.votes[int(boxes.class_ids[duplicate]), boxes.labels[duplicate]] += boxes.scores[
                    duplicate
                ]
            if objects.distances is not None:
                _smooth_distance(track, objects.distances[index], seconds - track.seen_seconds)
            track.sighting_count += not is_weak[index]
            track.seen_seconds, track.miss_count = seconds, 0

        indices = sorted(tracks)
        seen_tracks = [tracks[index] for index in indices]
        objects = objects.select(np.array(indices, int))
        if objects.distances is not None:
            objects = replace(objects, distances=np.array([track.distance for track in seen_tracks]))
        return Sightings(replace(objects, is_weak=None), seen_tracks)

    def report(self, sightings: Sightings, class_ids: tuple[int, ...] = ()) -> Detections:
        """Return a frame's confirmed objects, with ids from 1. `class_ids`, if any, selects the classes."""
        is_reported = np.zeros(len(sightings.tracks), bool)
        tracks = []
        for index, track in enumerate(sightings.tracks):
            if not track.winner and track.sighting_count >= min(MIN_SIGHTINGS, self._frame_count):
                track.winner = track.leading_class
                if not class_ids or track.winner[0] in class_ids:
                    self._last_id += 1
                    track.id = self._last_id
            if track.id:
                is_reported[index] = True
                tracks.append(track)
        return replace(
            sightings.objects.select(is_reported),
            class_ids=np.array([track.leading_class[0] for track in tracks], int),
            labels=np.array([track.leading_class[1] for track in tracks], object),
            track_ids=np.array([track.id for track in tracks], int),
        )

    def _match(self, objects: Detections, is_weak: Array) -> dict[int, Track]:
        """Return the track of each object that continues one."""
        tracks = self._tracks
        predicted = np.reshape([track.motion.box for track in tracks], (-1, 4))
        is_same_class = np.equal.outer([track.leading_class[0] for track in tracks], objects.class_ids)
        ious = compute_ious(predicted, objects.boxes) * np.where(is_same_class, 1, OTHER_CLASS_PENALTY)
        rounds = (
            (ious - MIN_IOU) * ~is_weak,
            (ious - MIN_WEAK_IOU) * is_weak,
            _compute_proximities(tracks, predicted, objects.boxes) * (is_same_class & ~is_weak),
        )
        matches: dict[int, int] = {}
        for similarities in rounds:
            similarities[list(matches.values())] = 0
            similarities[:, list(matches)] = 0
            for row, column in zip(*linear_sum_assignment(similarities.clip(0), maximize=True), strict=True):
                if similarities[row, column] > 0:
                    matches[int(column)] = row
        return {index: tracks[row] for index, row in matches.items()}


def _is_alive(track: Track, seconds: float) -> bool:
    if track.sighting_count < MIN_SIGHTINGS and not track.id:
        return track.miss_count <= MAX_UNCONFIRMED_MISSES
    return seconds - track.seen_seconds <= MAX_LOST_SECONDS or track.miss_count < MIN_LOST_FRAMES


def _group_duplicates(boxes: Array) -> dict[int, list[int]]:
    """Map the index of each object's first box to those of all its boxes, whatever their classes."""
    is_duplicate = (compute_ious(boxes, boxes) > DUPLICATE_IOU).tolist()
    groups: dict[int, list[int]] = {}
    for index, row in enumerate(is_duplicate):
        groups.setdefault(next((first for first in groups if row[first]), index), []).append(index)
    return groups


def _compute_proximities(tracks: list[Track], predicted: Array, boxes: Array) -> Array:
    """Rate boxes of similar size by distance, for an object that moved too far to overlap its prediction."""
    sizes = np.array([track.motion.size for track in tracks])
    # One box gives no speed, so the next may be anywhere near.
    sigmas = np.array(
        [track.motion.uncertainty if track.sighting_count > 1 else math.inf for track in tracks]
    )
    radii = np.clip(JUMP_SIGMAS * sigmas, MIN_JUMP_SIZES * sizes, MAX_JUMP_SIZES * sizes)
    offsets = (predicted[:, None] - boxes).reshape(len(tracks), len(boxes), 2, 2).mean(axis=2)
    ratios = compute_areas(predicted)[:, None] / np.maximum(compute_areas(boxes), 1e-9)
    is_similar = np.maximum(ratios, 1 / ratios) < MAX_AREA_RATIO
    return np.asarray((1 - np.linalg.norm(offsets, axis=2) / radii[:, None]) * is_similar)


def _smooth_distance(track: Track, distance: float, elapsed_seconds: float) -> None:
    if math.isnan(track.distance):
        track.distance = distance
    elif not math.isnan(distance):
        track.distance += (distance - track.distance) * -math.expm1(-elapsed_seconds / DISTANCE_SECONDS)
