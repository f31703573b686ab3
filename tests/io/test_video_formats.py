"""Real-world video variants, written by ffmpeg and checked against its decoding."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import av
import numpy as np
import pytest
from conftest import COMMAND, SAMPLES, find_program, list_files
from PIL import Image

from cnncli import InputError
from cnncli.io.read import Reader

SEED_COUNT = int(os.environ.get("CNN_TEST_FORMS", "30"))
H264, HEVC = "libx264 -preset ultrafast -bf 2", "libx265 -preset ultrafast -x265-params log-level=none"
PIXEL_FORMATS = {
    H264: ["yuv420p", "yuvj420p", "yuv422p", "yuv444p", "yuv420p10le", "gray"],
    HEVC: ["yuv420p", "yuv420p10le"],
    "mpeg4 -bf 2 -q:v 2": ["yuv420p"],
    "mpeg2video -bf 2 -q:v 2": ["yuv420p", "yuv422p"],
    "mjpeg -q:v 2": ["yuvj420p", "yuvj422p"],
    "libvpx-vp9 -deadline realtime": ["yuv420p", "yuv444p"],
    "libvpx": ["yuv420p"],
    "libaom-av1 -usage realtime -cpu-used 8": ["yuv420p"],
    "libtheora -q:v 9": ["yuv420p"],
    "prores": ["yuv422p10le"],
    "ffv1": ["yuv420p", "bgr0", "gray16le", "gbrp12le"],
    "rawvideo": ["yuv420p", "gray"],
    "wmv2 -q:v 2": ["yuv420p"],
    "flv1 -q:v 2": ["yuv420p"],
}
# For each container, the name prefixes of its video codecs, and its audio codecs.
CONTAINERS = {
    "mp4": ("libx26 mpeg4 libvpx-vp9 libaom", "aac libopus"),
    "mov": ("libx26 prores mjpeg", "aac pcm_s16le pcm_s24be"),
    "mkv": ("libx26 ffv1 libvpx libaom mpeg4", "aac flac libvorbis truehd pcm_s16le"),
    "webm": ("libvpx libaom", "libopus libvorbis"),
    "avi": ("libx264 mpeg4 mjpeg ffv1 rawvideo", "pcm_u8 pcm_s16le libmp3lame"),
    "ts": ("libx26 mpeg2", "aac mp2 ac3"),
    "m2ts": ("libx264", "ac3"),
    "mpg": ("mpeg2", "mp2"),
    "flv": ("libx264 flv1", "aac"),
    "ogv": ("libtheora", "libvorbis"),
    "wmv": ("wmv2", "wmav2"),
    "mxf": ("mpeg2", "pcm_s16le"),
    "nut": ("ffv1 libx264", "pcm_s16le"),
    "y4m": ("rawvideo", ""),
    "ivf": ("libvpx libaom", ""),
    "h264": ("libx264", ""),
}


@pytest.fixture
def create_clip(cnn, ffmpeg):
    """Return a function that encodes a clip of a panning photo. Its audio is a beep from 0.2 s."""

    def encode_clip(name, options="", *, filters="null", rate="25", frames=15, size="96:64", audio_codec=""):
        photo = f"-loop 1 -framerate {rate} -i {SAMPLES / 'coffee.jpg'}"
        beep = "-f lavfi -i aevalsrc=sin(3000*t)*gte(t\\,0.2):s=48000:d=0.55:c=stereo" if audio_codec else ""
        chain = f"scale=240:-2,crop={size}:mod(4*n\\,100):20,setsar=1,{filters}"
        encoder = f"-c:a {audio_codec} -strict -2" if audio_codec else ""
        ffmpeg(*f"{photo} {beep} -vf {chain},trim=end_frame={frames} {options} {encoder} {name}".split())
        return name

    return encode_clip


@pytest.fixture
def decode_with_ffmpeg(ffmpeg):
    """Return a function that decodes a file with ffmpeg to (frames, times, display aspect ratio)."""

    def decode_file(name, *input_options):
        arguments = *input_options, "-i", name, "-an", "-fps_mode", "passthrough", "-enc_time_base", "1/90000"
        lines = ffmpeg(*arguments, "-c:v", "rawvideo", "-f", "framecrc", "-").decode().splitlines()
        header = dict(line.split(" 0: ") for line in lines if " 0: " in line and line[0] == "#")
        width, height = map(int, header["#dimensions"].split("x"))
        sar_width, sar_height = map(int, header["#sar"].split("/"))
        raw = ffmpeg(*arguments, "-f", "rawvideo", "-pix_fmt", "rgb24", "-")
        times = np.array([int(line.split(",")[2]) / 90_000 for line in lines if line[0] != "#"])
        return (
            np.frombuffer(raw, np.uint8).reshape(-1, height, width, 3).astype(float),
            times,
            width / height * (sar_width / sar_height or 1),
        )

    return decode_file


def find_beep_start(ffmpeg, name):
    """Return the beep's start, in seconds after the first frame."""
    starts = {}
    for frame in json.loads(find_program("ffprobe")("-show_frames", "-of", "json", name))["frames"]:
        starts.setdefault(frame["media_type"], float(frame.get("best_effort_timestamp_time", 0)))
    samples = np.frombuffer(
        ffmpeg("-i", name, "-map", "0:a:0", "-ac", 1, "-ar", 8000, "-f", "f32le", "-"), "f4"
    )
    return np.argmax(abs(samples) > 0.3) / 8000 + starts["audio"] - starts["video"]


