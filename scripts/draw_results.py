"""Draws the images in the README and the manual, by running cnn on the samples. Usage: [NAME...]."""

import contextlib
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont

ROOT = Path(__file__).parents[1]
WIDTH, GAP, CAPTION = 1600, 14, 46
TRAINING = (
    "train segment samples/coffee.jpg samples/coffee.strokes.png -o mine.onnx "
    "--labels table=blue,saucer=lime,cup=magenta,coffee=cyan,spoon=yellow"
)
DIGIT_LAYERS = "conv5-16 relu pool2 conv5-32 relu pool2 fc10"
DIGIT_TRAINING = f'train classify mnist.npz -m "{DIGIT_LAYERS}" -o digits.onnx --plot curves.png'
# Rows of images, each with its caption and its command. A name alone is that sample.
SHEETS = {
    "objects.jpg": [
        {
            "--find person,helmet,flag,...": (
                'segment samples/astronaut.jpg --find "person,helmet,flag,space shuttle" --view overlay'
            ),
            "--box, --point, --view cutout": (
                "segment samples/astronaut.jpg --box 20,15,370,512 --point 260,380 "
                "--view cutout --background #d8e8f8"
            ),
            "--box, --point, --view blur --invert": (
                "segment samples/coffee.jpg --box 75,15,480,390 --point 290,140 --point 130,250 "
                "--point 360,280 --view blur --invert"
            ),
        },
    ],
    "results.jpg": [
        {
            "a photo": "astronaut.jpg",
            "cnn edges": "edges samples/astronaut.jpg --cmap Greys",
            "cnn depth": "depth samples/astronaut.jpg -m dpt-large",
            "cnn heatmap": "heatmap samples/cat.jpg -m resnet50",
        },
        {
            "cnn detect": "detect samples/coffee.jpg --classes cup,spoon",
            "cnn train, cnn segment": "segment samples/coffee.jpg -m mine.onnx --view overlay",
            "cnn convolve --explain 0,1": "convolve samples/matrix.txt -k samples/kernel.txt --explain 0,1",
        },
    ],
    "digits.jpg": [
        {"1": "curves.png", "2": "score classify digits.onnx mnist.npz"},
        {
            "3": "kernels digits.onnx:conv1",
            "4": "features samples/digit.png -m digits.onnx --layer relu1 --view figure",
            "5": "heatmap samples/digit.png -m digits.onnx --view figure",
        },
    ],
    "teaching.jpg": [
        {
            "1": 'correlate samples/astronaut.jpg -k "-1 0 1" --gray --border edge --view figure',
            "2": 'correlate samples/steps.txt -k "-1 0 1" --border edge --view figure',
        },
        {
            "3": "pool samples/pooling.txt --view figure",
            "4": "features samples/digit.png -m lenet5 --layer c1 --view figure",
        },
        {"5": "kernels resnet18:conv1", "6": "shapes lenet5"},
    ],
}


def run_cnn(command: str) -> None:
    subprocess.run([sys.executable, "-m", "cnncli", *shlex.split(command)], check=True)


def render_command(command: str) -> Image.Image:
    if " " not in command:
        return Image.open(command if os.path.exists(command) else f"samples/{command}").convert("RGB")
    run_cnn(f"{command} -o result.png")
    return Image.open("result.png").convert("RGB")


def render_row(row: dict[str, str]) -> Image.Image:
    """Render the row's images at one height. A numeric caption is omitted."""
    images = [render_command(command) for command in row.values()]
    height = round((WIDTH - GAP * (len(row) - 1)) / sum(image.width / image.height for image in images))
    strip, left = Image.new("RGB", (WIDTH, height + CAPTION), "white"), 0
    font = ImageFont.truetype(font_manager.findfont("DejaVu Sans Mono"), 22)
    for caption, image in zip(row, images, strict=True):
        width = round(image.width * height / image.height)
        strip.paste(image.resize((width, height), Image.Resampling.LANCZOS), (left, 0))
        if not caption.isdecimal():
            ImageDraw.Draw(strip).text((left + width // 2, height + 8), caption, "black", font, "ma")
        left += width + GAP
    return strip


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        Path("samples").symlink_to(ROOT / "samples")
        for name in sys.argv[1:] or SHEETS:
            if name == "results.jpg":
                run_cnn(TRAINING)
            if name == "digits.jpg":
                Path("mnist.npz").symlink_to(Path(os.environ["CNN_TEST_DATA"], "mnist", "mnist.npz"))
                run_cnn(DIGIT_TRAINING)
            strips = [render_row(row) for row in SHEETS[name]]
            sheet = Image.new("RGB", (WIDTH, sum(strip.height for strip in strips)))
            for index, strip in enumerate(strips):
                sheet.paste(strip, (0, sum(strip.height for strip in strips[:index])))
            sheet.save(ROOT / "docs" / name, quality=88, subsampling=0)
