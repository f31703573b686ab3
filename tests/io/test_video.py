import json
import os
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from conftest import SAMPLES, find_program, list_files, read_contents
from onnx_models import PLAIN, save_pointwise_model
from PIL import Image

import cnncli
from cnncli.core.rendered_image import RenderedImage
from cnncli.core.strips import Strips
from cnncli.io.read import Reader
from cnncli.io.video.writer import to_video_frame
from cnncli.operations import correlate
from cnncli.options.filters import CorrelateOptions


@pytest.fixture
def create_clip(cnn, ffmpeg):
    def encode_clip(*options, name="in.mp4", size="64x48", rate="25", frames=12):
        ffmpeg("-f", "lavfi", "-i", f"testsrc=size={size}:rate={rate}", *options, "-frames:v", frames, name)
        return name

    return encode_clip


def probe_video(path):
    return json.loads(
        find_program("ffprobe")("-show_streams", "-show_format", "-show_frames", "-of", "json", path)
    )


def read_times(path):
    report = probe_video(path)
    return [
        frame["pts"] * Fraction(report["streams"][0]["time_base"])
        for frame in report["frames"]
        if frame["media_type"] == "video"
    ]


def decode_video(path):
    with av.open(path) as container:
        return np.array([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)], float)


@pytest.mark.parametrize(
    ("name", "rate", "options"),
    [
        ("in.mp4", "24000/1001", []),
        ("in.mp4", "30", ["-vf", "setpts='PTS+gte(N,5)*2/TB'", "-fps_mode", "passthrough"]),
        ("in.mkv", "30000/1001", []),
        ("in.webm", "10", []),
        ("in.ts", "25", ["-bf", "2"]),
    ],
)
@pytest.mark.sampled(5)
def test_every_frame_keeps_its_timestamp(cnn, create_clip, name, rate, options):
    cnn("sobel", create_clip(*options, name=name, rate=rate))
    assert len(read_times("in.sobel.mp4")) == 12
    assert read_times("in.sobel.mp4") == [time - read_times(name)[0] for time in read_times(name)]


def test_mp4_is_browser_compatible_and_has_no_metadata(cnn, create_clip):
    cnn("edges", create_clip("-metadata", "location=+48.8+002.3/", "-metadata", "title=secret"))
    report, data = probe_video("in.edges.mp4"), Path("in.edges.mp4").read_bytes()
    stream = report["streams"][0]
    assert (stream["codec_name"], stream["pix_fmt"], stream["duration"]) == ("h264", "yuv420p", "0.480000")
    assert data.index(b"moov") < data.index(b"mdat")
    assert b"crf=23.0" in data
    assert not {"location", "title"} & set(report["format"]["tags"])


@pytest.mark.parametrize(
    "options",
    [
        ["-pix_fmt", "yuv420p"],
        ["-pix_fmt", "yuvj420p"],
        ["-pix_fmt", "yuv420p10le"],
        ["-vf", "scale=out_color_matrix=bt709", "-colorspace", "bt709", "-pix_fmt", "yuv420p"],
    ],
)
def test_colors_survive_the_round_trip(cnn, ffmpeg, options):
    colors = np.array([[200, 30, 40], [20, 180, 60], [0, 0, 0], [255, 255, 255]], np.uint8)
    Image.fromarray(colors[None].repeat(32, 0).repeat(32, 1)).save("in.png")
    ffmpeg("-i", "in.png", *options, "in.mp4")
    cnn("correlate", "in.mp4", "-k", "1")
    decoded = ffmpeg("-i", "in.correlate.mp4", "-f", "rawvideo", "-pix_fmt", "rgb24", "-")
    np.testing.assert_allclose(
        np.frombuffer(decoded, np.uint8).reshape(32, 128, 3)[16, 16::32], colors, atol=5
    )
    cnn("correlate", "in.mp4", "-k", "1", "--gray", "-o", "gray.mp4")
    np.testing.assert_allclose(
        decode_video("gray.mp4")[0, 16, 16::32, 1], colors @ [0.299, 0.587, 0.114], atol=4
    )
    cnn("correlate", "in.mp4", "-k", "1", "--gray", "-o", "gray.npy")
    np.testing.assert_allclose(np.load("gray.npy")[16, 16::32], colors @ [0.299, 0.587, 0.114], atol=2.5)


@pytest.mark.parametrize("angle", [90, 180, 270])
def test_rotation_is_applied_as_ffmpeg_does(cnn, create_clip, ffmpeg, angle):
    ffmpeg("-i", create_clip(), "-c", "copy", "-metadata:s:v", f"rotate={angle}", "rotated.mp4")
    ffmpeg("-i", "rotated.mp4", "-frames:v", 1, "expected.png")
    cnn("correlate", "rotated.mp4", "-k", "1")
    cnn("correlate", "rotated.mp4", "-k", "1", "-o", "first.png")
    expected = np.asarray(Image.open("expected.png"))
    np.testing.assert_allclose(np.asarray(Image.open("first.png"), int), expected, atol=2)
    assert decode_video("rotated.correlate.mp4")[0].shape == expected.shape
    assert "side_data_list" not in probe_video("rotated.correlate.mp4")["streams"][0]


