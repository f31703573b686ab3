"""Trains the LeNet-5 weights that cnn ships. Usage: train_lenet5.py mnist.npz [--validate]

The file holds train_images, train_labels, test_images and test_labels. With --validate, the last 10,000
training digits stand in for the test set and nothing is saved: choose settings that way.
"""

import argparse
import functools
import math
from collections import OrderedDict
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval, fuse_linear_bn_eval

from cnncli.models.preprocessing.digits import preprocess_digit
from cnncli.models.pytorch.lenet import build_lenet5
from cnncli.training.loop import Trainer

WEIGHTS = Path(__file__).parents[1] / "cnncli" / "models" / "lenet5.safetensors"
BATCH_SIZE = 250
PRINTED_COUNT = 1500


def add_batch_norm(network: nn.Sequential) -> nn.Sequential:
    """Batch norm helps training, and is folded into the weights afterwards."""
    layers = OrderedDict()
    for name, layer in network.named_children():
        layers[name] = layer
        if name in ("c1", "c3", "c5", "f6"):
            layers[f"{name}_norm"] = (nn.BatchNorm2d if name in ("c1", "c3") else nn.BatchNorm1d)(
                len(layer.bias)
            )
    return nn.Sequential(layers)


def fold_batch_norm(network: nn.Sequential) -> nn.Sequential:
    plain = build_lenet5().eval()
    for name, layer in network.eval().named_children():
        if norm := getattr(network, f"{name}_norm", None):
            layer = (fuse_conv_bn_eval if isinstance(layer, nn.Conv2d) else fuse_linear_bn_eval)(layer, norm)
        if not name.endswith("_norm"):
            setattr(plain, name, layer)
    return plain


def render_printed_digits() -> list[torch.Tensor]:
    """MNIST is American handwriting. These add type, and the 1 with a flag or a foot and the barred 7."""
    rng, pages, labels = np.random.default_rng(0), [], []
    for index in range(PRINTED_COUNT):
        page = Image.new("L", (140, 140))
        pen, label = ImageDraw.Draw(page), index // 3 % 10 if index % 3 else int(rng.choice([1, 1, 1, 7]))
        if index % 3:
            font = ImageFont.load_default(100)
            pen.text((70, 70), str(label), 255, font, "mm", stroke_width=rng.integers(5), stroke_fill=255)
        else:
            flag_width, flag_height, foot = rng.uniform((14, 5, 14), (28, 26, 28))
            strokes = [
                [(70 - flag_width, 25 + flag_height), (70, 25), (70, 115)],
                [(70 - foot, 115), (70 + foot, 115)],
            ]
            if label == 7:
                strokes = [[(40, 25), (100, 25), (35 + flag_width, 115)], [(78 - foot, 70), (78 + foot, 70)]]
            width = int(rng.integers(7, 17))
            for stroke in strokes[: 1 + (label == 7 or rng.random() < 0.5)]:
                pen.line(stroke, 255, width, "curve")
        pages.append(preprocess_digit(np.asarray(page), is_checked=False))
        labels.append(label)
    return [torch.from_numpy(np.concatenate(pages)), torch.tensor(labels)]


def distort_digits(digits: torch.Tensor, strength: float) -> torch.Tensor:
    """A random affine map and a smooth warp for each digit, and a thinner or thicker pen."""
    count = len(digits)
    std = torch.tensor([[0.11, 0.16, 0.06], [0.11, 0.08, 0.06]])
    affine = torch.eye(2, 3) + strength * std * torch.randn(count, 2, 3)
    knots = functional.affine_grid(affine, (count, 1, 7, 7), align_corners=True)
    knots += strength * 0.045 * torch.randn_like(knots)
    grid = functional.interpolate(knots.permute(0, 3, 1, 2), 32, mode="bilinear", align_corners=True)
    moved = functional.grid_sample(digits, grid.permute(0, 2, 3, 1), align_corners=True)
    return (moved * torch.exp(0.25 * torch.randn(count, 1, 1, 1))).clamp(max=1)


def train(digits: torch.Tensor, labels: torch.Tensor, epochs: int) -> nn.Sequential:
    network = add_batch_norm(build_lenet5()).to(memory_format=torch.channels_last)
    trainer = Trainer({network: 0.01}, epochs * math.ceil(len(digits) / BATCH_SIZE), weight_decay=0.05)

    def compute_loss(strength: float, batch: torch.Tensor) -> torch.Tensor:
        logits = network(distort_digits(digits[batch], strength))
        return functional.cross_entropy(logits, labels[batch], label_smoothing=0.02)

    network.train()
    for epoch in range(epochs):
        strength = 1 - 0.5 * (epoch / epochs) ** 3  # end nearer to real digits
        batches = torch.randperm(len(digits)).split(BATCH_SIZE)
        trainer.run_steps(batches, functools.partial(compute_loss, strength), "fitting", len(batches))
    return fold_batch_norm(network)


def export_onnx(network: nn.Sequential) -> None:
    """Save the ONNX file that `classify` runs without conversion. `features` needs the named layers."""
    example, path = torch.zeros(1, 1, 32, 32), WEIGHTS.with_suffix(".onnx")
    torch.onnx.export(network, (example,), path, input_names=["image"], opset_version=17, dynamo=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mnist")
    parser.add_argument("--validate", action="store_true")
    parser.add_argument("--epochs", type=int, default=80)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(1)  # the order of sums, and so the weights, would depend on the cores

    def load_split(split: str) -> list[torch.Tensor]:
        mnist = np.load(arguments.mnist)
        digits = np.concatenate(
            [preprocess_digit(image, is_checked=False) for image in mnist[f"{split}_images"]]
        )
        return [torch.from_numpy(digits), torch.from_numpy(mnist[f"{split}_labels"]).long()]

    training = load_split("train")
    if arguments.validate:
        digits, labels = (tensor[-10_000:] for tensor in training)
        training = [tensor[:-10_000] for tensor in training]
    else:
        digits, labels = load_split("test")
    network = train(*map(torch.cat, zip(training, render_printed_digits(), strict=True)), arguments.epochs)
    with torch.no_grad():
        print(f"error: {(network(digits).argmax(1) != labels).float().mean():.2%}")
    if not arguments.validate:
        save_file({key: value.contiguous() for key, value in network.state_dict().items()}, WEIGHTS)
        export_onnx(network)


if __name__ == "__main__":
    main()
