"""Draws samples/digit.png: a 3, as with a felt pen."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

upper, lower = np.radians(np.linspace(-150, 90, 40)), np.radians(np.linspace(-90, 150, 40))
x = np.r_[400 + 130 * np.cos(upper), 400 + 160 * np.cos(lower)]
y = np.r_[265 + 110 * np.sin(upper), 510 + 135 * np.sin(lower)]
page = Image.new("L", (800, 800), 245)
for center_x, center_y in zip(
    *(np.interp(np.linspace(0, 79, 800), range(80), values) for values in (x, y)), strict=True
):
    ImageDraw.Draw(page).circle((center_x - 0.12 * (center_y - 400), center_y), 26, 30)
page.reduce(4).save(Path(__file__).parents[1] / "samples" / "digit.png", optimize=True)
