"""Reading a video's frames, through PyAV."""

import contextlib
import functools
import itertools
from collections import deque
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any, BinaryIO

import av

from cnncli.core import limits
from cnncli.core.camera import Camera
from cnncli.core.errors import InputError
from cnncli.core.values import Raster
from cnncli.io.frames import DEFAULT_RATE, FrameSequence, SourceFrame
from cnncli.io.samples import Samples
from cnncli.io.video.clock import Clock, allows_discontinuities, get_start_time
from cnncli.io.video.container import VideoSource, open_container
from cnncli.io.video.pixels import get_orientation, to_planes, to_samples
from cnncli.io.video.truncation import ReadProgress, is_truncated, is_truncated_exr

ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}  # FFmpeg's native decoders ignore WebM's alpha


def read_video(
    source: VideoSource,
    gray: bool,
    max_pixels: int,
    to_raster: Callable[[Samples], Raster],
    with_audio: bool = False,
) -> FrameSequence:
    """Open a video. Frames are resized to the first frame's size. With `gray`, they may be grayscale.

    With `with_audio`, time zero also accounts for audio that starts before the first frame.
    """

    def read(frame: Any, size: tuple[int, int], pixel_aspect: Fraction | None) -> Raster:
        raster = to_raster(to_samples(frame, gray, size))
        if not pixel_aspect or pixel_aspect == 1:
            return raster
        camera = Camera.from_default_fov(raster.size).with_pixel_aspect(float(pixel_aspect))
        return raster.with_context(camera=camera)

    # The generator owns the file, so that it is never closed while another thread is decoding.
    def iter_contents() -> Iterator[Any]:
        with _open_stream(source, max_pixels) as (container, stream, decoder, file):
            rate = stream.guessed_rate or stream.average_rate or DEFAULT_RATE
            origin = get_start_time(container, [stream, *container.streams.audio] if with_audio else [stream])
            decoded = _decode_frames(container, stream, decoder, file, rate)
            head = next(decoded)
            size = (head[0].width, head[0].height)
            clock = Clock(origin, allows_discontinuities(container))
            limits.check_pixels(size[1], size[0], max_pixels)
            aspect = stream.sample_aspect_ratio or stream.codec_context.sample_aspect_ratio
            if aspect and get_orientation(head[0]) > 4:  # EXIF orientations 5 to 8 transpose the frame
                aspect = 1 / aspect
            yield stream.frames or None, rate, stream.time_base, aspect, origin
            for number, (frame, timestamp, duration) in enumerate(itertools.chain([head], decoded)):
                raster = functools.partial(read, frame, size, aspect)
                planes = functools.partial(to_planes, frame, size)
                yield SourceFrame(number, clock.assign_time(timestamp, duration), raster, planes=planes)

    frames = iter_contents()
    return FrameSequence(frames, *next(frames))


def decode_still(data: bytes, max_pixels: int) -> Samples:
    """Decode an image in a format that only FFmpeg reads."""
    if is_truncated_exr(data):
        raise InputError("damaged image: the file is truncated")
    with _open_stream(data, max_pixels) as (container, stream, decoder, file):
        frame, *_ = next(_decode_frames(container, stream, decoder, file, DEFAULT_RATE))
        return to_samples(frame, False, (frame.width, frame.height))


@contextlib.contextmanager
def _open_stream(source: VideoSource, max_pixels: int) -> Iterator[tuple[Any, Any, Any, BinaryIO]]:
    """Yield the container, its video stream, that stream's decoder, and the file."""
    with open_container(source) as (container, file):
        stream = _find_video_stream(container, max_pixels)
        decoder = _create_decoder(container, stream)
        try:
            yield container, stream, decoder, file
        finally:
            # Let its threads finish. Freeing it waits for them too, but holds the GIL, which they need
            # if the program has turned on PyAV's log.
            decoder.flush_buffers()


def _find_video_stream(container: Any, max_pixels: int) -> Any:
    if (stream := container.streams.best("video") or next(iter(container.streams.video), None)) is None:
        raise InputError("it holds no video")
    if (codec := stream.codec_context) is None:
        raise InputError("its video codec is not supported; convert it to H.264")
    limits.check_pixels(codec.height or 1, codec.width or 1, max_pixels)
    return stream


def _decode_frames(
    container: Any, stream: Any, decoder: Any, file: BinaryIO, rate: Fraction
) -> Iterator[tuple[Any, Fraction | None, Fraction]]:
    """Yield each frame with its timestamp and duration in seconds. Raise InputError if there are none."""
    progress, has_frames = ReadProgress(), False
    # AVI stores timestamps by packet position, so frames take them in presentation order.
    pending_ticks: deque[int | None] | None = deque() if container.format.name == "avi" else None
    for packet in container.demux(stream):
        if packet.size:
            progress.packet_count += 1
            progress.end_byte = (packet.pos or 0) + packet.size
            if pending_ticks is not None and (has_frames or pending_ticks or packet.is_keyframe):
                pending_ticks.append(packet.dts)
        elif packet.pts is not None:  # Theora's way to repeat a frame; the last, empty packet has no time
            continue
        # In a transport stream, a discontinuity also sets `is_corrupt`, so leave the check to the decoder.
        if packet.is_corrupt and not allows_discontinuities(container):
            raise InputError("damaged video: it is truncated or broken")
        # A recording may start mid-stream, with frames whose reference frames are missing.
        with contextlib.nullcontext() if has_frames else contextlib.suppress(av.error.InvalidDataError):
            for frame in decoder.decode(packet):
                if frame.is_corrupt:
                    index = progress.packet_count - 1
                    raise InputError(f"damaged video: frame {index}, or one near it, is broken or truncated")
                ticks = pending_ticks.popleft() if pending_ticks else frame.pts
                timestamp = None if ticks is None else ticks * stream.time_base
                duration = (pending_ticks is None and frame.duration * stream.time_base) or 1 / rate
                has_frames = True
                progress.end_time = max(progress.end_time, (timestamp or 0) + duration)
                yield frame, timestamp, duration
    if is_truncated(container, stream, file, progress):
        raise InputError("damaged video: the file is truncated")
    if not progress.packet_count and not has_frames:
        raise InputError("the video has no frames")
    if not has_frames:
        raise InputError("damaged video: no frame can be decoded")


def _create_decoder(container: Any, stream: Any) -> Any:
    decoder = stream.codec_context
    tags = {name.lower(): value for name, value in stream.metadata.items()}
    if tags.get("alpha_mode") == "1" and decoder.name in ALPHA_DECODERS:
        decoder = av.CodecContext.create(ALPHA_DECODERS[decoder.name], "r")
    # In an elementary stream only the decoder detects truncation, and frame threading may hide the error.
    is_elementary = container.format.flags & av.format.Flags.no_timestamps.value
    decoder.thread_type = "SLICE" if is_elementary else "AUTO"
    return decoder