def decode_frames(source):
    return np.array([frame.read().values.to_array() for frame in Reader().open_video(source).frames], float)


@pytest.mark.parametrize("seed", range(SEED_COUNT))
@pytest.mark.sampled(30)
def test_random_videos_agree_with_ffmpeg(cnn, ffmpeg, create_clip, decode_with_ffmpeg, seed):
    rng = random.Random(seed)
    container = list(CONTAINERS)[seed % len(CONTAINERS)]
    codecs, audio_codecs = (names.split() for names in CONTAINERS[container])
    codec = rng.choice([name for name in PIXEL_FORMATS if name.startswith(tuple(codecs))])
    audio_codec, rate = rng.choice(["", *audio_codecs]), rng.choice(["25", "30000/1001", "24", "50"])
    filters = f"setsar={rng.choice(['1', '1', '4/3', '8/9'])}"
    options = f"-c:v {codec} -pix_fmt {rng.choice(PIXEL_FORMATS[codec])}"
    options = options.removeprefix("-c:v rawvideo") if container == "y4m" else options
    if codec in (H264, HEVC) and "yuv4" in options and rng.random() < 0.5:
        filters, options = f"{filters},scale=out_color_matrix=bt709", f"{options} -colorspace bt709"
    if container in ("ts", "m2ts", "mkv", "flv"):
        options += f" -output_ts_offset {rng.choice([0, 7, 36000])}"
    name = create_clip(
        f"in.{container}",
        options,
        filters=filters,
        rate="25" if container == "mxf" else rate,
        audio_codec=audio_codec,
    )
    if container in ("mp4", "mov") and (angle := rng.choice([0, 90, 180, 270])):
        ffmpeg("-i", name, "-c", "copy", "-metadata:s:v", f"rotate={angle}", name := f"turned.{container}")
    print(name, options, filters, rate, audio_codec)

    expected, times, aspect = decode_with_ffmpeg(name)
    actual = decode_frames(name)
    assert len(actual) == len(expected) >= 14  # of 15; the MXF muxer may drop one
    # In blocks, since ffmpeg rotates a frame before it upsamples the chroma, which shifts it slightly.
    errors = actual.reshape(*expected.shape[:3], -1) - expected
    assert abs(errors.reshape(len(errors), -1, 4, errors.shape[2] // 4, 4, 3).mean(axis=(2, 4))).mean() < 2

    result = rng.choice(["out.mp4", "out.mov", "out.mkv"])
    cnn("pool", "-k", "1", name, "-o", result, *["--audio"] * bool(audio_codec))
    copied, copied_times, copied_aspect = decode_with_ffmpeg(result)
    assert copied.shape == expected.shape
    np.testing.assert_allclose(copied.mean(axis=(1, 2)), expected.mean(axis=(1, 2)), atol=3)
    assert copied_aspect == pytest.approx(aspect, rel=0.01)
    if container == "avi":  # timestamps go by packet position, which ffmpeg misreads with B-frames
        packet_times = find_program("ffprobe")(
            "-select_streams", "v", "-show_entries", "packet=dts_time", "-of", "csv=p=0", name
        )
        times = np.array(packet_times.split(), float)
    np.testing.assert_allclose(copied_times - copied_times[0], times - times[0], atol=0.002)
    with av.open(result) as video:
        assert abs(video.start_time) < 50_000
        assert video.duration < 800_000
    if audio_codec:
        assert find_beep_start(ffmpeg, result) == pytest.approx(0.2, abs=0.09 if container == "avi" else 0.03)


def test_pixel_aspect_ratio_follows_rotation(cnn, ffmpeg, create_clip, decode_with_ffmpeg):
    source = create_clip("in.mp4", filters="setsar=4/3", size="160:120")
    ffmpeg("-i", source, "-c", "copy", "-metadata:s:v", "rotate=90", "t.mp4")
    cnn("sobel", "t.mp4")
    assert decode_with_ffmpeg("t.sobel.mp4")[2] == pytest.approx(9 / 16)


def test_b_frames_in_avi_are_evenly_timed(cnn, create_clip):
    cnn("sobel", create_clip("in.avi", "-c:v libx264 -bf 3", frames=30))
    with av.open("in.sobel.mp4") as video:
        assert [round(frame.time, 4) for frame in video.decode(video=0)] == [
            number / 25 for number in range(30)
        ]


@pytest.mark.parametrize("codec", [H264, HEVC, "mpeg2video -bf 2"])
@pytest.mark.parametrize("skipped", [188 * 23, 188 * 30 + 77])
@pytest.mark.sampled(6)
def test_transport_stream_that_starts_mid_stream(cnn, create_clip, decode_with_ffmpeg, codec, skipped):
    intact = Path(create_clip("in.ts", f"-c:v {codec} -g 10", frames=80, audio_codec="aac")).read_bytes()
    Path("middle.ts").write_bytes(intact[skipped:])
    expected, actual = decode_with_ffmpeg("middle.ts")[0], decode_frames("middle.ts")
    # Old ffmpeg versions also output frames whose missing references are filled with gray.
    originals = {frame.tobytes() for frame in decode_with_ffmpeg("in.ts")[0]}
    expected = np.array([frame for frame in expected if frame.tobytes() in originals])
    assert 10 < len(actual) == len(expected) < 80
    assert abs(actual - expected).mean() < 2
    assert f"{len(actual)} frames" in cnn("sobel", "middle.ts", "--audio").stderr


@pytest.mark.parametrize("offset", [0, 500])
def test_concatenated_recordings_have_continuous_timestamps(cnn, create_clip, decode_with_ffmpeg, offset):
    first = Path(create_clip("a.ts", audio_codec="aac")).read_bytes()
    second = Path(
        create_clip("b.ts", f"-output_ts_offset {offset}", size="64:48", audio_codec="aac")
    ).read_bytes()
    Path("in.ts").write_bytes(first + second)
    assert abs(decode_frames("in.ts") - decode_with_ffmpeg("in.ts")[0]).mean() < 2
    cnn("sobel", "in.ts", "--audio")
    times = decode_with_ffmpeg("in.sobel.mp4")[1]
    np.testing.assert_allclose(
        times - times[0], np.arange(len(decode_with_ffmpeg("in.ts")[1])) / 25, atol=0.001
    )


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("in.mp4", "-movflags frag_keyframe+empty_moov -g 5"),
        ("in.webm", "-live 1"),
        ("in.mp4", ""),
        ("in.ts", ""),
        ("in.y4m", "-pix_fmt yuv420p"),
    ],
)
def test_piped_video_matches_its_file(cnn, create_clip, name, options):
    data = Path(create_clip(name, options)).read_bytes()
    from_file = cnn("sobel", name, "-o", "-").bytes
    assert from_file.count(b"IEND") == 15
    assert cnn("sobel", stdin=data).bytes == from_file
    assert "15 frames" in cnn("sobel", "-o", "frames/", stdin=data).stderr