def test_an_odd_size(cnn, create_clip):
    cnn("gradient-magnitude", create_clip(size="33x31"))
    assert decode_video("in.gradient-magnitude.mp4").shape == (12, 32, 34, 3)
    cnn("gradient-magnitude", "in.mp4", "-o", "frames/")
    assert len(list_files("frames")) == 13
    assert Image.open("frames/000011.png").size == (33, 31)


def test_audio_is_copied_only_with_the_audio_option(cnn, create_clip, ffmpeg):
    create_clip("-f", "lavfi", "-i", "sine=duration=0.48")
    cnn("edges", "in.mp4", "-o", "silent.mp4")
    cnn("edges", "in.mp4", "-o", "audio.mp4", "--audio")
    assert len(probe_video("silent.mp4")["streams"]) == 1
    checksum = ("-map", "0:a", "-c", "copy", "-f", "md5", "-")
    assert ffmpeg("-i", "audio.mp4", *checksum) == ffmpeg("-i", "in.mp4", *checksum)
    assert read_times("audio.mp4") == read_times("in.mp4")


def test_pipe_from_and_to_ffmpeg(cnn, create_clip, ffmpeg):
    frames = ffmpeg("-i", create_clip(), "-fps_mode", "passthrough", "-f", "image2pipe", "-c:v", "ppm", "-")
    ffmpeg("-f", "image2pipe", "-i", "-", "out.mp4", stdin=cnn("edges", stdin=frames).bytes)
    assert decode_video("out.mp4").shape == (12, 48, 64, 3)
    cnn("edges", "-o", "direct.mp4", "--fps", "50", stdin=frames)
    assert read_times("direct.mp4")[-1] == Fraction(11, 50)


def test_a_gif_keeps_its_timing(cnn):
    first, *rest = (Image.new("L", (8, 8), level) for level in (0, 90, 200))
    first.save("in.gif", save_all=True, append_images=rest, duration=[100, 500, 40])
    cnn("edges", "in.gif", "-o", "out.mp4")
    assert read_times("out.mp4") == [0, Fraction(1, 10), Fraction(6, 10)]


def test_depth_range_is_smoothed_across_frames(cnn):
    ramp = np.tile(np.linspace(0, 100, 12).astype(np.uint8), (8, 1))
    near = np.where(np.arange(12) == 11, 250, ramp).astype(np.uint8)
    Image.fromarray(ramp).save("in.tif", save_all=True, append_images=[Image.fromarray(near)] * 60)
    model = save_pointwise_model("m", [1, 0, 0], PLAIN + 'output = "inverse-depth"')
    cnn("depth", "in.tif", "-m", model, "-o", "out/", "--cmap", "gray")
    levels = [int(np.asarray(Image.open(f"out/{index:06}.png"))[0, 6]) for index in range(61)]
    assert np.abs(np.diff(levels)).max() <= 11
    assert levels[-1] == pytest.approx(ramp[0, 6] / 250 * 255, abs=3)


