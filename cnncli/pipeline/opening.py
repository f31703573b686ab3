"""Opening one input as a single image or as a sequence of frames."""

import functools
import io
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction

from cnncli.core.errors import InputError
from cnncli.core.values import Raster
from cnncli.io import sequences
from cnncli.io.formats import detect_family
from cnncli.io.frames import FrameSequence
from cnncli.io.read import FirstFrame, Reader
from cnncli.io.sequences import LazyImage
from cnncli.io.streams import has_several_frames, split_frames
from cnncli.pipeline.inputs import Source
from cnncli.pipeline.records.fingerprints import InputFingerprint, StreamFingerprints, hash_bytes


@dataclass(frozen=True)
class InputOpener:
    reader: Reader
    frame_rate: Fraction | None = None
    frame_step: int = 1  # --every
    reads_audio: bool = False

    def open(
        self, source: Source, all_frames: bool, fingerprint: InputFingerprint | None = None
    ) -> FirstFrame | FrameSequence:
        """Return all frames of `source` if `all_frames` and it has any, and otherwise its first image.

        `fingerprint` receives the digest of the bytes that are read, which saves reading them again.
        """
        if source.members:
            return sequences.to_sequence(
                self._read_members(source.members), self.frame_rate, len(source.members)
            )
        if (
            source.data is None
            and source.family == "image"
            and (large := self.reader.open_large(source.path))
        ):
            return FirstFrame(large)
        data = None if source.family == "video" else source.read(self.reader.check_head)
        if fingerprint:
            fingerprint.known_digest = fingerprint.digest if data is None else hash_bytes(data)
        if source.family == "detections" and data is not None:
            from cnncli.io.annotations import mot

            return mot.read_sequence(data, self.frame_rate)
        if data is None or detect_family(data) == "video":
            live_chunks = (
                itertools.chain([source.data], source.stream) if source.data and source.stream else None
            )
            video = self.reader.open_video(live_chunks or source.data or source.path, self.reads_audio)
            return video if all_frames else FirstFrame(next(video.frames).read(), None)

        stream = source.stream
        if source.directory is None and source.data is None and has_several_frames(data):  # a saved stream
            stream = split_frames(io.BytesIO(data))
            data = next(stream)
        first = self.reader.read_first_frame(data)
        has_pages = bool(first.frames and first.frames > 1)
        if not (all_frames and (has_pages or stream or source.starts_with_frame)):
            return first if stream is None else first._replace(frames=None)

        head: Iterable[LazyImage] = sequences.iter_pages(data, self.reader)
        if not has_pages:
            is_still = source.data is not None and not source.starts_with_frame
            head = [sequences.create_lazy_image(data, lambda: first.raster)._replace(is_still=is_still)]
        rest = (image for file in stream or () for image in sequences.iter_images(file, self.reader))
        images: Iterable[LazyImage] = itertools.chain(head, rest)
        if isinstance(stream, StreamFingerprints):
            images = stream.record_frames(images)
        return sequences.to_sequence(images, self.frame_rate, None if stream else first.frames)

    def _read_members(self, members: tuple[Source, ...]) -> Iterator[LazyImage]:
        """Yield files as frames. Embedded timestamps become relative to the first file's."""
        offset = None
        for member in members:
            try:
                data = member.read(self.reader.check_head)
            except InputError as error:
                yield LazyImage(functools.partial(raise_error, error), file=member.name)
                continue
            image = sequences.create_lazy_image(data, functools.partial(self.reader.read, data), member.name)
            if offset is None:
                offset = image.start or 0
            yield image._replace(start=image.start - offset) if image.start else image


def raise_error(error: InputError) -> Raster:
    """Replace the `read` of a failed frame, so that `error` is reported in frame order."""
    raise error
