"""Measuring, training from random weights, and several models on one video."""

import shlex
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from commands import CNN, OUT, Cases, Commands, build_script_command
from inputs import get_test_data_path, make_video_clip
from model_cases import build_stand_in_arguments

MNIST_LAYERS = "conv5-16 relu pool2 conv5-32 relu pool2 fc10"


def make_mask_directory(count: int, side: int, blob_side: int) -> str:
    directory, rng = Path(f"masks-{count}-{side}-{blob_side}"), np.random.default_rng(0)
    if not directory.exists():
        directory.mkdir()
        for index in range(count):
            noise = cv2.resize(
                rng.normal(size=(side // blob_side,) * 2), (side, side), interpolation=cv2.INTER_CUBIC
            )
            cv2.imwrite(str(directory / f"{index}.png"), (noise > 1) * np.uint8(255))
    return str(directory)


def compare_measure(count: int, side: int, blob_side: int) -> Commands:
    source = make_mask_directory(count, side, blob_side)
    return {
        "cnn": [CNN, "measure", source, "--format", "csv"],
        "regionprops": [*build_script_command("peers/skimage_measure"), source],
    }


def compare_training() -> Commands:
    mnist = get_test_data_path("mnist", "mnist.npz")
    return {
        "cnn": [CNN, "train", "classify", mnist, "-m", MNIST_LAYERS, "-o", f"{OUT}.onnx"],
        "PyTorch": [*build_script_command("peers/torch_train_mnist"), mnist],
    }


def compare_three_models() -> Commands:
    segment, depth = (list(build_stand_in_arguments(name)) for name in ("deeplabv3-mobilenet", "midas-small"))
    stages, inputs = [segment, depth, ["detect", "--size", "320"]], [make_video_clip(), "--every", "15", "-q"]
    commands = [shlex.join([CNN, *stage, *inputs]) + f' -o "$0.{stage[0]}.mp4"' for stage in stages]
    saves = [[*stage, "--save", f"{OUT}.{stage[0]}.mp4", "then"] for stage in stages[:2]]
    return {
        "cnn": [CNN, *saves[0], *saves[1], *stages[2], *inputs, "-o", f"{OUT}.mp4"],
        "three commands": ["sh", "-c", " && ".join(commands), OUT],
    }


CASES: Cases = {
    "directory: measure, 100 x 1 MP, 200 regions each": partial(compare_measure, 100, 1000, 20),
    "directory: measure, 200 x 0.25 MP, 5 regions each": partial(compare_measure, 200, 500, 70),
    "file: measure, 16 MP, 100,000 regions": partial(compare_measure, 1, 4000, 4),
    "train: a typed network on MNIST, to 99.0%": compare_training,
    "video: three models, 20 x 720p": compare_three_models,
}
