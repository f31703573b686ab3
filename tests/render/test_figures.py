import json
import re
import shutil
from pathlib import Path

import av
import matplotlib
import numpy as np
import pytest
from conftest import SAMPLES, find_program, list_files
from figures import assert_legible, read_svg_images, read_svg_texts
from in_process import run
from PIL import Image
from scipy import ndimage, signal

import cnncli
from cnncli.core.frame import Frame, StageResult
from cnncli.core.frame_state import FrameState
from cnncli.core.results import Classes, Classification, DepthMap, LabelMap
from cnncli.core.strips import Strips
from cnncli.core.text import format_percentage
from cnncli.core.values import FrameContext, Kind, Raster, Timing
from cnncli.filters.convolution import Correlation
from cnncli.filters.pooling import Pooling
from cnncli.io.arrays.conversion import to_raster
from cnncli.models.class_names import ADE20K, VOC
from cnncli.render.draw import Style, draw
from cnncli.render.explanation import build_explanation
from cnncli.render.figures import backend
from cnncli.render.figures.kernels import build_kernel_figure
from cnncli.render.figures.results import build_figure
from cnncli.render.figures.worked_example import build_explanation_figure
from cnncli.render.views import render_view

CAT, MATRIX, KERNEL = SAMPLES / "cat.jpg", SAMPLES / "matrix.txt", SAMPLES / "kernel.txt"


pytestmark = pytest.mark.usefixtures("in_empty_directory")


def read_svg_numbers(svg):
    return [float(text) for text in read_svg_texts(svg) if re.fullmatch(r"-?[\d.]+", text)]


def build_page(*results, style=None, frame_state=None):
    stages = [
        StageResult(f"stage {index}", Frame(result if isinstance(result, Raster) else results[0], (result,)))
        for index, result in enumerate(results)
    ]
    return build_figure(stages, style or Style(), frame_state)


def test_a_small_array_shows_the_numbers_of_each_stage():
    run("convolve", MATRIX, "-k", KERNEL, "then", "pool", "-s", "1", "-o", "f.svg")
    matrix = np.loadtxt(MATRIX)
    sums = signal.convolve2d(matrix, np.loadtxt(KERNEL), "same")
    actual = " ".join(map(str, read_svg_numbers("f.svg")))
    for stage in (matrix, sums, ndimage.maximum_filter(sums, 2)[1:, 1:]):
        assert " ".join(map(str, stage.ravel())) in actual
    assert {"matrix.txt", "convolved with kernel.txt", "2x2 max pooling"} < set(read_svg_texts("f.svg"))


def test_color_bar_matches_pixel_values_and_shows_clipping():
    steps = np.repeat([[-8.0, 0, 8 * 64 / 127, 8]], 200, axis=0).repeat(50, axis=1)
    steps[0, 0] = 200
    page = build_page(to_raster(steps), style=Style(colormap="RdYlGn_r"))
    (_, paint), (bar, _) = page.images
    ticks = {float(element.text): element.position[0] for element in page.text_elements[1:]}
    ends = np.polyval(np.polyfit(list(ticks.values()), list(ticks), 1), [bar.left, bar.right])
    np.testing.assert_allclose(ends, [-8, 8], atol=1e-6)
    expected = 255 * matplotlib.colormaps["RdYlGn_r"]([0.0, 0.5, 191 / 254, 1.0])[:, :3]
    np.testing.assert_allclose(paint((200, 200))[100, 25::50], expected, atol=3)
    (arrow,) = (polygon for polygon in page.polygons if len(polygon.corners) == 3)
    assert arrow.corners[1][0] > bar.right


def test_every_format_shows_the_same_figure():
    for extension in ("png", "svg", "pdf"):
        run("gradient-magnitude", CAT, "--cmap", "grays", "--view", "figure", "-o", f"f.{extension}")
    png = np.asarray(Image.open("f.png"), float)
    (photo, _), (result, _), _ = images = list(read_svg_images("f.svg"))
    for pixels, bounds in images:
        left, top, width, height = np.rint(np.multiply(bounds, 200 / 72)).astype(int)
        assert abs(png[top : top + height, left : left + width] - pixels).mean() < 0.5
    gray = Image.open(CAT).convert("L").resize(photo.shape[1::-1], Image.Resampling.BILINEAR)
    assert abs(photo[..., 0] - np.asarray(gray, float)).mean() < 2
    assert np.median(result) > 200  # black on white

    find_program("pdftoppm")("-r", 200, "-png", "-singlefile", "f.pdf", "pdf")
    small = [np.asarray(Image.open(name).resize((200, 80)), float) for name in ("f.png", "pdf.png")]
    assert abs(small[0] - small[1]).mean() < 2
    assert b"gradient magnitude" in find_program("pdftotext")("f.pdf", "-")


