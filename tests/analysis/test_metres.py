"""`depth --known` and point clouds, with a model whose output is the image's red channel."""

import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
import trimesh
from conftest import list_files
from onnx_models import save_pointwise_model
from PIL import Image

import cnncli
from cnncli.analysis.depth_fit import fit_line
from cnncli.analysis.point_cloud import find_surface_pixels
from cnncli.core.camera import Camera

HEIGHT, WIDTH = 60, 80
GRAY_LEVELS = np.add.outer(3 * np.arange(HEIGHT), np.arange(WIDTH) // 2 + 20).astype(np.uint8)
METRES = 500 / (GRAY_LEVELS + 30.0)
POINTS = [(5, 3), (70, 30), (40, 55), (10, 40)]
KNOWN = {(x, y): float(METRES[y, x]) for x, y in POINTS}
KNOWN_ARGUMENTS = [word for (x, y), metres in KNOWN.items() for word in ("--known", f"{x},{y}={metres}")]
DESCRIPTION = f"size = [{HEIGHT}, {WIDTH}]\nmean = 0\nstd = 1\n"


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(np.dstack([GRAY_LEVELS, GRAY_LEVELS // 2, 255 - GRAY_LEVELS])).save("a.png")
    return save_pointwise_model("m", [1, 0, 0], DESCRIPTION + 'output = "inverse-depth"')


@pytest.mark.parametrize("seed", range(40))
def test_fit_is_robust_to_outliers(seed):
    rng = np.random.default_rng(seed)
    count, ratio = [6, 12, 40, 700, 80_000][seed % 5], rng.uniform(2, 40)
    truth = rng.uniform(0.2, 20) * ratio ** rng.permutation(np.linspace(0, 1, count))
    values = rng.uniform(1, 900) / truth + rng.normal() * 10
    measured, outlier_count = truth * rng.normal(1, 0.01, count), int(count * rng.uniform(0, 0.3))
    measured[:outlier_count] *= rng.choice([0.001, 0.3, 3, 1000], outlier_count)
    line, fit = fit_line(values, measured, np.ptp(values))
    assert np.median(abs(line.to_metres(values) / truth - 1)) < 0.02
    assert fit.outlier_count == pytest.approx(outlier_count, abs=0.01 * count)
    assert 0 < fit.error < 0.02


@pytest.mark.parametrize("seed", range(10))
def test_uncorrelated_distances_are_rejected(seed):
    rng = np.random.default_rng(seed)
    with pytest.raises(cnncli.InputError, match="contradict"):
        fit_line(rng.random(500), rng.uniform(1, 2 + 3 * seed, 500), 1)


def test_known_points_yield_metres_in_every_format(cnn, model):
    line = json.loads(cnn("depth", "a.png", "-m", model, *KNOWN_ARGUMENTS, "--json").text)
    assert (line["kind"], line["unit"], line["points"], line["strays"]) == ("depth", "m", 4, 0)
    assert line["fit_error"] == pytest.approx(0, abs=1e-5)
    assert line["range"] == pytest.approx([METRES.min(), METRES.max()], 1e-4)
    result = cnncli.depth("a.png", model=model, known=KNOWN)
    assert (result.kind, result.unit) == ("depth", "m")
    assert np.allclose(result.values, METRES, 1e-4)
    for name in ("d.tif", "d.npy", "d.pnm"):
        result.save(name)
    result.save("mm.png", bits=16)
    result.save("fixed.png", bits=16, range=(0, 20))
    assert np.allclose(tifffile.imread("d.tif"), METRES, 1e-4)
    assert abs(np.asarray(Image.open("mm.png")) - 1000 * METRES).max() < 0.52
    assert abs(np.asarray(Image.open("fixed.png")) - 65535 / 20 * METRES).max() < 0.6
    assert "in metres" in Image.open("a.depth.png").info["Description"]
    for name, error in (
        ("d.tif", 1e-4),
        ("mm.png", 1e-3),
        ("fixed.png", 1e-3),
        ("a.depth.png", 0.01),
        ("d.pnm", 0.01),
    ):
        assert np.allclose(cnncli.read_image(name), METRES, error)
        assert cnncli.score("depth", name, "d.npy")["aligned"] is False
    assert cnncli.run("depth", "a.png", "out/", model=model, known=KNOWN)[0]["unit"] == "m"
    assert "kept" in cnn("depth", "a.png", "-m", model, *KNOWN_ARGUMENTS, "-o", "out/", "--resume").stderr


def test_beyond_the_horizon_is_infinity(cnn, model):
    known = ["--known", f"0,20={100 / 30}", "--known", f"0,50={100 / 120}"]  # 1 / metres = (level - 50) / 100
    is_beyond = GRAY_LEVELS < 50
    assert json.loads(cnn("depth", "a.png", "-m", model, *known, "--json").text)["range"][1] is None
    result = cnncli.depth("a.png", model=model, known=known[1::2])
    result.save("mm.png", bits=16)
    assert np.isinf(result.values[is_beyond]).all()
    assert np.isinf(cnncli.read_image("a.depth.png")[is_beyond]).all()
    assert np.array_equal(np.asarray(Image.open("mm.png")) == 0, GRAY_LEVELS <= 51)  # 100 m does not fit
    assert np.array_equal(np.isnan(cnncli.read_image("mm.png")), GRAY_LEVELS <= 51)
    assert np.isfinite(result.points()[0]).all()


@pytest.mark.parametrize("name", ["s.png", "s.npy", "s.tif", "half.png", "array"])
def test_sensor_map_with_holes_and_outliers(model, name):
    rng = np.random.default_rng(0)
    sensor = np.where(rng.random(METRES.shape) < 0.15, rng.uniform(20, 60, METRES.shape), METRES)
    sensor[rng.random(METRES.shape) < 0.8] = 0
    Image.fromarray(np.rint(1000 * sensor).astype(np.uint16)).save("s.png")
    Image.open("s.png").resize((WIDTH // 2, HEIGHT // 2), Image.Resampling.NEAREST).save("half.png")
    np.save("s.npy", np.where(sensor > 0, sensor, np.nan))
    tifffile.imwrite("s.tif", sensor.astype(np.float32))
    result = cnncli.depth(
        "a.png",
        model=model,
        known=sensor if name == "array" else name,
        depth_unit="mm" if name.endswith(".png") else None,
    )
    assert np.allclose(result.values, METRES, 1e-3)


def test_each_image_and_frame_gets_its_own_map(cnn, model):
    for directory in ("in/x", "lidar/x", "by-frame"):
        Path(directory).mkdir(parents=True)
    for index in range(3):
        Image.open("a.png").save(f"in/x/{index}.png")
        np.save(f"lidar/x/{index}.npy", METRES * (index + 1))
        np.save(f"by-frame/{index:06}.npy", METRES * (index + 1))
    pages = [Image.open("a.png").convert("RGB") for _ in range(3)]
    pages[0].save("pages.tif", save_all=True, append_images=pages[1:])
    cnn("depth", "in", "-m", model, "--known", "lidar", "-o", "out", "--format", "npy")
    cnn("depth", "pages.tif", "-m", model, "--known", "by-frame", "-o", "frames/", "--bits", "16")
    for index in range(3):
        assert np.allclose(np.load(f"out/x/{index}.npy"), METRES * (index + 1), 1e-4)
        assert np.allclose(Image.open(f"frames/{index:06}.png"), 1000 * METRES * (index + 1), 1e-3)
    Path("lidar/x/1.npy").unlink()
    run = cnn("depth", "in", "-m", model, "--known", "lidar", "-o", "again", status=1)
    assert "in/x/1.png: --known" in run.stderr


@pytest.mark.parametrize(
    ("known", "status", "message"),
    [
        (["5,3=2"], 2, "two points or more"),
        (["5,3=2", "5,3=4"], 2, "its own pixel"),
        (["5,3=2", "70,50=2", "9,9=2"], 2, "one distance"),
        (["5,3=2.1", "70,50=2"], 1, "about one distance, 2 to 2.1 m"),
        (["5,30=2", "5,31=1"], 1, "model predicts about one distance for all known points"),
        (["5,3=4", "80,50=2"], 1, "80,50 is outside the image, which is 80x60"),
        (["5,-3=4", "8,50=2"], 1, "outside the image"),
        (["5,3=2", "70,50=4"], 1, "contradict"),
        (["5,3=4", "40,30=8", "70,55=2"], 1, "contradict"),
        (["5,3=8.2", "70,30=2.86", "40,55=0.213"], 1, "do not fit together"),
        (["5,3=4", "8,50=0"], 2, "above 0"),
        (["5,3=4", "8,50=2,5"], 2, "expected X,Y=METRES"),
        (["nowhere.png"], 2, "no such file"),
        (["a.png"], 1, "a depth map is height x width"),
    ],
)
def test_degenerate_known_points_are_rejected(refused, model, known, status, message):
    options = [word for point in known for word in ("--known", point)]
    assert message in refused("depth", "a.png", "-m", model, *options, status=status)


def test_the_sensors_map_is_never_replaced(refused, model):
    np.save("lidar.npy", METRES)
    assert "also an input" in refused(
        "depth", "a.png", "-m", model, "--known", "lidar.npy", "-o", "lidar.npy", status=2
    )


@pytest.mark.parametrize("dtype", ["<i2", "<i4", ">u2"])
def test_integer_maps_take_a_unit_and_non_depth_results_are_rejected(model, dtype):
    sensor = np.rint(1000 * METRES).astype(dtype)
    np.save("s.npy", sensor)
    assert np.allclose(
        cnncli.depth("a.png", model=model, known="s.npy", depth_unit="mm").values, METRES, 1e-3
    )
    Image.fromarray(sensor.astype(np.uint16)).save("s.png")
    cnncli.sobel(GRAY_LEVELS).save("sobel.tif")
    for invalid, message in ((cnncli.read_image("s.png"), "give its path"), ("sobel.tif", "not as depth")):
        with pytest.raises(cnncli.CnnError, match=message):
            cnncli.depth("a.png", model=model, known=invalid)


def test_named_files_find_their_own_maps_and_never_replace_them(cnn, refused, model):
    for directory, factor in (("", 1), ("sub/", 3)):
        for top in ("images", "scans"):
            Path(top, directory).mkdir()
        Image.open("a.png").save(f"images/{directory}a.png")
        np.save(f"scans/{directory}a.npy", factor * METRES)
    assert np.allclose(cnncli.depth("images/sub/a.png", model=model, known="scans").values, 3 * METRES, 1e-4)
    lines = cnncli.run("depth", ["images/a.png", "images/sub/a.png"], "out/", model=model, known="scans")
    assert [line["range"][1] for line in lines] == pytest.approx([10, 30], 1e-4)
    command = "depth", "images/a.png", "-m", model, "--known", "scans", "-o", "scans/a.npy"
    assert "also an input" in refused(*command, status=2)


def test_drawn_frames_clip_no_distance_and_fill_no_hole(model):
    Path("scans").mkdir()
    Image.open("a.png").save("pages.tif", save_all=True, append_images=[Image.open("a.png")] * 2)
    for index, factor in enumerate((1, 0.4, 4)):
        np.save(f"scans/{index:06}.npy", factor * METRES)
    cnncli.run("depth", "pages.tif", "out/", model=model, known="scans")
    for index, factor in enumerate((1, 0.4, 4)):
        assert np.allclose(cnncli.read_image(f"out/{index:06}.png"), factor * METRES, 0.1)
    result = cnncli.depth("a.png", model=model, known=KNOWN)
    result.values[0, 0] = np.nan
    result.save("hole.png")
    assert np.isinf(cnncli.read_image("hole.png")[0, 0])


def test_toml_can_declare_metres():
    model = save_pointwise_model("metric", [25.5, 0, 0], DESCRIPTION + 'output = "depth"\nunit = "m"')
    cnncli.depth("a.png", model=model).save("mm.png", bits=16)
    assert np.array_equal(Image.open("mm.png"), 100 * GRAY_LEVELS.astype(int))


@pytest.mark.parametrize(
    ("options", "camera", "expected"),
    [
        ([], (40 / np.tan(np.pi / 6),) * 2 + (39.5, 29.5), "60 degrees across, assumed"),
        (["--fov", 90], (40, 40, 39.5, 29.5), "from --fov"),
        (["--camera", 70], (70, 70, 39.5, 29.5), "from --camera"),
        (["--camera", "70,75,30,20"], (70, 75, 30, 20), "70,75,30,20"),
    ],
)
def test_a_clouds_points_project_onto_their_own_pixels(cnn, model, options, camera, expected):
    run = cnn("depth", "a.png", "-m", model, *KNOWN_ARGUMENTS, *options, "-o", "a.ply")
    assert expected in run.stderr
    cloud = trimesh.load("a.ply")
    x, y, z = cloud.vertices.T
    assert len(z) == HEIGHT * WIDTH
    assert np.allclose(
        [camera[1] * y / z + camera[3], camera[0] * x / z + camera[2]],
        np.indices(GRAY_LEVELS.shape).reshape(2, -1),
        atol=1e-3,
    )
    assert np.allclose(z, METRES.ravel(), 1e-4)
    assert np.array_equal(cloud.colors[:, :3], np.asarray(Image.open("a.png")).reshape(-1, 3))


@pytest.mark.parametrize("orientation", [1, 6])
def test_the_camera_comes_from_exif_data_also_after_a_pool(cnn, model, orientation):
    exif = Image.Exif()
    exif[0x0112], exif.get_ifd(0x8769)[0xA405] = orientation, 26
    Image.open("a.png").save("b.jpg", exif=exif)
    focal = 26 / np.hypot(36, 24) * 100
    assert f"{focal:.6g},{focal:.6g}," in cnn("depth", "b.jpg", "-m", model, "-o", "b.ply").stderr
    stderr = cnn("depth", "b.jpg", "-m", model, "then", "pool", "-o", "c.ply").stderr
    assert f"{focal / 2:.6g}," in stderr
    assert "EXIF" in stderr
    assert "no unit" in stderr
    assert b"no unit" in Path("c.ply").read_bytes().partition(b"end_header")[0]


def test_clouds_of_directories_and_frames_but_not_of_other_results(cnn, refused, model):
    Path("in").mkdir()
    first, second = Image.open("a.png"), Image.open("a.png").rotate(180)
    first.save("in/a.png")
    first.save("pages.tif", save_all=True, append_images=[second])
    cnn("depth", "in", "-m", model, "--format", "ply")
    cnn("depth", "pages.tif", "-m", model, "--format", "ply", "-o", "frames/")
    assert [name for name in list_files() if name.endswith(".ply")] == [
        "frames/000000.ply",
        "frames/000001.ply",
        "in.depth/a.ply",
    ]
    assert Path("frames/000000.ply").read_bytes() == Path("in.depth/a.ply").read_bytes()
    assert "needs depth" in refused("sobel", "a.png", "-o", "a.ply", status=2)
    assert "needs depth" in refused("depth", "a.png", "-m", model, "then", "sobel", "-o", "a.ply")


@pytest.mark.parametrize(("zoom", "blur"), [(1, 0.5), (1, 2.5), (3, 6)])
def test_flying_pixels_are_removed(zoom, blur):
    from scipy import ndimage

    camera = Camera.from_fov(60, (480 * zoom, 640 * zoom), "")
    rows = np.indices(camera.size)[0]
    inverse = np.maximum((rows - camera.cy) / camera.fy / 1.5, 1 / 40)  # a floor 1.5 m down, and a wall at 40
    is_box = np.zeros(camera.size, bool)
    is_box[150 * zoom : 405 * zoom, 200 * zoom : 400 * zoom] = True
    sharp = np.where(is_box, 1 / 5, inverse)
    blurred = ndimage.gaussian_filter(sharp, blur, mode="nearest")
    is_kept = find_surface_pixels(1 / blurred, camera)
    assert abs(sharp / blurred - 1)[is_kept].max() < 0.06
    assert is_kept[ndimage.distance_transform_edt(~is_box) > 15 * zoom].mean() > 0.97
    assert is_kept[275 * zoom :, : 150 * zoom].all()  # the floor, out to 23 m, where it is seen at 4 degrees
    assert is_kept[is_box].mean() > 0.88


def test_8_bit_image_is_rejected_as_depth_map(refused, model):
    Image.fromarray(GRAY_LEVELS).save("gray.png")
    assert "8 bits hold no distances" in refused("depth", "a.png", "-m", model, "--known", "gray.png")
