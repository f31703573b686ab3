import io
import json
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from conftest import NUMPY_MODES, SAMPLES, format_matrix
from PIL import Image, ImageCms
from scipy import ndimage, signal

import cnncli
from cnncli.core import strips
from cnncli.filters import correlation
from cnncli.filters.kernels import KERNELS

CAT, MATRIX, KERNEL = (SAMPLES / name for name in ("cat.jpg", "matrix.txt", "kernel.txt"))
ACTIVATIONS = {
    "none": lambda x: x,
    "relu": lambda x: x.relu(),
    "sigmoid": lambda x: x.sigmoid(),
    "step": lambda x: x > 0,
}


def correlate_with_torch(image, kernel, padding, border, stride, dilation, bias, activation):
    torch = pytest.importorskip("torch")
    extent = (np.array(kernel.shape[-2:]) - 1) * dilation
    sides = {
        "same": [(r // 2, r - r // 2) for r in extent],
        "valid": [(0, 0)] * 2,
        "full": [(r, r) for r in extent],
    }
    widths = sides[padding] if isinstance(padding, str) else [(p, p) for p in padding]
    padded = np.pad(np.atleast_3d(image).astype(float), [*widths, (0, 0)], NUMPY_MODES[border])
    if any(padded.shape[:2] <= extent):
        return None
    planes = torch.from_numpy(padded).permute(2, 0, 1)
    batch, weights = (planes[None], kernel) if kernel.ndim == 4 else (planes[:, None], kernel[None, None])
    sums = torch.nn.functional.conv2d(
        batch, torch.tensor(weights.astype(float)), torch.tensor(bias), stride, 0, dilation
    )
    result = ACTIVATIONS[activation](sums).flatten(0, 1).permute(1, 2, 0).numpy()
    return result[..., 0] if result.shape[2] == 1 else result


@pytest.mark.parametrize("seed", range(400))
def test_agrees_with_torch(seed, monkeypatch):
    """Integer results must be exact with every method."""
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(strips, "STRIP_VALUES", int(rng.integers(1, 600)))
    monkeypatch.setattr(correlation, "UNROLLED_VALUES", int(rng.integers(1, 3000)))
    channels = [(), (2,), (3,), (6,)][rng.integers(4)]
    image = rng.integers(0, 256, (*rng.choice([1, 2, 9, 30, 57], 2), *channels)).astype(
        rng.choice(["u1", "f4", "f8"])
    )
    size, filters = rng.choice([1, 2, 3, 4, 9, 24, 25], 2), int(rng.choice([1, 4]))
    kernel = [
        rng.integers(-4, 5, size),
        np.outer(rng.integers(-3, 4, size[0]), rng.integers(-3, 4, size[1])),
        rng.integers(-4, 5, (filters, *(channels or [1]), *size)),
    ][seed % 3]
    is_integer = seed % 4 > 0
    kernel = kernel if is_integer else kernel / 997
    options = {
        "padding": ["same", "valid", "full", tuple(rng.integers(0, 12, 2).tolist())][rng.integers(4)],
        "border": str(rng.choice(list(NUMPY_MODES))),
        "stride": tuple(rng.choice([1, 1, 2, 5], 2).tolist()),
        "dilation": tuple(rng.choice([1, 1, 2, 8], 2).tolist()) if size.max() < 20 else (1, 1 + seed % 2),
        "bias": rng.integers(-9, 9, filters if kernel.ndim == 4 else 1).astype(float),
        "activation": str(rng.choice(list(ACTIVATIONS) if is_integer else ["none", "relu", "sigmoid"])),
    }
    expected = correlate_with_torch(image, kernel, **options)
    if expected is None:
        with pytest.raises(cnncli.InputError, match="padded input"):
            cnncli.correlate(image, kernel, **options)
        return
    tolerance = (
        1e-6 * (options["activation"] == "sigmoid") if is_integer else 1e-6 * (255 * np.abs(kernel).sum() + 9)
    )
    for result in (
        cnncli.correlate(image, kernel, **options),
        cnncli.convolve(image, kernel[..., ::-1, ::-1], **options),
    ):
        assert result.shape == expected.shape
        np.testing.assert_allclose(result, expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize("seed", range(30))
def test_agrees_with_scipy(seed):
    rng = np.random.default_rng(seed)
    image, kernel = rng.normal(size=rng.integers(26, 50, 2)), rng.normal(size=2 * rng.integers(0, 13, 2) + 1)
    for border, mode in {"zero": "constant", "edge": "nearest", "reflect": "mirror", "wrap": "wrap"}.items():
        expected = ndimage.convolve(image, kernel, mode=mode)
        np.testing.assert_allclose(cnncli.convolve(image, kernel, border=border), expected, atol=1e-9, rtol=0)
    expected = signal.convolve2d(image, kernel[1:] if len(kernel) > 1 else kernel)
    result = cnncli.convolve(image, kernel[1:] if len(kernel) > 1 else kernel, padding="full")
    np.testing.assert_allclose(result, expected, atol=1e-9, rtol=0)


@pytest.mark.parametrize("seed", range(150))
def test_pooling_agrees_with_torch(seed, monkeypatch):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(strips, "STRIP_VALUES", int(rng.integers(1, 300)))
    dtype = str(rng.choice(["u1", "f4", "f8"]))
    image = rng.integers(
        0 if dtype == "u1" else -255, 99, (*rng.integers(13, 40, 2), rng.choice([2, 3, 7]))
    ).astype(dtype)
    window, stride = (tuple(rng.integers(1, top, 2).tolist()) for top in (14, 6))
    padding = tuple(int(rng.integers(size // 2 + 1)) for size in window)
    planes = torch.from_numpy(image.astype(float)).permute(2, 0, 1)
    for mode, expected in {
        "max": torch.nn.functional.max_pool2d(planes, window, stride, padding),
        "avg": torch.nn.functional.avg_pool2d(planes, window, stride, padding),
        "sum": torch.nn.functional.avg_pool2d(planes, window, stride, padding, divisor_override=1),
    }.items():
        result = cnncli.pool(image, mode=mode, window=window, stride=stride, padding=padding)
        np.testing.assert_allclose(result, expected.permute(1, 2, 0), rtol=1e-7, atol=0)


@pytest.mark.parametrize("outlier", [np.nan, np.inf, -3e38])
def test_outlier_affects_only_its_windows_with_a_large_kernel(outlier):
    rng = np.random.default_rng(0)
    image, kernel = rng.random((90, 90), np.float32), rng.random((25, 25)) / 625
    expected = ndimage.correlate(image.astype(float), kernel, mode="constant")
    image[0, 0] = outlier
    np.testing.assert_allclose(cnncli.correlate(image, kernel)[13:], expected[13:], atol=1e-6, rtol=0)


@pytest.mark.parametrize(
    ("matrix", "arguments", "expected"),
    [
        ("1 2 3; 4 5 6; 7 8 9", ["convolve", "-k", KERNEL], "-13 -28 -27; -18 -36 -30; 13 28 27"),
        (
            "1 2 3; 4 5 6; 7 8 9",
            ["correlate", "-k", "-1 -2 -3; 0 0 0; 1 2 3"],
            "23 32 17; 30 36 18; -23 -32 -17",
        ),
        ("0 0 1 0 0", ["correlate", "-k", "1 2"], "0 2 1 0 0"),
        ("0 3 6 9", ["correlate", "-k", "1 1 1", "--normalize"], "1 3 6 5"),
        ("9 9 9; 9 9 9; 9 9 9", ["correlate", "-k", "box"], "4 6 4; 6 9 6; 4 6 4"),
        ("100.1 100", ["correlate", "-k", "1 -1", "--padding", "valid"], "0.1"),
        ("1 1", ["correlate", "-k", ".1 .2", "--bias", "-.3", "--activation", "step"], "0 0"),
        ("16777217 1", ["correlate", "-k", "3"], "50331651 3"),
        ("1 2", ["correlate", "-k", "[[[[1]]], [[[2]]]]", "--bias", "0,10"], "1 2; ; 12 14"),
        ("1 1 2 4; 5 6 7 8; 3 2 1 0; 1 2 3 4", ["pool"], "6 8; 3 4"),
        ("1 1 2 4; 5 6 7 8; 3 2 1 0; 1 2 3 4", ["pool", "--mode", "avg"], "3.25 5.25; 2 2"),
        ("-1 -2; -3 -4", ["pool", "--padding", "1"], "-1 -2; -3 -4"),
        ("1 2 3 4", ["pool", "--mode", "sum", "--window", "1x2"], "3 7"),
    ],
)
def test_matrices(cnn, matrix, arguments, expected):
    assert cnn(*arguments, stdin=format_matrix(matrix)).matrix == expected


def test_perceptrons_compute_and_and_xor(cnn):
    layer = ("correlate", "--padding", "valid", "--activation", "step")
    table = SAMPLES / "truth-table.txt"
    assert cnn(*layer, table, "-k", "1 1", "--bias", "-1.5").matrix == "0; 0; 0; 1"
    hidden = cnn(*layer, table, "-k", "[[[[1,1]]],[[[1,1]]]]", "--bias", "-0.5,-1.5", "--format", "npy")
    assert cnn(*layer, "-k", "[[[[1]],[[-1]]]]", "--format", "txt", stdin=hidden.bytes).matrix == "0; 1; 1; 0"


def test_pipes_preserve_values(cnn):
    thirds = cnn("correlate", "-k", "1/3", stdin="1 2 4")
    assert cnn("correlate", "-k", "3", stdin=thirds.bytes).matrix == "1 2 4"
    exact = cnncli.pool(cnncli.sobel(cnncli.read_image(CAT, grey=True)))
    for format, tolerance in (("npy", 0), ("png", np.abs(exact).max() / 200)):
        derivative = cnn("sobel", "--format", format, stdin=CAT.read_bytes())
        pooled = np.load(io.BytesIO(cnn("pool", "--format", "npy", stdin=derivative.bytes).bytes))
        np.testing.assert_allclose(pooled, exact, atol=tolerance, rtol=0)


def test_blur_preserves_bit_depth_and_icc_profile(cnn):
    image_16_bit = np.random.default_rng(0).integers(0, 65536, (8, 9, 3), np.uint16)
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    tifffile.imwrite("deep.tif", image_16_bit, iccprofile=profile)
    expected = ndimage.uniform_filter(image_16_bit.astype(float), (3, 3, 1), mode="constant")
    for name in ("out.png", "out.tif"):
        cnn("correlate", "deep.tif", "-k", "box", "-o", name)
        assert imagecodecs.imread(name).dtype == np.uint16
        np.testing.assert_allclose(imagecodecs.imread(name), expected, atol=0.52, rtol=0)
        assert Image.open(name).info["icc_profile"] == profile


def test_signed_color_has_zero_at_mid_gray(cnn):
    Image.fromarray(np.array([[[0, 50, 9], [50, 0, 9]]], np.uint8)).save("in.png")
    cnn("correlate", "in.png", "-k", "-1 1", "--padding", "valid")
    assert np.asarray(Image.open("in.correlate.png")).tolist() == [[[254, 0, 127]]]


@pytest.mark.parametrize("filters", [3, 5])
def test_many_channels_make_a_contact_sheet_that_reads_back(cnn, filters):
    np.save("layer.npy", np.random.default_rng(0).normal(size=(filters, 3, 3, 3)))
    for name in ("out.png", "out.npy", "out.tif"):
        cnn("correlate", CAT, "-k", "layer.npy", "--stride", "4", "-o", name)
    exact = np.load("out.npy")
    assert exact.shape == (75, 113, filters)
    assert Image.open("out.png").size == ({3: 2, 5: 3}[filters] * 114 - 1, 151)
    np.testing.assert_allclose(cnncli.read_image("out.png"), exact, atol=np.abs(exact).max() / 250, rtol=0)
    np.testing.assert_array_equal(cnncli.read_image("out.tif"), exact)


@pytest.mark.parametrize("name", [*KERNELS, "gaussian:0.6", "box:4"])
def test_printed_kernel_round_trips(cnn, name):
    Path("printed.txt").write_bytes(cnn("kernels", name).bytes)
    np.testing.assert_allclose(
        cnncli.correlate(np.eye(9), np.loadtxt("printed.txt", ndmin=2)),
        cnncli.correlate(np.eye(9), name),
        atol=1e-14,
    )


def test_named_kernels_agree_with_scipy():
    image = np.random.default_rng(0).random((30, 30))
    for name, expected in {
        "gaussian:2.5": ndimage.gaussian_filter(image, 2.5, mode="wrap"),
        "box:5": ndimage.uniform_filter(image, 5, mode="wrap"),
        "laplacian": ndimage.laplace(image, mode="wrap"),
        "sobel-x": ndimage.sobel(image, 1, mode="wrap"),
        "prewitt-y": ndimage.prewitt(image, 0, mode="wrap"),
    }.items():
        np.testing.assert_allclose(cnncli.correlate(image, name, border="wrap"), expected, atol=1e-11, rtol=0)


def test_json_kernels(cnn, refused):
    for content in ([[1, 2]], {"name": "mine", "kernel": [[1, 2]]}):
        Path("k.json").write_text(json.dumps(content, indent=2))
        assert cnn("correlate", "-k", "k.json", stdin="0 1 0").matrix == "2 1 0"
    Path("k.json").write_text('{"kernel": [[1, 2]], "divisor": 3}')
    assert "no other numbers" in refused("correlate", MATRIX, "-k", "k.json")


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("correlate -k box:5 --padding valid", 1, "covers 5x5 cells, but the padded input has only 3x3"),
        ("correlate -k box --stride 0", 2, "stride is 0"),
        ("correlate -k box --dilation -1", 2, "--dilation"),
        ("correlate -k 1,nan", 2, "NaN"),
        ("correlate -k laplacian --normalize", 2, "sum, which is zero"),
        ("correlate -k .1,.2,-.3 --normalize", 2, "sum, which is zero"),
        ("correlate -k gausian", 2, "Did you mean gaussian"),
        ("correlate -k gone.txt", 1, "no such kernel file"),
        ("correlate -k 1,2;3", 2, "row 2 has 1"),
        ("correlate -k __import__('os')", 2, "--kernel"),
        ("correlate -k box --bias 1,2", 2, "bias"),
        ("correlate -k [[[[1]],[[2]]]]", 1, "kernel takes 2"),
        ("correlate -k [[[1]]]", 2, "N x C x kh x kw"),
        ("correlate -k box:99999", 2, "2001"),
        ("correlate -k box --padding 999999", 1, "500,000,000"),
        ("correlate -k box --dilation 999999", 1, "500,000,000"),
        ("correlate", 2, "--kernel"),
        ("pool --window 4", 1, "covers 4x4"),
        ("pool --window 0", 2, "window is 0"),
        ("pool --padding 2", 2, "smaller than the window"),
        ("pool --explain 1,0", 2, "from 0,0 to 0,0"),
    ],
)
def test_error_messages(refused, arguments, status, message):
    assert message in refused(*arguments.split(), MATRIX, status=status)


@pytest.mark.parametrize("kernel", [[[0.1, 0.2, -0.3]], [[-0.1, -0.2, 0.3]], [[[[0.1, 0.2, -0.3]]]]])
@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_decimal_weights_that_cancel_leave_a_flat_image_at_zero(kernel, dtype):
    assert not cnncli.correlate(np.full((40, 41), 77, dtype), kernel, border="edge").any()
