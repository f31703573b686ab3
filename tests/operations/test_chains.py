"""A chain with `then` equals a shell pipeline with --format npy."""

import io
import json
import random
import shlex
import subprocess
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import tifffile
from conftest import COMMAND, SAMPLES, list_files, save_images
from in_process import run, run_piped
from onnx_models import PLAIN, save_pointwise_model
from PIL import Image
from scipy import ndimage

from cnncli.core import strips

CAT = SAMPLES / "cat.jpg"


def generate_random_stage(rng):
    border = f"--border {rng.choice(['zero', 'edge', 'reflect', 'wrap'])}"
    kernel = rng.choice(
        ["gaussian:1.3", "sharpen", "laplacian", "box:4", "'0.1 0.2 -0.3'", "identity", "big.npy"]
    )
    return rng.choice(
        [
            f"sobel --axis y --sigma {rng.choice([0, 1])} {border}",
            f"gradient-magnitude --operator prewitt {border}",
            f"convolve -k {kernel} {border}",
            f"convolve -k {kernel} {border} --stride 2x1 --dilation 2",
            f"correlate -k {kernel} --gray --bias 0.1 --activation {rng.choice(['relu', 'sigmoid'])}",
            "correlate -k layer.npy --gray",
            f"pool --mode {rng.choice(['max', 'avg', 'sum'])} -k 3 -s {rng.choice([1, 2])} -p 1",
            rng.choice(["edges", "edges --threshold 9"]),
            rng.choice(["segment -m s.onnx", "segment -m s.onnx --classes 1", "depth -m d.onnx"]),
        ]
    )


def generate_random_input(rng, numpy_rng):
    photo = np.asarray(Image.open(CAT).resize((rng.randint(20, 70), rng.randint(20, 70))))
    name = rng.choice(["in.png", "in.jpg", "16.tif", "int.tif", "in.npy", "in.txt"])
    if name == "in.txt":
        np.savetxt(name, numpy_rng.normal(size=photo.shape[:2]).round(2))
    elif name == "in.npy":
        np.save(name, photo / 900)
    elif name.endswith(".tif"):
        wide_pixels = (
            photo.astype(np.uint16) * 4 if name == "16.tif" else photo.astype(np.int32) * 999_999 - 7
        )
        tifffile.imwrite(name, wide_pixels, photometric="rgb")
    else:
        Image.fromarray(photo).save(name)
    return name


def generate_random_chain(seed):
    rng, numpy_rng = random.Random(seed), np.random.default_rng(seed)
    np.save("layer.npy", numpy_rng.normal(size=(3, 1, 3, 3)))
    np.save("big.npy", numpy_rng.normal(size=(21, 21)))
    save_pointwise_model("s", np.diag([1, 1.3, 1.7]), PLAIN)
    save_pointwise_model("d", [1, 2, 3], PLAIN + 'output = "depth"')
    source = generate_random_input(rng, numpy_rng)
    return source, [generate_random_stage(rng) for _ in range(rng.randint(2, 5))]


