"""Passing audio to an output video: remuxed if the container supports the codec, or else encoded as AAC."""

import contextlib
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import av

from cnncli.core.context import get_reporter
from cnncli.io.video.clock import Clock, allows_discontinuities

_COMMON = {"aac", "mp3", "ac3", "eac3", "alac"}
_PCM = {"pcm_s16le", "pcm_s24le", "pcm_s16be", "pcm_s24be"}
# The codecs that each container holds, and that players expect in it.
COPYABLE_CODECS = {
    "mp4": _COMMON | {"flac", "opus"},
    "mov": _COMMON | _PCM,
    "matroska": _COMMON | _PCM | {"flac", "opus", "vorbis", "truehd", "dts", "mp2", "pcm_u8", "pcm_f32le"},
}
LAYOUTS = {1: "mono", 2: "stereo", 3: "3.0", 4: "4.0", 5: "5.0", 6: "5.1", 7: "6.1", 8: "7.1"}
DEFAULT_SAMPLE_RATE, BIT_RATE_PER_CHANNEL = 48_000, 96_000


class AudioCopier:
    """Copy the audio tracks of `source` to `output`. `origin` is the timestamp of time zero."""

    def __init__(self, source: Any, output: Any, origin: Fraction) -> None:
        self._output = output
        self._tracks: dict[int, tuple[Any, Clock, bool]] = {}
        self._video_clock = Clock(origin, allows_discontinuities(source))
        self._min_starts: dict[int, Fraction] = {}
        for track in source.streams.audio:
            if track.codec_context is None or not track.codec_context.sample_rate:
                get_reporter().log_message(f"skipping audio track {track.index}, which FFmpeg cannot decode")
                continue
            is_copied = track.codec_context.codec.canonical_name in COPYABLE_CODECS[output.format.name]
            stream = output.add_stream_from_template(track) if is_copied else _add_aac_stream(output, track)
            self._tracks[track.index] = (
                stream,
                Clock(origin, allows_discontinuities(source), self._video_clock),
                is_copied,
            )
        used_tracks = [track for track in source.streams.audio if track.index in self._tracks]
        self._packets: Iterator[Any] = (
            source.demux(source.streams.best("video") or source.streams.video[0], *used_tracks)
            if used_tracks
            else iter(())
        )

    def write_until(self, end: Fraction | None) -> None:
        """Write audio up to time `end`, to interleave it with the frames. With None, write all the rest."""
        for packet in self._packets:
            index = packet.stream.index
            stream, clock, is_copied = self._tracks.get(index, (None, self._video_clock, False))
            start = None
            if packet.dts is not None:
                duration = max(packet.duration or 0, 1) * packet.time_base
                start = clock.assign_time(packet.dts * packet.time_base, duration).start
                if (
                    index in self._min_starts
                    and start < self._min_starts[index]
                    and clock.has_discontinuities
                ):
                    continue  # it overlaps the end of the previous segment
                self._min_starts[index] = start + duration / 2
                packet.pts = packet.dts = round(start / packet.time_base)
            if stream is None:
                continue
            if not is_copied:
                self._transcode(packet, stream)
            elif start is not None:
                packet.stream = stream
                self._output.mux(packet)
            if end is not None and start is not None and start >= end:
                return

    def _transcode(self, packet: Any, stream: Any) -> None:
        """The last packet of a track is empty, and flushes it."""
        with contextlib.suppress(av.error.InvalidDataError):  # a capture may start mid-stream
            for frame in packet.decode():
                self._output.mux(stream.encode(frame))
        if not packet.size:
            self._output.mux(stream.encode())


def _add_aac_stream(output: Any, track: Any) -> Any:
    """Add an AAC stream. The encoder converts the sample format, rate and layout itself."""
    rate, channels = track.codec_context.sample_rate, track.codec_context.layout.nb_channels
    rate = rate if rate in (av.Codec("aac", "w").audio_rates or ()) else DEFAULT_SAMPLE_RATE
    layout = LAYOUTS.get(channels, "stereo")
    return output.add_stream("aac", rate, layout=layout, bit_rate=BIT_RATE_PER_CHANNEL * channels)
