"""Fonts cover names in any script, and Jupyter's MPLBACKEND does not break figures."""

import os
from pathlib import Path

import numpy as np
import pytest
from conftest import find_program, save_images
from onnx_models import PLAIN, save_pointwise_model
from PIL import Image

import cnncli
from cnncli.core.results import Detections
from cnncli.render.boxes import draw_boxes
from cnncli.render.fonts import find_font

needs_cjk_font = pytest.mark.skipif("DejaVu" in find_font("猫"), reason="no CJK font is installed")


@pytest.mark.parametrize(
    "names", [("Bär", "Bör"), ("конь", "день"), pytest.param("猫狗", marks=needs_cjk_font)]
)
def test_overlay_labels_have_glyphs(in_empty_directory, names):
    """Missing glyphs are all the same box, so two names of equal length would look alike."""
    model, image = save_pointwise_model("m", np.eye(3), PLAIN), np.full((300, 400, 3), (0, 200, 0), np.uint8)
    legends = [
        cnncli.segment(image, model=model, labels=["a", name, "c"]).draw(view="overlay") for name in names
    ]
    assert legends[0].tobytes() != legends[1].tobytes()
    boxes = [
        draw_boxes(
            image, Detections.from_dicts([{"id": 1, "label": name, "score": 1, "box": [50, 50, 99, 99]}])
        )
        for name in names
    ]
    assert not np.array_equal(*boxes)


@needs_cjk_font
def test_ghostscript_renders_chinese_as_poppler_does(cnn):
    save_images("街道上的猫和狗.png")
    cnn("pool", "街道上的猫和狗.png", "-o", "a.pdf")
    find_program("gs")("-q", "-r100", "-sDEVICE=pnggray", "-dTextAlphaBits=4", "-o", "gs.png", "a.pdf")
    find_program("pdftoppm")("-r", 100, "-gray", "-png", "-singlefile", "a.pdf", "poppler")
    titles = [
        Image.open(name).convert("L").crop((0, 15, 400, 55)).reduce(4) for name in ("gs.png", "poppler.png")
    ]
    assert np.corrcoef(*map(np.ravel, titles))[0, 1] > 0.9
    assert "街道上的猫和狗" in find_program("pdftotext")("a.pdf", "-").decode()


@pytest.mark.parametrize("options", [("--view", "figure"), ("--cmap", "Greys")])
@pytest.mark.slow
def test_unusable_matplotlib_backend_is_ignored(cnn, options):
    save_images("a.png")
    cnn("sobel", "a.png", *options, "-o", "expected.png")
    environment = os.environ | {"MPLBACKEND": "module://matplotlib_inline.backend_inline"}
    cnn("sobel", "a.png", *options, "-o", "actual.png", env=environment)
    assert Path("actual.png").read_bytes() == Path("expected.png").read_bytes()