@pytest.mark.parametrize("name", [r"$\frac{a}$ _x^2.png", "<b>&amp;%#.png", "a\x1b[31m.png", "\u732b.png"])
def test_special_characters_in_file_names_are_rendered_literally(name, recwarn):
    Image.new("L", (40, 30)).save(name)
    run("sobel", name, "-o", "f.svg")
    run("sobel", name, "-o", "f.png", "--view", "figure")
    assert name.replace("\x1b", r"\x1b") in read_svg_texts("f.svg")
    assert not recwarn.list


def test_user_rcparams_are_ignored_and_preserved():
    for extension in ("svg", "pdf"):
        run("pool", MATRIX, "-o", f"a.{extension}")
        with matplotlib.rc_context({"text.usetex": True, "figure.facecolor": "red", "savefig.bbox": "tight"}):
            run("pool", MATRIX, "-o", f"b.{extension}")
            assert matplotlib.rcParams["text.usetex"]
        assert Path(f"a.{extension}").read_bytes() == Path(f"b.{extension}").read_bytes()


def test_default_names_and_directories(cnn):
    Path("d").mkdir()
    shutil.copy(CAT, "d")
    run("sobel", CAT, MATRIX, "--view", "figure")
    run("sobel", "d", "then", "pool", "--format", "pdf")
    assert [name for name in list_files() if "/." not in name] == [
        "cat.sobel.figure.png",
        "d.pool.figure/cat.pdf",
        "d/cat.jpg",
        "matrix.sobel.figure.png",
    ]
    assert json.loads(cnn("sobel", "d", "then", "pool", "--format", "pdf", "--resume", "--json").text)["kept"]
    assert cnn("sobel", "--view", "figure", stdin="1 2 4").bytes.startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--view figure -o f.npy", "a figure is written as"),
        ("--view figure --bits 16", "not in 16 bits"),
        ("--cmap Grey5", "Did you mean Greys"),
        ("--format latex", "--explain"),
        ("--explain 0,0 -o f.npy", "end it in one of"),
        ("--explain 0,0 -o f.md --format latex", "disagree"),
        ("--explain 0,0 -o m.txt", "never replaced"),
    ],
)
def test_invalid_options_are_usage_errors(refused, options, message):
    shutil.copy(MATRIX, "m.txt")
    assert message in refused("pool", "m.txt", *options.split(), status=2)


def test_only_a_figure_imports_matplotlib(cnn):
    for options in (["--cmap", "viridis"], ["--explain", "0,0", "--format", "latex"]):
        assert "matplotlib" not in cnn("pool", CAT, *options, python=["-X", "importtime"]).stderr


def test_matplotlib_colormap_round_trips_to_values():
    for name in ("s.png", "s.ppm"):
        run("sobel", CAT, "--cmap", "Greys", "-o", name)
        exact = cnncli.sobel(CAT)
        assert abs(cnncli.read_image(name) - exact).max() <= abs(exact).max() / 250
    assert np.asarray(Image.open("s.png").convert("L")).flat[exact.argmax()] < 10


def test_video_background_is_rendered_once_and_timestamps_are_preserved(ffmpeg):
    ffmpeg("-loop", 1, "-framerate", 5, "-i", CAT, "-vf", "crop=320:240:n:0", "-frames:v", 12, "v.mp4")
    backend._render_background.cache_clear()
    run("sobel", "v.mp4", "--view", "figure")
    assert backend._render_background.cache_info().misses == 1
    with av.open("v.sobel.figure.mp4") as video:
        frames = list(video.decode())
    assert [frame.time for frame in frames] == pytest.approx(np.arange(12) / 5)
    first, last = (frames[index].to_ndarray(format="gray").astype(int) for index in (0, -1))
    assert abs(first - last).mean() > 1


