"""Draws samples/coffee.strokes.png, trains on it, and shows both with the result in docs/training.jpg.

The strokes are model-labelled: a language model chose their points while looking at the photo.
"""

import tempfile
from pathlib import Path

from PIL import Image, ImageDraw

import cnncli

ROOT = Path(__file__).parents[1]
PHOTO, STROKES = ROOT / "samples" / "coffee.jpg", ROOT / "samples" / "coffee.strokes.png"
LINES = {
    "table=blue": [
        [(20, 30), (60, 110), (45, 230), (80, 315), (150, 375)],
        [(120, 45), (185, 15)],
        [(390, 15), (470, 75), (520, 190), (485, 315), (410, 385)],
    ],
    "saucer=lime": [[(155, 105), (105, 190), (135, 290), (240, 355), (370, 352), (440, 270), (430, 150)]],
    "cup=magenta": [
        [(190, 110), (225, 55), (300, 40), (370, 80), (388, 150), (350, 210), (290, 255)],
        [(190, 175), (232, 232), (215, 285)],
    ],
    "coffee=cyan": [[(230, 140), (275, 115), (335, 140), (290, 170)]],
    "spoon=yellow": [[(350, 300), (375, 265)], [(409, 78), (411, 98)]],
}

photo = Image.open(PHOTO)
pen = ImageDraw.Draw(strokes := Image.new("RGBA", photo.size))
for label, lines in LINES.items():
    for line in lines:
        pen.line(line, label.partition("=")[2], 9, joint="curve")
strokes.save(STROKES, optimize=True)

with tempfile.TemporaryDirectory() as directory:
    model = Path(directory, "coffee.onnx")
    cnncli.train("segment", PHOTO, STROKES, output=model, labels=list(LINES))
    result = cnncli.segment(PHOTO, model=model).draw(view="overlay")

panels = [photo, Image.alpha_composite(photo.convert("RGBA"), strokes), result]
sheet = Image.new("RGB", (3 * photo.width + 16, photo.height), "white")
for index, panel in enumerate(panels):
    sheet.paste(panel, (index * (photo.width + 8), 0))
sheet.save(ROOT / "docs" / "training.jpg", quality=85, subsampling=0)