def test_models_on_video(cnn, create_clip):
    model = save_pointwise_model("m", np.eye(3), PLAIN)
    cnn("segment", create_clip(), "-m", model)
    assert (
        len(np.unique(decode_video("in.segment.mp4")[0, ..., 0] // 32)) > 4
    )  # an overlay, not three flat colors
    cnn("segment", "in.mp4", "-m", model, "-o", "masks/")
    assert Image.open("masks/000000.png").mode == "P"
    lines = cnn(
        "classify",
        "in.mp4",
        "-m",
        save_pointwise_model("c", np.eye(3), PLAIN.replace("8, 12", "1, 1")),
        "--json",
    ).text
    assert [json.loads(line)["frame"] for line in lines.splitlines()] == list(range(12))


def test_frames_resume_and_respect_the_users_directory(cnn, create_clip, refused):
    cnn("sobel", create_clip(), "-o", "out/")
    expected = read_contents("out")
    os.remove("out/000007.png")
    assert json.loads(cnn("sobel", "in.mp4", "-o", "out/", "--resume", "--json").text)["frames"] == 1
    assert read_contents("out") == expected
    for hidden in Path("out").glob(".*"):
        hidden.unlink()
    assert "--force" in refused("sobel", "in.mp4", "-o", "out/", status=2)


def test_bad_videos(create_clip, refused, ffmpeg):
    data = Path(create_clip("-movflags", "+faststart", frames=100)).read_bytes()
    for length in (40, len(data) * 3 // 4):
        Path("cut.mp4").write_bytes(data[:length])
        assert "cut.mp4" in refused("edges", "cut.mp4")
    ffmpeg("-f", "lavfi", "-i", "sine=duration=0.1", "sound.m4a")
    assert "no video" in refused("edges", "sound.m4a")
    assert "never replaced" in refused("edges", "in.mp4", "-o", "in.mp4", status=2)
    assert "--audio" in refused("edges", SAMPLES / "cat.jpg", "--audio", status=2)


@pytest.mark.parametrize("name", ["in.mp4", "in.mkv", "in.avi"])
@pytest.mark.parametrize("fraction", [0.4, 0.7, 0.9])
def test_truncated_video_is_rejected(create_clip, refused, name, fraction):
    data = Path(
        create_clip("-f", "lavfi", "-i", "sine=duration=2", "-movflags", "+faststart", name=name, frames=50)
    ).read_bytes()
    Path(name).write_bytes(data[: int(fraction * len(data))])
    assert "damaged video" in refused("sobel", name)


def test_tags_need_not_be_utf8(cnn, create_clip):
    file = Path(create_clip("-metadata", "title=cafe"))
    file.write_bytes(file.read_bytes().replace(b"cafe", b"caf\xe9"))
    assert "frames" in cnn("sobel", file).stderr


def test_ffmpeg_limitations_are_input_errors(refused, create_clip):
    assert "in.mp4: frame 0: its color space" in refused("pool", create_clip("-colorspace", "ycgco"))
    np.save("wide.npy", np.ones((4, 17_000)))
    assert "16,384 pixels a side" in refused("sobel", "wide.npy", "-o", "out.mp4")


@pytest.mark.parametrize("space", ["bt709", "smpte170m"])
@pytest.mark.parametrize(
    "options",
    [
        {"kernel": "sharpen", "border": "edge"},  # beside a black border, it would clip
        {"kernel": "gaussian:2", "border": "reflect"},
        {"kernel": [[0, 0, 0, 1]], "dilation": 3},
    ],
)
@pytest.mark.sampled(2)
def test_filter_on_yuv_planes_matches_filter_on_rgb(ffmpeg, tmp_path, space, options):
    from cnncli.io.video.writer import pack_planes

    # Low contrast avoids clipping, in which the two methods differ.
    low_contrast = (
        f"scale=160:120,lutrgb=r=val/2+64:g=val/2+64:b=val/2+64,scale=out_color_matrix={space},format=yuv420p"
    )
    ffmpeg(
        "-i",
        SAMPLES / "astronaut.jpg",
        "-vf",
        low_contrast,
        "-colorspace",
        space,
        video := tmp_path / "v.mp4",
    )
    frame = next(Reader().open_video(str(video)).frames)
    operation = correlate.build(CorrelateOptions(**options))
    actual = pack_planes(operation.create_plane_filter()(frame.planes())).to_ndarray().astype(int)
    # FFmpeg's default conversion to RGB rounds down by about a level.
    accurate = "scale=flags=neighbor+accurate_rnd+full_chroma_int"
    rgb = np.frombuffer(
        ffmpeg("-i", video, "-vf", accurate, "-f", "rawvideo", "-pix_fmt", "rgb24", "-"), np.uint8
    )
    sums = cnncli.correlate(rgb.reshape(120, 160, 3), **options)
    expected = to_video_frame(
        RenderedImage(Strips.from_array(np.rint(sums).clip(0, 255).astype(np.uint8)))
    ).to_ndarray()
    assert abs(actual - expected).mean() < 0.8 and np.percentile(abs(actual - expected), 95) <= 2

    cnncli.run("correlate", video, tmp_path / "o.mp4", **options)
    (tmp_path / "actual.yuv").write_bytes(actual.astype(np.uint8).tobytes())
    ffmpeg("-s", "160x120", "-i", tmp_path / "actual.yuv", "-preset", "veryfast", tmp_path / "ffmpeg.mp4")
    with av.open(tmp_path / "o.mp4") as ours, av.open(tmp_path / "ffmpeg.mp4") as theirs:
        loss, reference_loss = (
            abs(next(container.decode()).to_ndarray() - actual).mean() for container in (ours, theirs)
        )
    assert loss < 1.15 * reference_loss


def test_sharpened_planes_stay_in_the_legal_range():
    from cnncli.core.planes import Planes

    noise = np.random.default_rng(0).integers(16, 236, (3, 32, 32), np.uint8)
    planes = Planes(noise[0], *noise[1:, :16, :16], is_bt601=False)
    actual = correlate.build(CorrelateOptions(kernel="sharpen")).create_plane_filter()(planes)
    assert [(plane.min(), plane.max()) for plane in actual[:3]] == [(16, 235), (16, 240), (16, 240)]