@pytest.mark.parametrize("seed", range(150))
@pytest.mark.sampled(30)
def test_random_chains_equal_the_pipe(seed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(strips, "STRIP_VALUES", random.Random(seed).choice([1, 300, 2000, 1 << 18]))
    source, stages = generate_random_chain(seed)
    data = run_piped(*shlex.split(stages[0]), source, "--format", "npy")
    for stage in stages[1:-1]:
        data = run_piped(*shlex.split(stage), "--format", "npy", stdin=data)
    for format in ("npy", "png"):
        chained = run_piped(
            *shlex.split(" then ".join(stages)), source, "--format", format, "-j", 1 + seed % 3
        )
        assert chained == run_piped(*shlex.split(stages[-1]), "--format", format, stdin=data)


@pytest.mark.parametrize("seed", range(150, 156))
@pytest.mark.sampled(3)
def test_random_chains_equal_the_shells_pipe(cnn, seed):
    source, stages = generate_random_chain(seed)
    stages[0] += f" {source}"
    pipeline = " | ".join(f"{shlex.join(COMMAND)} {stage} --format npy -o -" for stage in stages)
    expected = subprocess.check_output(["bash", "-o", "pipefail", "-c", pipeline])
    cnn(*shlex.split(" then ".join(stages)), "-o", "out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), np.load(io.BytesIO(expected)), strict=True)


def test_a_chain_agrees_with_scipy(cnn):
    Image.open(CAT).save("in.png")
    cnn("convolve", "in.png", "-k", "gaussian:2", "then", "sobel", "then", "pool", "--format", "npy")
    blurred = ndimage.gaussian_filter(np.asarray(Image.open("in.png"), float), (2, 2, 0), mode="constant")
    derivative = ndimage.sobel(blurred @ [0.299, 0.587, 0.114], 1, mode="nearest") / 4
    expected = derivative[:, :450].reshape(150, 2, 225, 2).max(axis=(1, 3))
    np.testing.assert_allclose(np.load("in.pool.npy"), expected, atol=2e-4)


@pytest.mark.parametrize("last", ["pool", "pool -k 200", "convolve -k box --border wrap --stride 4"])
def test_no_whole_image_is_held_between_filters(tmp_path, last):
    Image.new("RGB", (1000, 12_000)).save(tmp_path / "in.jpg")  # 36 MB, and 144 MB once blurred
    tracemalloc.start()
    chain = f"convolve {tmp_path}/in.jpg -k gaussian:2 then convolve -k sharpen then {last} -j 2"
    run(*chain.split(), "-o", tmp_path / "out.png")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 36e6 < peak < 36e6 + 144e6 / 2


def test_inputs_and_shared_options_are_accepted_in_any_stage(cnn):
    save_images("d/sub/a.png", "b.png")
    cnn("sobel", "d", "--cmap", "gray", "then", "pool", "-k", "3")
    cnn("sobel", "-o", "then", "then", "pool", "-k", "3", "--cmap", "gray", "d")
    assert list_files("d.pool") == [".cnn.json", "sub/a.png"]
    assert Path("then/sub/a.png").read_bytes() == Path("d.pool/sub/a.png").read_bytes()
    lines = cnn("sobel", "b.png", "--json", "then", "pool", "./then", "-qo", "out").text.splitlines()
    assert [json.loads(line)["output"] for line in lines] == ["out/b.png", "out/sub/a.png"]


def test_chain_resumes_only_with_the_same_stages(cnn, refused):
    save_images("d/a.png")
    chain = "sobel", "d", "then", "pool"
    cnn(*chain)
    assert "kept" in cnn(*chain, "--resume").stderr
    assert "was sobel then pool" in refused("pool", "d", "--resume", status=2)
    assert "stage 1's axis was x" in refused("sobel", "--axis", "y", *chain[1:], "--resume", status=2)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("sobel then", "nothing follows"),
        ("sobel then shapes vgg16", "not by 'shapes'"),
        ("sobel then pol", "./then"),
        ("sobel then pool --axis y", "cnn pool --help"),
        ("sobel -o a.png then pool -o b.png", "whole chain"),
        ("classify -m lenet5 then pool", "pool cannot follow"),
        ("sobel -o a.png then classify -m lenet5", "only --view figure"),
        ("pool --explain 0,0 then sobel", "last stage"),
        ("sobel --view overlay then pool", "segment"),
    ],
)
def test_invalid_chains(refused, line, message):
    assert message in refused(*line.split(), stdin="1 2; 3 4", status=2)


def test_explain_and_classify_end_a_chain(cnn):
    assert "max(2, 2, 2, 2) = 2" in cnn("sobel", "then", "pool", "--explain", "0,0", stdin="1 3; 2 4").text
    model = save_pointwise_model("m", np.eye(3), PLAIN.replace("8, 12", "1, 1"))
    rows = cnn(
        "pool", CAT, "--format", "csv", "then", "classify", "-m", model, "--top", "1"
    ).text.splitlines()
    assert (rows[0], rows[1].split(",")[1]) == ("input,label,probability", "class 0")


def test_view_applies_to_the_whole_chain(cnn):
    model = save_pointwise_model("m", np.diag([1, 1.3, 1.7]), PLAIN)
    cnn("segment", CAT, "-m", model, "--view", "overlay", "then", "pool", "-o", "after.png")
    cnn("pool", CAT, "--view", "overlay", "then", "segment", "-m", model, "-o", "before.png")
    after, before = (np.asarray(Image.open(name), int) for name in ("after.png", "before.png"))
    assert after.shape == before.shape == (150, 225, 3)
    assert np.median(abs(after - before)) < 9
