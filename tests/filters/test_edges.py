import io

import numpy as np
import pytest
import tifffile
from conftest import SAMPLES
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

import cnncli


def compute_distance_to(mask):
    return ndimage.distance_transform_edt(~mask)


def find_outline(region):
    return region ^ ndimage.binary_erosion(region, border_value=1)


def draw_disc(height, width):
    rows, columns = np.mgrid[:height, :width]
    return np.hypot(rows - height / 2, columns - width / 2) < height / 3


def test_threshold_applies_to_gradient_magnitude(cnn):
    gray = np.asarray(Image.open(SAMPLES / "astronaut.jpg").convert("L"))
    Image.fromarray(gray).save("gray.png")
    cnn("edges", "gray.png", "--operator", "central", "--border", "zero", "--threshold", "50")
    dx, dy = (ndimage.correlate1d(gray.astype(float), [-1, 0, 1], axis, mode="constant") for axis in (1, 0))
    assert (np.hypot(dx, dy) == 50).any()
    np.testing.assert_array_equal(Image.open("gray.edges.png"), 255 * (np.hypot(dx, dy) > 50))


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (2, 2, 3), (60, 80), (321, 481, 3), (900, 1300, 3)])
@pytest.mark.parametrize("level", [0, 30, 128, 255])
@pytest.mark.parametrize("noise", [0, 1, 3])
def test_flat_images_have_no_edges(shape, level, noise):
    flat = np.random.default_rng(0).normal(level, noise, shape).round().clip(0, 255).astype(np.uint8)
    jpeg = io.BytesIO()
    Image.fromarray(flat).save(jpeg, "JPEG", quality=75)
    assert not cnncli.edges(flat).any()
    assert not cnncli.edges(Image.open(jpeg)).any()


def test_a_ramp_has_no_edges():
    assert not cnncli.edges(np.tile(np.linspace(0, 255, 400), (300, 1))).any()


@pytest.mark.parametrize("size", [(240, 320), (801, 1203), (2000, 3001)])
def test_finds_the_outline_and_not_the_texture(size):
    region = draw_disc(*size)
    texture = ndimage.gaussian_filter(np.random.default_rng(1).normal(0, 30, size), 0.8)
    edge_map = cnncli.edges((np.where(region, 170, 80) + texture).clip(0, 255).astype(np.uint8)) > 0
    assert compute_distance_to(find_outline(region))[edge_map].max() <= 3
    assert compute_distance_to(edge_map)[find_outline(region)].max() <= 3
    assert edge_map.sum() < 1.5 * find_outline(region).sum()  # one pixel wide


def draw_textured_disc(size, seed=1):
    """Draw a fine texture on a coarse one, with overlapping gray levels."""
    rng, region = np.random.default_rng(seed), draw_disc(*size)
    fine, coarse = (ndimage.gaussian_filter(rng.normal(size=size), sigma) for sigma in (0.7, 2))
    return region, np.where(region, 142 + 8 * fine / fine.std(), 115 + 14 * coarse / coarse.std()).astype(
        np.uint8
    )


def test_learned_method_separates_outline_from_equally_strong_texture():
    region, image = draw_textured_disc((300, 400))
    learned, canny = (cnncli.edges(image, method=method) > 0 for method in (None, "canny"))
    assert (compute_distance_to(learned)[find_outline(region)] <= 3).mean() > 0.9
    assert (
        (compute_distance_to(find_outline(region))[learned] <= 3).mean()
        > 0.9
        > (compute_distance_to(find_outline(region))[canny] <= 3).mean()
    )
    probability = cnncli.edges(image, soft=True)
    assert (probability.shape, probability.dtype) == (image.shape, np.float32)
    assert (
        1
        >= probability[find_outline(region)].mean()
        > 0.4
        > 0.05
        > probability[compute_distance_to(find_outline(region)) > 5].mean()
    )


@pytest.mark.parametrize("size", [(240, 320), (1000, 1300), (3000, 4000)])
def test_learned_lines_are_thin_connected_and_pixel_accurate(size):
    region = draw_disc(*size)
    noise = np.random.default_rng(0).integers(0, 8, size, np.uint8)
    edge_map = cnncli.edges(np.where(region, np.uint8(160), np.uint8(90)) + noise, method="learned") > 0
    rows, columns = np.nonzero(edge_map)
    assert abs(np.hypot(rows - size[0] / 2, columns - size[1] / 2) - size[0] / 3).max() < 1.5
    assert ndimage.label(~edge_map)[1] == 2  # it has an inside and an outside
    assert (edge_map[1:, 1:] & edge_map[:-1, 1:] & edge_map[1:, :-1] & edge_map[:-1, :-1]).sum() < 0.01 * len(
        rows
    )


@pytest.mark.parametrize("shape", [(1, 1), (3, 500), (64, 64, 3), (321, 481), (700, 900, 3)])
@pytest.mark.parametrize("noise", [0, 10, 30])
def test_noise_has_no_learned_edges(shape, noise):
    image = np.random.default_rng(0).normal(120, noise, shape).clip(0, 255).astype(np.uint8)
    assert not cnncli.edges(image, method="learned").any()


