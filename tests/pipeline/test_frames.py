"""Frames keep their indices, timestamps and pixel values."""

import json
import os
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
import tifffile
from conftest import encode_image, list_files, save_images
from onnx_models import PLAIN, save_pointwise_model
from PIL import Image


@pytest.fixture
def create_clip(cnn, ffmpeg):
    def create(*options, rate="5"):
        ffmpeg("-f", "lavfi", "-i", f"testsrc=size=64x48:rate={rate}", *options, "-frames:v", 10, "v.mp4")
        return "v.mp4"

    return create


def decode_video(path):
    """Return the frames' timestamps and their mean pixel values."""
    with av.open(path) as video:
        frames = [
            (frame.pts * frame.time_base, frame.to_ndarray(format="rgb24").mean())
            for frame in video.decode(video=0)
        ]
    return [time for time, _ in frames], [level for _, level in frames]


def parse_lines(run):
    return [json.loads(line) for line in run.text.splitlines()]


def create_uniform_image(level):
    return Image.new("L", (16, 16), level)


@pytest.mark.parametrize("format", ["png", "pnm", "npy"])
@pytest.mark.parametrize(
    ("rate", "options"),
    [
        ("5", []),
        ("24000/1001", []),
        ("30", ["-vf", "setpts='PTS+gte(N,5)*2/TB'", "-fps_mode", "passthrough"]),
    ],
)
def test_a_video_through_a_pipe_keeps_its_times_and_levels(cnn, create_clip, format, rate, options):
    frames = cnn(
        "convolve", create_clip(*options, rate=rate), "-k", "identity", "-o", "-", "--format", format
    ).bytes
    cnn("pool", "--mode", "avg", "-o", "o.mp4", stdin=cnn("pool", "-k", "1", stdin=frames).bytes)
    assert decode_video("o.mp4")[0] == decode_video("v.mp4")[0]
    np.testing.assert_allclose(decode_video("o.mp4")[1], decode_video("v.mp4")[1], atol=2)
    cnn("pool", "-o", "fast.mp4", "--fps", "50", stdin=frames)
    assert decode_video("fast.mp4")[0] == [Fraction(number, 50) for number in range(10)]


def test_float_frames_without_metadata_use_a_stable_range(cnn):
    ramp = np.linspace(0, 1, 256, dtype=np.float32).reshape(16, 16)
    cnn(
        "pool",
        "-k",
        "1",
        "-o",
        "o.mp4",
        stdin=b"".join(encode_image(ramp * peak, "npy") for peak in (126, 10, 0.5)),
    )
    np.testing.assert_allclose(decode_video("o.mp4")[1], [63, 5, 0], atol=2)


def test_16_bit_tiff_stack_does_not_flicker(cnn):
    ramp = np.linspace(0, 1, 256).reshape(16, 16)
    tifffile.imwrite(
        "in.tif", np.uint16([ramp * peak for peak in (4000, 800, 200)]), photometric="minisblack"
    )
    cnn("pool", "-k", "1", "in.tif", "-o", "o.mp4")
    np.testing.assert_allclose(decode_video("o.mp4")[1], np.array([2000, 400, 100]) / 4095 * 255, atol=2)


def test_chain_keeps_timestamps_and_audio(cnn, create_clip):
    create_clip("-f", "lavfi", "-i", "sine=duration=2")
    cnn("convolve", "v.mp4", "-k", "gaussian:2", "--audio", "then", "sobel", "then", "pool")
    assert decode_video("v.pool.mp4")[0] == decode_video("v.mp4")[0]
    with av.open("v.pool.mp4") as video:
        assert len(video.streams.audio) == 1


def test_every_nth_frame_has_its_own_number_and_time(cnn, create_clip, refused):
    cnn("sobel", create_clip(), "-o", "out/")
    expected_pixels = Image.open("out/000006.png").tobytes()
    Path("out/000004.png").write_text("corrected")
    cnn("sobel", "v.mp4", "-o", "out/", "--every", "3")
    assert list_files("out") == [".cnn.json", *(f"00000{number}.png" for number in (0, 3, 4, 6, 9))]
    assert Image.open("out/000006.png").tobytes() == expected_pixels
    assert "every was 3" in refused("sobel", "v.mp4", "-o", "out/", "--resume", status=2)

    cnn("sobel", "v.mp4", "--every", "7", "-o", "o.mp4")
    assert decode_video("o.mp4")[0] == [0, Fraction(7, 5)]
    with av.open("o.mp4") as video:
        assert video.duration == 2_000_000
    cnn(
        "pool",
        "--every",
        "2",
        "-o",
        "s/",
        stdin=b"".join(encode_image(create_uniform_image(level), "PPM") for level in range(5)),
    )
    assert [Image.open(f"s/{name}").getpixel((0, 0)) for name in list_files("s")[1:]] == [0, 2, 4]
    cnn("pool", "s", "-o", "s.mp4")
    assert decode_video("s.mp4")[0] == [0, Fraction(2, 25), Fraction(4, 25)]
    save_images("d/a.png")
    assert "--every" in refused("sobel", "d", "--every", "2", status=2)