def test_audio_is_copied_from_a_pipe(cnn, ffmpeg, create_clip):
    cnn("sobel", "-o", "out.mp4", "--audio", stdin=Path(create_clip("in.ts", audio_codec="aac")).read_bytes())
    assert find_beep_start(ffmpeg, "out.mp4") == pytest.approx(0.2, abs=0.03)


@pytest.mark.slow
def test_an_interrupted_live_video_is_kept(cnn, create_clip, decode_with_ffmpeg):
    data = Path(create_clip("in.y4m", "-pix_fmt yuv420p", frames=400)).read_bytes()
    with subprocess.Popen(
        [*COMMAND, "edges", "-o", "live.mp4"],
        stdin=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:
        process.stdin.write(data)  # more than the pipe holds, so most of it has been read
        process.stdin.flush()
        time.sleep(0.5)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
    assert 200 < len(decode_with_ffmpeg("live.mp4")[1]) <= 400


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("in.webm", "libvpx-vp9"),
        ("in.webm", "libvpx -auto-alt-ref 0"),
        ("in.mov", "qtrle"),
        ("in.mov", "prores_ks"),
    ],
)
def test_alpha_is_composited_over_white(cnn, ffmpeg, name, codec):
    image = np.zeros((32, 64, 4), np.uint8)
    image[:, 32:, 3] = 255
    Image.fromarray(image).save("in.png")
    ffmpeg("-i", "in.png", "-c:v", *codec.split(), name)
    np.testing.assert_allclose(decode_frames(name)[0, 16, [8, 56]], [[255] * 3, [0] * 3], atol=3)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("in.ts", f"-c:v {H264}"),
        ("in.ts", f"-c:v {HEVC}"),
        ("in.ts", ""),
        ("in.m2ts", ""),
        ("in.y4m", "-pix_fmt yuv420p"),
        ("in.ogv", "-q:v 9"),
        ("in.flv", ""),
        ("in.ivf", ""),
        ("in.mp4", "-movflags frag_keyframe+empty_moov"),
        ("in.h264", ""),
    ],
)
@pytest.mark.sampled(3)
def test_truncation_inside_a_frame_is_an_error(create_clip, refused, name, options):
    create_clip(name, f"{options} -g 5", size="200:120", filters="noise=alls=40:allf=t")
    with av.open(name) as video:
        packet = [packet for packet in video.demux(video=0) if packet.size and packet.pos is not None][10]
    data = Path(name).read_bytes()[: packet.pos + packet.size // 2]
    Path(name).write_bytes(data)
    assert "damaged video" in refused("sobel", name)
    with pytest.raises(InputError, match="damaged video"):
        decode_frames(iter([data]))


@pytest.mark.parametrize("name", ["in.avi", "in.mkv"])
def test_truncated_index_keeps_all_frames(create_clip, name):
    intact = decode_frames(create_clip(name))
    Path(name).write_bytes(Path(name).read_bytes()[:-12])
    np.testing.assert_array_equal(decode_frames(name), intact)


@pytest.mark.parametrize(
    ("name", "audio_codec"),
    [
        ("in.avi", "pcm_u8 -ac 1 -ar 11025"),
        ("in.avi", "pcm_s16le"),
        ("in.mkv", "truehd"),
        ("in.mov", "pcm_s24le -ac 6 -ar 192000"),
        ("in.avi", "pcm_mulaw -ar 8000"),
        ("in.avi", "adpcm_ima_wav"),
    ],
)
@pytest.mark.sampled(3)
def test_audio_is_transcoded_when_it_cannot_be_copied(cnn, ffmpeg, create_clip, name, audio_codec):
    cnn("sobel", create_clip(name, audio_codec=audio_codec), "--audio")
    assert find_beep_start(ffmpeg, "in.sobel.mp4") == pytest.approx(0.2, abs=0.03)


def test_undecodable_audio_track_is_skipped(cnn, ffmpeg, create_clip):
    source = create_clip("one.mov", audio_codec="aac")
    ffmpeg("-i", source, "-map", "0", "-map", "0:a", "-c", "copy", "-c:a:1", "alac", "in.mov")
    Path("in.mov").write_bytes(Path("in.mov").read_bytes().replace(b"alac", b"apac"))
    assert "skipping audio track 2" in cnn("sobel", "in.mov", "--audio").stderr
    assert find_beep_start(ffmpeg, "in.sobel.mp4") == pytest.approx(0.2, abs=0.03)


@pytest.mark.parametrize("transfer", ["arib-std-b67", "smpte2084"])
def test_hdr_video_has_natural_colors(create_clip, decode_with_ffmpeg, transfer):
    """zimg converts an SDR clip to HDR, with reference white at 203 nits."""
    colors = f"tin=iec61966-2-1:pin=709:t={transfer}:p=2020:m=2020_ncl:r=tv:npl=203"
    to_hdr = f"format=gbrp,zscale={colors},format=yuv420p10le"
    tags = f"-c:v ffv1 -color_trc {transfer} -color_primaries bt2020 -colorspace bt2020nc"
    original = decode_with_ffmpeg(create_clip("sdr.mkv", "-c:v ffv1", frames=2))[0]
    actual = decode_frames(create_clip("hdr.mkv", tags, filters=to_hdr, frames=2))
    unmapped = decode_with_ffmpeg("hdr.mkv")[0]

    def measure_saturation(frames):
        return (np.ptp(frames, axis=-1) / frames.max(axis=-1).clip(1)).mean()

    assert abs(actual - original).mean() < 0.5 * abs(unmapped - original).mean()
    assert measure_saturation(actual) == pytest.approx(measure_saturation(original), abs=0.08)


@pytest.mark.parametrize(
    "text", ["#EXTM3U\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n", "ffconcat version 1.0\nfile {}\n"]
)
def test_playlists_are_rejected(create_clip, refused, text):
    Path("list.m3u8").write_bytes(
        text.format(create_clip("in.ts")).encode() + b"#\0"
    )  # binary, so it goes to FFmpeg
    assert "not an image, a video" in refused("sobel", "list.m3u8")
    assert list_files() == ["in.ts", "list.m3u8"]


@pytest.mark.parametrize("transfer", ["arib-std-b67", "smpte2084"])
def test_hdr_highlights_are_not_clipped(cnn, ffmpeg, transfer):
    Image.fromarray(np.tile(np.arange(0, 256, 17, np.uint8).repeat(8), (8, 1))).save("in.png")
    ffmpeg("-i", "in.png", "-pix_fmt", "yuv420p10le", "-c:v", "ffv1", "-color_trc", transfer, "in.mkv")
    levels = decode_frames("in.mkv")[0, 4, 4::8, 1]
    assert (np.diff(levels) > 0).all()
    assert (levels[0], levels[-1] > 245) == (pytest.approx(0, abs=1), True)


def test_audio_stays_in_sync_across_discontinuities(cnn, ffmpeg, create_clip):
    ffmpeg(
        "-i", create_clip("a.mp4"), "-f", "lavfi", "-i", "sine=d=0.6", "-c:v", "copy", "-c:a", "aac", "a.ts"
    )
    Path("in.ts").write_bytes(Path("a.ts").read_bytes() * 10)
    cnn("sobel", "in.ts", "--audio")
    with av.open("in.sobel.mp4") as result:
        lengths = [float(stream.duration * stream.time_base) for stream in result.streams]
    assert lengths == pytest.approx([6, 6], abs=0.08)


@pytest.mark.parametrize("fraction", [0.35, 0.5, 0.6, 0.75, 0.9])
@pytest.mark.parametrize("output", ["-movflags frag_keyframe+empty_moov in.mp4", "in.wmv"])
@pytest.mark.sampled(2)
def test_truncation_in_audio_between_frames_is_an_error(cnn, ffmpeg, output, fraction):
    sources = "-f lavfi -i testsrc=s=96x64:d=3 -f lavfi -i anoisesrc=d=3:seed=1"
    ffmpeg(*f"{sources} -pix_fmt yuv420p -g 20 {output}".split())
    data = Path(output.split()[-1]).read_bytes()
    with pytest.raises(InputError, match="damaged video"):
        decode_frames(data[: int(fraction * len(data))])


def test_truncation_in_a_fragment_header_is_an_error(create_clip):
    data = Path(create_clip("in.mp4", "-movflags frag_keyframe+empty_moov -g 5")).read_bytes()
    for byte_count in (4, 30, 70):
        with pytest.raises(InputError, match="damaged video"):
            decode_frames(data[: data.rindex(b"moof") + byte_count])
    assert len(decode_frames(data[:-10])) == 15  # only the index at its end is truncated


def test_an_avi_that_starts_before_a_keyframe(cnn, ffmpeg, create_clip):
    intact = create_clip("a.mp4", "-g 20 -sc_threshold 0 -bf 0", frames=40)
    ffmpeg("-i", intact, "-c", "copy", "-bsf:v", "h264_mp4toannexb", "-ss", "0.4", "-copyinkf", "in.avi")
    assert float(next(Reader().open_video("in.avi").frames).time.start) == pytest.approx(0.4, abs=0.03)


def test_closing_a_partly_read_video_with_pyav_logging_does_not_deadlock(create_clip):
    """Some programs turn that log on, and torchvision 0.24 does."""
    script = """
import av, sys
from cnncli.io.read import Reader
av.logging.set_level(av.logging.DEBUG)
print(sum(next(Reader().open_video(sys.argv[1]).frames).number == 0 for _ in range(10)))
"""
    clip = create_clip("in.mp4", "-s 1280x720", frames=12)
    assert subprocess.check_output([sys.executable, "-c", script, clip], timeout=60) == b"10\n"


def test_theoras_repeated_frames(cnn, ffmpeg, decode_with_ffmpeg):
    ffmpeg("-f", "lavfi", "-i", "color=s=96x64:d=2", "-c:v", "libtheora", "in.ogv")
    assert len(decode_frames("in.ogv")) == len(decode_with_ffmpeg("in.ogv")[0])
