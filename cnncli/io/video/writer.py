"""Writing H.264 video that plays in a browser."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange

from cnncli.core.colors import convert_to_srgb
from cnncli.core.context import get_reporter
from cnncli.core.errors import InputError
from cnncli.core.planes import BLACK, NEUTRAL_CHROMA, Planes
from cnncli.core.rendered_image import RenderedImage
from cnncli.core.strips import Array
from cnncli.core.values import Timing
from cnncli.io import files
from cnncli.io.formats import VIDEO_CONTAINERS, get_extension
from cnncli.io.frames import FrameSequence
from cnncli.io.video.audio import AudioCopier
from cnncli.io.video.container import open_container
from cnncli.io.video.pixels import BT709

ENCODER_OPTIONS = {"preset": "veryfast", "crf": "23"}
MAX_SIDE = 16_384


def _build_yuv_matrix(red: float, blue: float) -> Array:
    """Return the 3x4 affine matrix from RGB to limited-range YUV, for luma weights `red` and `blue`."""
    luma = np.array([red, 1 - red - blue, blue])
    y = [*luma * 219 / 255, BLACK]
    u = [*((0, 0, 1) - luma) / (1 - blue) * 112 / 255, NEUTRAL_CHROMA]
    v = [*((1, 0, 0) - luma) / (1 - red) * 112 / 255, NEUTRAL_CHROMA]
    return np.array([y, u, v])


TO_YUV = _build_yuv_matrix(0.2126, 0.0722)  # BT.709
FROM_BT601 = TO_YUV @ np.linalg.inv([*_build_yuv_matrix(0.299, 0.114), (0, 0, 0, 1)])


def to_video_frame(rendered: RenderedImage) -> Any:
    """Convert to yuv420p, repeating the last row or column to make an odd dimension even.

    FFmpeg's conversion from RGB takes 1.5 times as long.
    """
    if max(rendered.levels.shape[:2]) > MAX_SIDE:
        raise InputError(f"a video holds at most {MAX_SIDE:,} pixels a side; write its frames to a directory")
    levels = convert_to_srgb(rendered.levels.to_array(), rendered.profile)
    bottom, right = levels.shape[0] % 2, levels.shape[1] % 2
    if bottom or right:
        levels = cv2.copyMakeBorder(levels, 0, bottom, 0, right, cv2.BORDER_REPLICATE)
    height, width = levels.shape[:2]
    frame = np.full((height * 3 // 2, width), NEUTRAL_CHROMA, np.uint8)
    chroma: Sequence[Array] = ()
    if levels.ndim == 3:
        frame[:height], *chroma = cv2.split(cv2.transform(levels[..., :3], TO_YUV))
    elif rendered.palette is None:
        cv2.convertScaleAbs(levels, frame[:height], TO_YUV[0, :3].sum(), TO_YUV[0, 3])
    else:
        tables = cv2.split(cv2.transform(np.resize(rendered.palette, (1, 256, 3)), TO_YUV))
        frame[:height], *chroma = (cv2.LUT(levels, table) for table in tables)
    for plane, half in zip(chroma, frame[height:].reshape(2, height // 2, width // 2), strict=False):
        cv2.resize(plane, half.shape[::-1], half, interpolation=cv2.INTER_AREA)
    return av.VideoFrame.from_numpy_buffer(frame, "yuv420p")


def pack_planes(planes: Planes) -> Any:
    """Pack YUV planes into a BT.709 yuv420p frame, without converting to RGB."""
    height, width = planes.luma.shape
    frame = np.empty((height * 3 // 2, width), np.uint8)
    luma, (blue, red) = frame[:height], frame[height:].reshape(2, height // 2, width // 2)
    if not planes.is_bt601:
        luma[:], blue[:], red[:] = planes[:3]
        return av.VideoFrame.from_numpy_buffer(frame, "yuv420p")

    def mix_channels(row: int, offset: float = 0) -> Array:
        _, blue_weight, red_weight, constant = FROM_BT601[row]
        return cv2.addWeighted(planes.blue, blue_weight, planes.red, red_weight, constant + offset)

    # Each BT.709 plane is a weighted sum of the BT.601 chroma planes; luma also adds the BT.601 luma.
    blue[:], red[:] = mix_channels(1), mix_channels(2)
    luma_offset = cv2.merge([mix_channels(0, NEUTRAL_CHROMA)] * 2).reshape(height // 2, width)
    for row in (0, 1):
        cv2.addWeighted(planes.luma[row::2], 1, luma_offset, 1, -NEUTRAL_CHROMA, luma[row::2])
    return av.VideoFrame.from_numpy_buffer(frame, "yuv420p")


@contextlib.contextmanager
def open_video_writer(
    path: str,
    sequence: FrameSequence,
    audio_source: str | bytes | None,
    before_rename: files.BeforeRename = None,
    is_live: bool = False,
) -> Iterator[Callable[[Timing, Any], None]]:
    """Yield a function that writes a frame at a given time. Audio is copied from the video `audio_source`.

    With `is_live`, the input cannot be read again, so a partial video is kept on an error or an interrupt.
    """
    interruption: BaseException | None = None
    container = VIDEO_CONTAINERS.get(get_extension(path), "mp4")
    with contextlib.ExitStack() as stack:
        audio_container = (
            None if audio_source is None else stack.enter_context(open_container(audio_source))[0]
        )
        name = stack.enter_context(files.open_atomic(path, before_rename)).name
        options = {"movflags": "+faststart"} if container != "matroska" else {}
        # "file:" keeps a name with a colon from being parsed as a URL.
        output = stack.enter_context(
            av.open(f"file:{name}", "w", container, container_options=options | {"fflags": "+bitexact"})
        )
        stream: Any = None
        audio: AudioCopier | None = None
        durations = dict[int, int]()

        def write_frame(time: Timing, frame: Any) -> None:
            nonlocal stream, audio
            if stream is None:
                stream = _add_video_stream(output, frame, sequence)
                audio = audio_container and AudioCopier(audio_container, output, sequence.origin)
            _mux_video(output, _encode_frame(stream, time, frame, sequence, durations), durations)
            if audio:
                audio.write_until(time.start)

        try:
            yield write_frame
        except (KeyboardInterrupt, GeneratorExit, InputError) as error:
            if not (is_live and stream):
                raise
            interruption = error
        _mux_video(output, stream.encode(), durations)
        if audio:
            audio.write_until(None)
    if interruption:
        get_reporter().log_message(f"kept the frames so far in {path}")
        raise interruption


def _encode_frame(
    stream: Any, time: Timing, frame: Any, sequence: FrameSequence, durations: dict[int, int]
) -> Any:
    """Encode `frame` and return the finished packets. Record its duration in `durations`, by pts."""
    if (frame.width, frame.height) != (stream.codec_context.width, stream.codec_context.height):
        sizes = f"{frame.width}x{frame.height}, but the first frame is {stream.width}x{stream.height}"
        raise InputError(f"it is {sizes}. Video frames cannot differ in size; write them to a directory")
    frame.pts, frame.time_base = round(time.start / sequence.time_base), sequence.time_base
    durations[frame.pts] = round(time.duration / sequence.time_base)
    return stream.encode(frame)


def _add_video_stream(output: Any, frame: Any, sequence: FrameSequence) -> Any:
    stream = output.add_stream("libx264", sequence.rate, ENCODER_OPTIONS, time_base=sequence.time_base)
    codec = stream.codec_context
    codec.width, codec.height, codec.pix_fmt = frame.width, frame.height, "yuv420p"
    codec.time_base, codec.thread_type = sequence.time_base, "FRAME"
    codec.colorspace = codec.color_primaries = codec.color_trc = BT709
    codec.color_range = ColorRange.MPEG
    if sequence.pixel_aspect:
        codec.sample_aspect_ratio = sequence.pixel_aspect
    return stream


def _mux_video(output: Any, packets: list[Any], durations: dict[int, int]) -> None:
    for packet in packets:
        packet.duration = durations.pop(packet.pts, 0)  # or the last frame would have none
        output.mux(packet)
