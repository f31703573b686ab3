import io
import random
import subprocess
from pathlib import Path

import numpy as np
import pytest
from conftest import COMMAND, SAMPLES, encode_image, list_files
from PIL import Image

from cnncli.io.streams import split_frames

PHOTO = Image.open(SAMPLES / "cat.jpg")


def make_step_image(height):
    return Image.fromarray(np.array([[0, 0, height, height]], np.uint8))


def decode_images(data):
    return [np.asarray(Image.open(io.BytesIO(frame))) for frame in split_frames(io.BytesIO(data))]


class ShortReadPipe:
    """A pipe whose reads return a random, small number of bytes."""

    def __init__(self, data, rng):
        self.file, self.rng = io.BytesIO(data), rng

    def read(self, size):
        return self.file.read(min(size, self.rng.choice([1, 2, 7, 300])))


@pytest.mark.parametrize("seed", range(40))
def test_frames_are_split_where_they_were_joined(seed):
    rng = random.Random(seed)
    thumbnail = b"Exif\0\0" + encode_image(PHOTO.resize((8, 8)), "JPEG")
    format, save_options = [
        ("JPEG", [{}, {"progressive": True}, {"restart_marker_rows": 1}, {"comment": thumbnail}]),
        ("PNG", [{}]),
        ("PPM", [{}]),
        ("npy", [{}]),
    ][seed % 4]
    modes = ["L", "RGB", "1", "F", "I;16"] if format in ("PPM", "npy") else ["L", "RGB"]
    frames = [
        encode_image(
            PHOTO.resize((rng.randint(1, 40), rng.randint(1, 40))).convert("L").convert(rng.choice(modes)),
            format,
            **rng.choice(save_options),
        )
        for _ in range(rng.randint(1, 5))
    ]
    pipe = ShortReadPipe(rng.choice([b"", b"\n"]).join(frames), rng)
    ends = []
    for frame, expected in zip(split_frames(pipe), frames, strict=True):
        assert frame == expected
        ends.append(pipe.file.tell())
    assert ends[0] < len(frames[0]) + 300  # it did not wait for the next frame


def test_mpo_attachments_and_trailer_are_not_frames():
    photo = (
        encode_image(PHOTO, "MPO", save_all=True, append_images=[PHOTO.resize((30, 20))])
        + b"\0\0\0\x18ftypmp42 trailer"
    )
    assert [frame.shape for frame in decode_images(photo * 2)] == [(300, 451, 3)] * 2


def test_result_is_written_before_the_next_frame_arrives():
    with subprocess.Popen(
        [*COMMAND, "gradient-magnitude"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        for height in (0, 40, 200):
            process.stdin.write(encode_image(make_step_image(height).convert("RGB"), "PPM"))
            process.stdin.flush()
            assert process.stdout.read(15) == b"P5\n4 1\n255\n" + bytes([0, height, height, 0])
        process.stdin.close()
        assert process.stdout.read() == b""
    assert process.returncode == 0


@pytest.mark.parametrize("format", ["PNG", "npy"])
@pytest.mark.parametrize(
    "command", [["sobel"], ["correlate", "-k", "-1 1"], ["pool", "--window", "1", "--mode", "sum"]]
)
def test_stream_that_starts_with_a_black_frame_does_not_flicker(cnn, format, command):
    frames = [
        np.array([row], np.uint8)
        for row in ([0] * 8, [0, 0, 0, 90, 90, 0, 0, 0], [0, 0, 0, 90, 90, 0, 0, 250])
    ]
    data = b"".join(
        encode_image(frame.astype(float) if format == "npy" else Image.fromarray(frame), format)
        for frame in frames
    )
    black, second, third = decode_images(cnn(*command, "--format", "png", stdin=data).bytes)
    np.testing.assert_array_equal(second[0, :5], third[0, :5])
    assert black[0, 0] == second[0, 0]
    assert np.ptp(second) > 40


def test_arrays_stay_exact_and_a_truncated_frame_is_an_error(cnn):
    data = b"".join(encode_image(np.array([[0, value]]), "npy") for value in (0.25, -7))
    run = cnn("sobel", stdin=data + data[:100], status=1)
    assert [np.load(io.BytesIO(frame)).tolist() for frame in split_frames(io.BytesIO(run.bytes))] == [
        [[0.25] * 2],
        [[-7] * 2],
    ]
    assert "damaged" in run.stderr


def test_a_stream_to_a_directory_or_a_still(cnn):
    data = encode_image(make_step_image(9), "PNG") * 3
    cnn("edges", "-o", "out/", stdin=data)
    assert list_files("out") == [".cnn.json", "000000.png", "000001.png", "000002.png"]
    assert "only the first" in cnn("edges", "-o", "one.png", stdin=data).stderr


@pytest.mark.parametrize("name", ["pages.tif", "moving.gif", "moving.png", "moving.webp"])
def test_pages_are_frames(cnn, name):
    make_step_image(10).save(
        name, save_all=True, append_images=[make_step_image(20), make_step_image(30)], lossless=True
    )
    cnn("sobel", name, "-o", "out/", "--format", "npy")
    assert [np.load(f"out/00000{index}.npy").max() for index in range(3)] == [10, 20, 30]


def test_pipe_from_and_to_imagemagick(cnn, magick):
    edges = cnn("edges", stdin=magick(SAMPLES / "cat.jpg", SAMPLES / "chart.png", "ppm:-")).bytes
    assert magick("-", "-format", "%wx%h %k\n", "info:", stdin=edges) == b"451x300 2\n640x480 2\n"


def test_mixed_formats_and_saved_streams_lose_no_frame(cnn):
    formats = ("JPEG", "PNG", "BMP", "WEBP", "PNG", "PPM", "JPEG")
    data = b"".join(encode_image(make_step_image(9), format) for format in formats) + b"P2 2 1 9\n0 9\n" * 2
    Path("saved").write_bytes(data)
    for source in ("-", "saved"):
        assert "9 frames" in cnn("sobel", source, "-o", f"out{source}/", stdin=data).stderr
    assert "only the first" in cnn("sobel", "saved").stderr


def test_channels_as_text_are_not_misread_as_rows(cnn, refused):
    two = cnn("correlate", "-k", "[[[[1]]], [[[10]]]]", stdin="1 2\n3 4")
    assert "--format npy" in refused("pool", stdin=two.bytes)
    assert cnn("pool", stdin="1 2\n\n3 4\n\n").matrix == "4"


def test_a_shorter_input_leaves_no_old_frames(cnn):
    for count in (4, 2):
        cnn("sobel", "-o", "out/", stdin=encode_image(make_step_image(9), "PNG") * count)
    assert list_files("out") == [".cnn.json", "000000.png", "000001.png"]
