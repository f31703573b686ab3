"""Counts in mosaics, and the memory for a 400 MP GeoTIFF and for 500 masks.

Usage: [coins|horses|geotiff|masks...].
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time

import cv2
import numpy as np
import skimage.data
import tifffile
from commands import CNN
from inputs import find_photo, get_test_data_path
from PIL import Image

COIN_ROWS = {
    54: (47, 100, 156, 215, 276, 335),
    125: (45, 103, 153, 205, 271, 336),
    195: (43, 101, 154, 212, 274, 347),
    265: (46, 114, 176, 245, 301, 358),
}
SIDE, TILE_SIDE = 20_000, 512


def run_cnn(command: str) -> str:
    started = time.perf_counter()
    with subprocess.Popen([CNN, *command.split()], stdout=subprocess.PIPE, text=True) as process:
        stdout = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    print(
        f"{time.perf_counter() - started:.0f} s, {usage.ru_maxrss / 1e3:,.0f} MB: cnn {command[:100]}",
        flush=True,
    )
    return stdout


def count_coins() -> None:
    coins = skimage.data.coins()
    strokes = np.zeros((*coins.shape, 4), np.uint8)
    for y, columns in COIN_ROWS.items():
        for x in columns[y % 2 :: 2]:
            cv2.line(strokes, (x - 10, y), (x + 10, y), (255, 0, 0, 255), 5)
    for start, end in (
        ((5, 90), (378, 90)),
        ((5, 160), (378, 160)),
        ((74, 5), (74, 230)),
        ((5, 296), (378, 296)),
    ):
        cv2.line(strokes, start, end, (0, 0, 255, 255), 3)
    for name, count in (("single", 1), ("mosaic", 8)):
        Image.fromarray(np.tile(coins, (count, count))).save(f"{name}.png")
        Image.fromarray(np.tile(strokes, (count, count, 1))).save(f"{name}.strokes.png")
    for name in ("single", "mosaic"):
        run_cnn(
            f"train segment {name}.png {name}.strokes.png -o {name}.onnx --labels background=blue,coin=red -q"
        )
        rows = json.loads(run_cnn(f"segment mosaic.png -m {name}.onnx then measure --json"))["objects"]
        print(f"trained on the {name} image: {len(rows):,} of 1,536 coins")


def count_horses() -> None:
    photo = Image.open(find_photo("horse_and_rider.jpg"))
    photo.thumbnail((320, 320))
    Image.fromarray(np.tile(photo, (8, 8, 1))).save("horses.png")
    print(len(run_cnn("detect horses.png --classes horse --tile 800").splitlines()), "of 64 horses")


def segment_geotiff() -> None:
    photo = np.asarray(Image.open(find_photo("highway.jpg")))

    def iter_tiles():
        for top, left in np.ndindex(*(-(-SIDE // TILE_SIDE),) * 2):
            rows, columns = (np.arange(TILE_SIDE) + TILE_SIDE * start for start in (top, left))
            yield photo.take(rows, 0, mode="wrap").take(columns, 1, mode="wrap")

    keys = (1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, 32633)
    tags = [
        (33550, "d", 3, (0.5, 0.5, 0)),
        (33922, "d", 6, (0, 0, 0, 500_000, 4_000_000, 0)),
        (34735, "H", 12, keys),
    ]
    tifffile.imwrite(
        "large.tif",
        iter_tiles(),
        shape=(SIDE, SIDE, 3),
        dtype=np.uint8,
        tile=(TILE_SIDE,) * 2,
        extratags=tags,
    )
    model = get_test_data_path("models", "deeplabv3_mnv2_voc_257.onnx")
    run_cnn(f"segment large.tif -m {model} --tile 720 -o mask.tif")
    for name in ("large.tif", "mask.tif"):
        print(json.loads(subprocess.check_output(["gdalinfo", "-json", name]))["cornerCoordinates"])


def segment_many_objects() -> None:
    boxes = [f"--box {160 * x},{150 * y},{160 * x + 150},{150 * y + 140}" for y, x in np.ndindex(20, 25)]
    Image.open(find_photo("highway.jpg")).resize((4000, 3000)).save("12mp.jpg")
    run_cnn(f"segment 12mp.jpg --view overlay -o overlay.jpg -q {' '.join(boxes)}")


if __name__ == "__main__":
    cases = {
        "coins": count_coins,
        "horses": count_horses,
        "geotiff": segment_geotiff,
        "masks": segment_many_objects,
    }
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        for name in sys.argv[1:] or cases:
            cases[name]()
