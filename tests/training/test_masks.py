"""Masks in the formats that users create decode to the same classes as a clean id map."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from conftest import SAMPLES
from onnx_models import PLAIN, save_pointwise_model
from PIL import Image, ImageDraw, ImageFilter

import cnncli
from cnncli.masks.files import read_mask
from cnncli.masks.inventory import LabelInventory
from cnncli.masks.labels import LabelOptions
from cnncli.masks.legend import build_legends

COLORS = np.array([(0, 0, 0), (34, 177, 76), (63, 72, 204), (237, 28, 36)], np.uint8)  # in the order of ids


@pytest.fixture(autouse=True)
def in_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def generate_scene(seed=0, classes=4, size=(200, 150)):
    rng, image = np.random.default_rng(seed), Image.new("L", size)
    for id in range(1, classes):
        x, y = 10 + (id - 1) * 55 + int(rng.integers(10)), int(rng.integers(5, 70))
        draw = ImageDraw.Draw(image).ellipse if rng.random() < 0.7 else ImageDraw.Draw(image).rectangle
        draw((x, y, x + 62, y + 70), id)
    return np.array(image)


def read_masks(*paths, labels=None, ignore=None):
    """Return the class ids of each file, and their common legend."""
    masks, inventory = [read_mask(str(path)) for path in paths], LabelInventory()
    for path, mask in zip(paths, masks, strict=True):
        inventory.add(str(path), mask.keys, mask.names)
    (legend,) = build_legends([inventory], LabelOptions.from_options(labels, ignore))
    return [legend.build_lookup_table(mask.keys)[mask.indices] for mask in masks], legend


def read_ids(path, **options):
    return read_masks(path, **options)[0][0]


def to_palette_image(ids, colors):
    image = Image.fromarray(ids).convert("P")
    image.putpalette(np.asarray(colors, np.uint8).tobytes())
    return image


def find_interior(ids, radius):
    return cv2.morphologyEx(ids, cv2.MORPH_GRADIENT, np.ones((2 * radius + 1,) * 2, np.uint8)) == 0


LOSSLESS_WRITERS = {
    "gray.png": lambda ids, path: Image.fromarray(ids).save(path),
    "gray.bmp": lambda ids, path: Image.fromarray(ids).save(path),
    "gray.pgm": lambda ids, path: Image.fromarray(ids).save(path),
    "gray-16.png": lambda ids, path: Image.fromarray(ids.astype(np.uint16)).save(path),
    "gray-32.tif": lambda ids, path: Image.fromarray(ids.astype(np.int32)).save(path),
    "gray-as-rgb.png": lambda ids, path: Image.fromarray(ids).convert("RGB").save(path),
    "gray-as-rgba.png": lambda ids, path: Image.fromarray(ids).convert("RGBA").save(path),
    "optimized.png": lambda ids, path: to_palette_image(3 - ids, [(3 - id,) * 3 for id in range(4)]).save(
        path
    ),
    "palette.png": lambda ids, path: to_palette_image(ids, COLORS[::-1]).save(path),
    "palette-of-grays.png": lambda ids, path: to_palette_image(ids, [(80 * id,) * 3 for id in range(4)]).save(
        path
    ),
    "palette.gif": lambda ids, path: to_palette_image(ids, COLORS[::-1]).save(path),
    "palette.tif": lambda ids, path: to_palette_image(ids, COLORS[::-1]).save(path),
    "colors.png": lambda ids, path: Image.fromarray(COLORS[ids]).save(path),
    "colors.webp": lambda ids, path: Image.fromarray(COLORS[ids]).save(path, lossless=True),
    "colors-16.png": lambda ids, path: cv2.imwrite(path, COLORS[ids][..., ::-1].astype(np.uint16) * 257),
    "long.npy": lambda ids, path: np.save(path, ids.astype(np.int64)),
    "float.npy": lambda ids, path: np.save(path, ids.astype(np.float32)[..., None]),
    "batch.npy": lambda ids, path: np.save(path, np.asfortranarray(ids[None])),
}


@pytest.mark.parametrize("name", LOSSLESS_WRITERS)
def test_lossless_formats_preserve_ids(name):
    ids = generate_scene()
    ids[::7, 3] = 2  # single pixels count too
    LOSSLESS_WRITERS[name](ids, name)
    assert np.array_equal(read_ids(name), ids)


@pytest.mark.parametrize("mode", ["L", "P", "RGB"])
def test_exif_orientation_is_applied(mode):
    ids, exif = generate_scene(), Image.Exif()
    exif[0x0112] = 6
    stored = np.ascontiguousarray(np.rot90(ids))
    image = Image.fromarray(stored) if mode == "L" else to_palette_image(stored, COLORS).convert(mode)
    image.save("a.png", exif=exif)
    assert np.array_equal(read_ids("a.png"), ids)


@pytest.mark.parametrize("seed", range(24))
def test_soft_and_jpeg_borders_add_no_classes(seed):
    rng, ids = np.random.default_rng(seed), generate_scene(seed)
    while True:  # any visually distinct colors
        colors = np.array(sorted(rng.integers(1, 256, (4, 3)).tolist()), np.uint8)
        distances = abs(colors[:, None].astype(int) - colors)
        if np.sort(distances.max(axis=2))[:, 1].min() > 70 and np.diff(colors[:, 0]).min() > 6:
            break
    blur = ImageFilter.GaussianBlur([0, 0.6, 1.5, 3][seed % 4])
    image = Image.fromarray(colors[ids]).filter(blur)
    # The blur itself rounds corners off.
    ids = np.argmax([Image.fromarray((ids == id) * np.uint8(255)).filter(blur) for id in range(4)], 0).astype(
        np.uint8
    )
    name = ["a.png", "a.jpg", "a.webp"][seed % 3]
    image.save(name, quality=int(rng.integers(60, 96)))
    if seed % 2:  # re-saved losslessly, which keeps the artifacts
        Image.open(name).save(name := "b.png")
    actual = read_ids(name)
    assert set(np.unique(actual)) == {0, 1, 2, 3}
    assert (actual == ids)[find_interior(ids, 4)].all()
    assert (actual == ids).mean() > 0.985


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_gray_between_black_and_white_makes_no_ring(name):
    ids = generate_scene(classes=3)
    levels = np.array([0, 128, 255], np.uint8)[ids]
    Image.fromarray(levels).filter(ImageFilter.GaussianBlur(1.2)).save(name)
    actual = read_ids(name)
    assert (actual == ids).mean() > 0.99
    assert not (actual == 1)[cv2.dilate((ids == 1).view(np.uint8), np.ones((7, 7), np.uint8)) == 0].any()


@pytest.mark.parametrize("mode", ["1", "L", "RGB", "I;16", "soft", "jpg"])
def test_black_and_white_are_two_classes(mode):
    ids = generate_scene(classes=2)
    image, name = Image.fromarray(ids * 255), "a.jpg" if mode == "jpg" else "a.png"
    if mode == "soft":
        image = image.filter(ImageFilter.GaussianBlur(1))
    elif mode != "jpg":
        image = Image.fromarray(ids * np.uint16(65535)) if mode == "I;16" else image.convert(mode)
    image.save(name)
    assert (read_ids(name) == ids).mean() >= (0.998 if mode in ("soft", "jpg") else 1)


def test_white_is_unlabelled_with_other_ids_or_ignore():
    Image.fromarray(generate_scene(classes=2) * 255).save("two.png")
    Image.fromarray(generate_scene()).save("four.png")
    assert set(np.unique(read_masks("two.png", "four.png")[0][0])) == {-1, 0}
    assert set(np.unique(read_ids("two.png", ignore=255))) == {-1, 0}
    assert set(np.unique(read_ids("four.png", ignore="0,2"))) == {-1, 1, 3}


@pytest.mark.parametrize(("opacity", "width"), [(255, 1), (255, 9), (90, 5)])
def test_strokes_on_a_transparent_layer(opacity, width):
    large = Image.new("RGBA", (800, 600))
    for y, color in ((100, "blue"), (400, "red")):
        ImageDraw.Draw(large).line((40, y, 760, y + 80), color, 4 * width)
    layer = np.array(large.resize((200, 150), Image.Resampling.BOX))
    layer[..., 3] = layer[..., 3] * (opacity / 255)
    Image.fromarray(layer).save("a.png")
    (actual,), legend = read_masks("a.png")
    assert legend.names == {0: "blue", 1: "red"}
    assert (set(np.unique(actual[:75])), set(np.unique(actual[75:]))) == ({-1, 0}, {-1, 1})
    assert (actual[layer[..., 3] > layer[..., 3].max() / 2] >= 0).all()
    assert (actual[layer[..., 3] < layer[..., 3].max() / 4] < 0).all()


def test_a_faint_stroke_beside_strong_ones_is_kept():
    layer = np.zeros((90, 40, 4), np.uint8)
    layer[5:10], layer[45:50] = (0, 0, 255, 255), (255, 0, 0, 100)
    Image.fromarray(layer).save("a.png")
    assert np.array_equal(read_ids("a.png")[[7, 30, 47], 0], [0, -1, 1])


def test_a_black_and_white_palette_has_black_first():
    ids = generate_scene(classes=2)
    to_palette_image(1 - ids, [(255, 255, 255), (0, 0, 0)]).save("a.png")
    assert np.array_equal(read_ids("a.png"), ids)


def test_grays_among_color_masks_are_colors():
    Image.fromarray(COLORS[generate_scene()]).save("a.png")
    Image.fromarray(np.uint8([[(128,) * 3, (150,) * 3]])).save("b.png")
    assert sorted(set(read_masks("a.png", "b.png")[1].ids.values())) == list(range(6))


def test_green_matches_lime_and_unknown_color_is_rejected():
    Image.fromarray(np.uint8([[(0, 255, 0), (245, 10, 10), (255, 0, 0)]])).save("a.png")
    assert read_ids("a.png", labels="mud=red,grass=green").tolist() == [[1, 0, 0]]
    with pytest.raises(cnncli.UsageError, match="'a=reed' has no color"):
        read_ids("a.png", labels="a=reed,b=lme")


def test_a_palettes_transparent_entry_and_nan_are_unlabelled():
    ids = generate_scene()
    to_palette_image(ids, COLORS).save("a.png", transparency=2)
    np.save("a.npy", np.where(ids == 2, np.nan, ids))
    for name in ("a.png", "a.npy"):
        assert np.array_equal(read_ids(name), np.where(ids == 2, -1, ids.astype(int)))


def test_a_color_is_one_class_in_all_files():
    first = generate_scene(1, classes=3)
    second = np.where(generate_scene(2) == 1, 0, generate_scene(2)).astype(np.uint8)
    Image.fromarray(COLORS[first]).save("a.png")
    Image.fromarray(COLORS[second]).save("b.jpg")
    (one, two), legend = read_masks("a.png", "b.jpg")
    assert np.array_equal(one, first)
    assert (two == second).mean() > 0.99
    assert len(set(legend.ids.values())) == 4


def test_reordered_palettes_are_matched_by_color():
    ids = generate_scene()
    to_palette_image(ids, COLORS).save("a.png")
    to_palette_image(3 - ids, COLORS[::-1]).save("b.png")
    assert all(np.array_equal(actual, ids) for actual in read_masks("a.png", "b.png")[0])


def test_labels_match_nearest_named_color():
    Image.fromarray(COLORS[ids := generate_scene()]).save("a.png")
    (actual,), legend = read_masks("a.png", labels="mud=red,grass = #22b14c,sky #3f48cc", ignore="black")
    assert np.array_equal(actual, np.array([-1, 1, 2, 0])[ids])
    assert legend.names == {0: "mud", 1: "grass", 2: "sky"}


@pytest.mark.parametrize("first", ["background", "red things"])
@pytest.mark.parametrize("editor", ["untouched", "indexed", "rgb", "magick"])
def test_edited_cnn_mask_keeps_ids_and_names(editor, first, request):
    ids, names = generate_scene(classes=3), [first, "leaf", "water"]
    model = save_pointwise_model("m", np.eye(3), PLAIN.replace("8, 12", "150, 200"))
    cnncli.segment((np.eye(3) * 255).astype(np.uint8)[ids], model=model, labels=names).save("own.png")
    image = Image.open("own.png")
    if editor != "untouched":
        image.paste(2, (0, 0, 20, 10))
        ids[:10, :20] = 2
    if editor == "magick":  # it reorders the palette, and keeps the text
        color = "rgb({},{},{})".format(*image.getpalette()[6:9])
        drawing = "+antialias", "-fill", color, "-draw", "rectangle 0,0 19,9"
        request.getfixturevalue("magick")("own.png", *drawing, "edited.png")
    elif editor != "untouched":
        image.convert("RGB" if editor == "rgb" else "P").save("edited.png")
    name = "own.png" if editor == "untouched" else "edited.png"
    assert np.array_equal(read_ids(name), ids)
    (actual, _), legend = read_masks(name, "own.png")
    assert np.array_equal(actual, ids)
    assert legend.names == dict(enumerate(names))


@pytest.mark.parametrize("classes", [3, 40, 200])
def test_noise_is_not_detected_as_soft_borders(classes):
    rng = np.random.default_rng(classes)
    ids = np.where(
        rng.random((60, 80)) < 0.1, rng.integers(0, classes, (60, 80)), generate_scene(size=(80, 60))
    )
    ids[:5] = 255
    Image.fromarray(ids.astype(np.uint8)).save("a.png")
    assert np.array_equal(read_ids("a.png", ignore="none"), ids)


@pytest.mark.parametrize(
    ("name", "write_file", "message"),
    [
        ("a.jpg", lambda path: Image.fromarray(generate_scene()).save(path), "blurred the class ids"),
        ("a.npy", lambda path: np.save(path, np.full((4, 4), 0.5)), "fractions"),
        ("a.npy", lambda path: np.save(path, np.zeros((4, 4, 5))), "height x width"),
        ("a.png", lambda path: Path(path).write_bytes(b""), "empty"),
        ("a.png", lambda path: Path(path).write_bytes((SAMPLES / "chart.png").read_bytes()[:900]), "damaged"),
        ("a.png", lambda path: cnncli.sobel(generate_scene()).save(path), "not as a mask"),
        *(
            (f"a.{extension}", lambda path, photo=photo: Image.open(SAMPLES / photo).save(path), "not a mask")
            for photo in ("cat.jpg", "coffee.jpg", "astronaut.jpg")
            for extension in ("png", "jpg")
        ),
    ],
)
def test_invalid_mask_error_names_the_file(name, write_file, message):
    write_file(name)
    with pytest.raises(cnncli.InputError, match=f"^{name}: .*{message}"):
        read_mask(name)