def test_frame_size_is_independent_of_content():
    rng, frame_state, sizes, peaks = np.random.default_rng(0), None, set(), []
    for frame_index in range(40):
        context, frame_state = FrameContext(time=Timing(frame_index, 1)), FrameState(frame_state)
        ids = rng.integers(0, 1 + 3 * frame_index, (48, 64)).astype(np.uint8)
        labels = LabelMap(Strips.from_array(ids), Kind.LABELS, classes=Classes(ADE20K), context=context)
        field = Raster(
            Strips.from_array(rng.normal(size=(48, 64)) * (1 + 9 * (frame_index > 0))),
            Kind.SIGNED,
            context=context,
        )
        page = build_page(labels, field, frame_state=frame_state)
        sizes.add(page.pixels)
        peaks.append(float(page.text_elements[-1].text))
        assert_legible(page)
    assert len(sizes) == 1
    assert peaks[0] < 3 and min(peaks[1:]) >= 20  # the scale follows a video that starts dark


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.sampled(3)
def test_random_array_figure_is_legible(seed):
    rng = np.random.default_rng(seed)
    shape = (*rng.choice([1, 2, 5, 13, 40, 700], 2), rng.choice([1, 1, 2, 3, 7, 40]))
    values = rng.normal(size=shape).astype(np.float32) * 10.0 ** rng.integers(-8, 9)
    values = [values, abs(values), values.round(), values * 0][seed % 4]
    values.flat[rng.integers(values.size)] = rng.choice([1, np.nan, np.inf])
    predictions = Classification([{"id": 0, "label": "a long name " * 9, "probability": 0.5}] * 9)
    page = build_page(to_raster(values), *[predictions][: seed % 5 == 0])
    assert_legible(page)
    page.dpi = 50
    page.images = [image for image in page.images if min(image[0][2:]) > 0.1]
    assert backend.as_pixels(page).shape == (*page.pixels, 3)


def test_strongest_channels_are_labeled_and_scaled_independently():
    gains = np.random.default_rng(0).permutation(np.arange(1.0, 65)) ** 2
    ramp = np.linspace(0, 1, 49, dtype=np.float32).reshape(7, 7, 1)
    page = build_page(Raster(Strips.from_array(ramp * gains), Kind.MAGNITUDE, range=None))
    channels = [int(element.text) for element in page.text_elements if element.is_bold]
    assert channels == np.argsort(-gains)[:16].tolist()
    tiles = np.array([paint((70, 70)) for _, paint in page.images[:16]], int)
    assert np.ptp(tiles, axis=0).max() <= 3 and np.ptp(tiles[0, ..., 1]) > 200


def test_depth_ticks_match_pixel_colors():
    metres = np.linspace(1, 20, 400, dtype=np.float32)[None].repeat(300, axis=0)
    page = build_page(DepthMap(Strips.from_array(metres), Kind.DEPTH, range=None, unit="m"))
    (_, paint), (bar, paint_bar) = page.images
    assert len(page.text_elements) > 3
    for tick in page.text_elements[1:]:
        column = abs(metres[0] - float(tick.text.removesuffix(" m"))).argmin()
        on_bar = paint_bar((1, 1001))[0, round(1000 * (tick.position[0] - bar.left) / bar.width)]
        np.testing.assert_allclose(paint(metres.shape)[0, column], on_bar, atol=8)


def test_worked_example_figure_shows_grids_and_highlights_window():
    run("convolve", MATRIX, "-k", KERNEL, "--explain", "0,1", "-o", "e.svg")
    actual, kernel = " ".join(read_svg_texts("e.svg")), np.loadtxt(KERNEL)[::-1, ::-1]
    padded = np.pad(np.loadtxt(MATRIX), 1)
    sums = signal.correlate2d(padded, kernel, "valid")
    for grid in (padded, kernel, padded[:3, 1:4] * kernel, sums):
        assert " ".join(str(int(value)) for value in grid.flat) in actual
    assert actual.endswith("-12 - 10 - 6 = -28 Result -28")

    page = build_explanation_figure(
        build_explanation(Correlation.from_options(kernel), to_raster(np.loadtxt(MATRIX)), 0, 1, 0)
    )
    marked = [
        [text for (x, y), text, *_ in page.text_elements if left < x < right and top < y < bottom]
        for (left, top), _, (right, bottom), _ in (
            polygon.corners for polygon in page.polygons if polygon.line_width > 2
        )
    ]
    assert marked == [list("000123456"), ["-28"]]