def test_detail_controls_edge_count_and_line_art_uses_canny(cnn):
    counts = [
        np.count_nonzero(cnncli.edges(SAMPLES / "coffee.jpg", detail=detail)) for detail in (0, 0.25, 0.5, 1)
    ]
    assert 0 < counts[0] < counts[1] < counts[2] < counts[3]
    assert " torch\n" not in cnn("edges", SAMPLES / "coffee.jpg", python=["-X", "importtime"]).stderr
    assert np.count_nonzero(Image.open("coffee.edges.png")) == counts[2]
    for drawing in (SAMPLES / "chart.png", np.arange(400).reshape(20, 20) % 7 * 30):
        assert np.array_equal(cnncli.edges(drawing), cnncli.edges(drawing, method="canny"))


def test_video_edges_are_stable_and_reset_at_cuts_for_any_thread_count(tmp_path):
    rng, photo = np.random.default_rng(0), np.asarray(Image.open(SAMPLES / "coffee.jpg"))
    frames = [(photo + rng.normal(0, 3, photo.shape)).clip(0, 255).astype(np.uint8) for _ in range(8)]
    frames.append(np.full_like(photo, 255))
    tifffile.imwrite(tmp_path / "v.tif", np.stack(frames), photometric="rgb")

    def read_edges(directory, **options):
        cnncli.run("edges", tmp_path / "v.tif", f"{tmp_path / directory}/", **options)
        return [np.asarray(Image.open(path)) > 0 for path in sorted((tmp_path / directory).glob("*.png"))]

    def measure_flicker(edge_maps):
        return np.mean(
            [(compute_distance_to(edge_maps[index])[edge_maps[index + 1]] > 2).mean() for index in range(7)]
        )

    smoothed = read_edges("a", jobs=3)
    assert measure_flicker(smoothed) < min(
        0.02, measure_flicker([cnncli.edges(frame) > 0 for frame in frames]) / 2
    )
    assert not smoothed[-1].any()
    assert np.array_equal(read_edges("b", jobs=1), smoothed)
    (tmp_path / "a" / "000005.png").unlink()
    assert np.array_equal(read_edges("a", resume=True), smoothed)


def test_detects_edges_between_colors_of_equal_luminance():
    region = draw_disc(200, 300)
    edge_map = cnncli.edges(np.where(region[..., None], (46, 160, 64), (220, 70, 70)).astype(np.uint8)) > 0
    assert compute_distance_to(edge_map)[find_outline(region)].max() <= 1.5


def test_small_text_on_a_large_page_keeps_its_strokes():
    page = Image.new("L", (1600, 1200), 255)
    for top in range(20, 1180, 30):
        ImageDraw.Draw(page).text((20, top), "The quick brown fox " * 8, 0, ImageFont.load_default(20))
    edge_map = cnncli.edges(page) > 0
    assert (compute_distance_to(edge_map)[find_outline(np.asarray(page) < 128)] <= 2).mean() > 0.98


@pytest.mark.parametrize("sigma", [0, 1, 2, 6])
def test_thresholds_are_in_the_units_of_gradient_magnitude(sigma):
    step = np.repeat([[0, 255]], 60, axis=1).repeat(90, axis=0).astype(np.uint8)
    peak = cnncli.gradient_magnitude(step, sigma=sigma).max()
    assert not cnncli.edges(step, sigma=sigma, high=1.15 * peak).any()
    rows, columns = np.nonzero(cnncli.edges(step, sigma=sigma, high=0.85 * peak))
    assert list(rows) == list(range(90))
    assert set(columns) <= {59, 60}


def test_values_beyond_white_still_have_edges():
    assert cnncli.edges(np.where(draw_disc(90, 90), 4000.0, 1000.0)).any()


def test_a_float_tiff_gives_the_edges_of_its_png(cnn):
    photo = Image.open(SAMPLES / "cat.jpg")
    photo.save("a.png")
    tifffile.imwrite("b.tif", np.asarray(photo, np.float32) / 255, photometric="rgb")
    cnn("edges", "a.png", "b.tif", "--format", "npy")
    assert np.load("a.edges.npy").dtype == np.uint8
    assert set(np.unique(np.load("a.edges.npy"))) == {0, 255}
    np.testing.assert_array_equal(np.load("a.edges.npy"), np.load("b.edges.npy"))


@pytest.mark.parametrize(
    "options",
    [
        "--low 9 --high 3",
        "--threshold 5 --low 1",
        "--border zero",
        "--high nan",
        "--detail 2",
        "--soft --sigma 2",
        "--method learned --low 3",
    ],
)
def test_options_that_conflict(refused, options):
    assert options.split()[0].strip("-") in refused("edges", SAMPLES / "cat.jpg", *options.split(), status=2)