def test_model_prints_one_json_line_per_frame(cnn, create_clip):
    model = save_pointwise_model("m", np.eye(3), PLAIN)
    lines = parse_lines(cnn("segment", create_clip(), "-m", model, "-o", "masks/", "--json"))
    assert [(line["frame"], line["time"]) for line in lines] == [(number, number / 5) for number in range(10)]
    for line in lines:
        ids = np.asarray(Image.open(line["output"]))
        assert {entry["id"]: entry["share"] for entry in line["classes"]} == {
            id: (ids == id).mean() for id in np.unique(ids)
        }
    os.remove("masks/000003.png")
    resumed_lines = parse_lines(cnn("segment", "v.mp4", "-m", model, "-o", "masks/", "--json", "--resume"))
    assert [line.get("kept", False) for line in resumed_lines] == [number != 3 for number in range(10)]
    assert resumed_lines[3] == lines[3]

    video_lines = parse_lines(cnn("segment", "v.mp4", "-m", model, "--json", "--every", "4"))
    assert [(line["frame"], line["classes"]) for line in video_lines] == [
        (n, lines[n]["classes"]) for n in (0, 4, 8)
    ]
    classifier = save_pointwise_model("c", np.eye(3), PLAIN.replace("8, 12", "1, 1"))
    classified_lines = parse_lines(cnn("classify", "v.mp4", "-m", classifier, "--json", "--every", "4"))
    assert [(line["frame"], line["time"]) for line in classified_lines] == [(0, 0), (4, 0.8), (8, 1.6)]
    assert [line["frames"] for line in parse_lines(cnn("sobel", "v.mp4", "--json"))] == [10]


def test_inputs_are_sorted_naturally(cnn):
    names = ["d/a2/frame9.png", "d/a10/frame1.png", "d/frame2.png", "d/frame010.png", "d/frame11.png"]
    save_images(*names)
    assert [line["input"] for line in parse_lines(cnn("pool", "d", "--json"))] == names


def test_a_directory_becomes_a_video(cnn, refused):
    os.mkdir("d")
    for number in range(12):
        create_uniform_image(20 * number).save(f"d/frame{number}.png")
    for inputs in (["d"], sorted(map(str, Path("d").iterdir()))):
        cnn("pool", *inputs, "-o", "o.mp4", "--fps", "4")
        times, levels = decode_video("o.mp4")
        assert times == [Fraction(number, 4) for number in range(12)]
        np.testing.assert_allclose(levels, 20 * np.arange(12), atol=2)
    cnn("pool", "--files-from", "-", "-o", "o.mp4", stdin="d/frame9.png\nd/frame1.png")
    assert decode_video("o.mp4") == ([0, Fraction(1, 25)], pytest.approx([180, 20], abs=2))
    Path("d/frame5.png").write_bytes(Path("d/frame5.png").read_bytes()[:60])
    assert "frame5.png: damaged" in cnn("pool", "d", "-o", "gap.mp4", "--fps", "4", status=1).stderr
    assert decode_video("gap.mp4")[0] == [Fraction(number, 4) for number in range(12) if number != 5]


def test_directory_of_written_frames_keeps_their_timestamps(cnn, create_clip):
    cnn("sobel", create_clip(), "-o", "frames/", "--every", "2")
    cnn("pool", "frames", "-o", "pooled/")
    os.remove("pooled/000000.png")
    cnn("pool", "pooled", "-o", "o.mp4")
    assert decode_video("o.mp4")[0] == [Fraction(2 * number, 5) for number in range(4)]


@pytest.mark.parametrize("options", [[], ["--gray"]])
def test_frames_as_text_are_not_one_tall_matrix(cnn, create_clip, refused, options):
    text = cnn("pool", create_clip(), "-k", "16", *options, "--format", "csv", "-o", "-").bytes
    assert "or frames" in refused("pool", stdin=text)