@pytest.mark.parametrize(
    "filter",
    [
        Correlation.from_options("gaussian:5", bias=0.25, activation="relu"),
        Correlation.from_options("emboss", dilation=2, stride=2, border="wrap"),
        Correlation.from_options(np.random.default_rng(0).normal(size=(2, 5, 2, 3))),
        Pooling.from_options("max", 3, None, 1),
    ],
)
def test_any_worked_example_is_legible(filter):
    raster = to_raster(np.random.default_rng(0).normal(size=(30, 40, 5)).astype(np.float32))
    assert_legible(build_explanation_figure(build_explanation(filter, raster, 0, 3, 1)))


def test_the_worked_example_as_markup(cnn):
    command = "convolve", MATRIX, "-k", KERNEL, "--explain", "0,1"
    markdown, latex = (cnn(*command, "--format", format).text for format in ("markdown", "latex"))
    assert re.findall(r"\*\*(-?\d+)\*\* \|", markdown) == [*"000123456", "-28"]
    assert re.findall(r"\\boxed\{(.*?)\}", latex) == [*"000123456", "-28"]
    assert latex.count("{") == latex.count("}") and latex.count(r"\begin") == latex.count(r"\end")
    run(*command, "-o", "e.tex")
    assert Path("e.tex").read_text() == latex
    tiny = cnn("pool", "-p", "1", "--explain", "0,0", "--format", "latex", stdin="1e-9 2; 3 4").text
    assert r"1\cdot 10^{-9}" in tiny and r"-\infty" in tiny


@pytest.mark.parametrize(
    "shape", [(3, 3), (33, 33), (6, 1, 5, 5), (64, 3, 7, 7), (200, 3, 1, 1), (64, 64, 3, 3)]
)
def test_any_kernel_is_legible(shape):
    assert_legible(build_kernel_figure("net:layer", np.random.default_rng(0).normal(size=shape)))


def test_first_layer_kernels_have_their_colors():
    page = build_kernel_figure("net:first", np.eye(3).reshape(3, 3, 1, 1) * [[[[2, -2]]]])
    tiles = [paint((1, 2))[0].tolist() for _, paint in page.images]
    assert tiles[0] == [[255, 128, 128], [0, 128, 128]] and tiles[2] == [[128, 128, 255], [128, 128, 0]]


@pytest.mark.parametrize("photo_color", [(128, 128, 128), (250, 210, 0), (20, 20, 25)])
def test_no_class_is_tinted_gray_and_a_mask_keeps_its_palette(photo_color):
    ids = np.arange(21, dtype=np.uint8)[None].repeat(20, axis=0).repeat(9, axis=1)
    photo = Raster(Strips.from_array(np.full((*ids.shape, 3), photo_color, np.uint8)), is_rgb=True)
    mask = LabelMap(Strips.from_array(ids), Kind.LABELS, classes=Classes(VOC))
    tints = render_view(Frame(photo, (mask,)), "overlay").values.to_array()[-1, 4::9].astype(int)
    assert tints[0].tolist() == list(photo_color) and np.ptp(tints[1:], axis=1).min() > 50
    assert draw(mask, Style()).palette[VOC.index("car")].tolist() == [128, 128, 128]


def test_nonzero_fraction_is_never_formatted_as_zero():
    assert [format_percentage(fraction) for fraction in (1e-6, 0.00049, 0.00051, 1)] == [
        "<0.1%",
        "<0.1%",
        "0.1%",
        "100.0%",
    ]


def test_a_result_in_python_is_saved_as_a_figure():
    cnncli.sobel([[3, 3, 5, 5, 2, 2]]).save("f.svg", cmap="RdYlGn_r")
    assert read_svg_texts("f.svg")[:7] == ["derivative along x", "0", "2", "2", "-3", "-3", "0"]
    assert cnncli.edges(CAT, threshold=50).draw(view="figure").mode == "RGB"


def test_nan_is_drawn_in_magenta():
    values = np.ones((60, 60), np.float32)
    values[:30] = np.nan
    page = build_page(to_raster(values))
    assert page.images[0][1]((6, 6))[::5, 0].tolist() == [[255, 0, 255], [255, 255, 255]]
    assert page.text_elements[-1].text == "NaN is magenta"


def test_panels_of_a_chain_show_the_same_channels():
    maps = np.random.default_rng(0).random((2, 30, 30, 40), np.float32)
    page = build_page(*(Raster(Strips.from_array(values), Kind.MAGNITUDE, range=None) for values in maps))
    numbers = [element.text for element in page.text_elements if element.is_bold]
    assert numbers[:16] == numbers[16:]
