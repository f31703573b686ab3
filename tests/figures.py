"""Helpers that parse and check figures."""

import base64
import io
import itertools
import re
from xml.etree import ElementTree

import numpy as np
from PIL import Image

from cnncli.render.figures.backend import measure_text_width


def read_svg_texts(svg):
    return [element.text for element in ElementTree.parse(svg).findall(".//{*}text")]


def read_svg_images(svg):
    """Yield each embedded image as displayed, with its x, y, width and height in points."""
    for element in ElementTree.parse(svg).findall(".//{*}image"):
        encoded = element.get("{http://www.w3.org/1999/xlink}href").partition(",")[2]
        pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(encoded))).convert("RGB"))
        assert re.match(r"scale\(1 -1\)", element.get("transform"))
        x, y, width, height = (float(element.get(name)) for name in ("x", "y", "width", "height"))
        yield pixels[::-1], (x, -y, width, height)


def assert_legible(page):
    """Assert that all texts and images are inside the page and that none overlap."""
    boxes = [(rect.left, rect.top, rect.right, rect.bottom, "an image") for rect, _ in page.images]
    for (x, y), text, size, align, _, is_bold in page.text_elements:
        width, half_height = measure_text_width(text, size, is_bold), 0.4 * size / 72
        left = x - width * {"left": 0, "center": 0.5, "right": 1}[align]
        boxes.append((left, y - half_height, left + width, y + half_height, text))
    for left, top, right, bottom, text in boxes:
        assert 0 <= left < right <= page.width and 0 <= top < bottom <= page.height, text
    for a, b in itertools.combinations(boxes, 2):
        assert a[2] <= b[0] or b[2] <= a[0] or a[3] <= b[1] or b[3] <= a[1], (a[4], b[4])
