"""Limits are checked before any large allocation, so these tests run under a memory cap."""

import io
import os
import resource
import struct
from pathlib import Path

import numpy as np
import pytest
from conftest import SAMPLES, encode_png_chunk
from PIL import Image

CAT = SAMPLES / "cat.jpg"


def limit_memory():
    resource.setrlimit(resource.RLIMIT_DATA, (700 << 20,) * 2)


def encode_png_header(width, height):
    header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return (
        b"\x89PNG\r\n\x1a\n"
        + encode_png_chunk(b"IHDR", header)
        + encode_png_chunk(b"IDAT", b"")
        + encode_png_chunk(b"IEND", b"")
    )


def encode_npy_header(shape):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
    return file.getvalue()


@pytest.mark.parametrize(
    ("header", "size", "message"),
    [
        (encode_png_header(30_000, 30_000), 100, "--max-pixels"),
        (encode_npy_header((30_000, 30_000)), 3_600_000_128, "--max-pixels"),
        (b"1 2 3\n" * 1000, 2 << 30, "64 MB"),
        (b"PK\x03\x04", 2 << 30, "ZIP"),
    ],
    ids=["png", "npy", "text", "zip"],
)
def test_large_inputs(cnn, header, size, message):
    Path("large").write_bytes(header)
    os.truncate("large", size)  # sparse
    assert message in cnn("sobel", "large", status=1, preexec_fn=limit_memory).stderr


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("correlate -k box --padding 20000", 1, "500,000,000 pixels"),
        ("correlate -k box --dilation 20000", 1, "500,000,000 pixels"),
        ("correlate -k box:2002", 2, "2001"),
        ("correlate -k wide.npy", 1, "2,000,000,000"),
        ("sobel --sigma 251", 2, "250"),
        ("segment --size 5000", 1, "16,777,216 pixels"),
        ("sobel --max-pixels 1000", 1, "1,000 pixels"),
    ],
)
def test_large_requests(refused, arguments, status, message):
    np.save("wide.npy", np.ones((20_000, 3, 1, 1), np.float32))
    assert message in refused(*arguments.split(), CAT, status=status, preexec_fn=limit_memory)


def test_too_many_layers(refused):
    Path("deep.txt").write_text("relu\n" * 10_001)
    assert "10,000 layers" in refused(
        "shapes", "deep.txt", "--input", "1x1x1", status=2, preexec_fn=limit_memory
    )


@pytest.mark.slow
def test_a_200_megapixel_photo_is_within_the_limits_and_the_cap(cnn):
    Image.open(CAT).convert("L").resize((16_320, 12_240), Image.Resampling.NEAREST).save("phone.jpg")
    assert "16320x12240" in cnn("gradient-magnitude", "phone.jpg", "-j", "2", preexec_fn=limit_memory).stderr


def test_too_little_memory_is_one_error(refused):
    oversized = CAT.read_bytes().replace(struct.pack(">HH", 300, 451), struct.pack(">HH", 20_000, 20_000), 1)
    Path("phone.jpg").write_bytes(oversized)
    assert "not enough memory" in refused("edges", "phone.jpg", "-j", "2", preexec_fn=limit_memory)
