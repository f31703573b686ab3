"""Trains the edge detector that cnn ships, on scenes that it draws from a seed."""

import argparse
import time
import warnings
from pathlib import Path

import cv2
import numpy as np
import torch
from scenes import Bank, generate_scene
from torch import nn
from torch.nn import functional

WEIGHTS = Path(__file__).parents[2] / "cnncli" / "models" / "edges.onnx"
BATCH_SIZE, TEXTURE_COUNT = 12, 840
WEIGHT_DECAY = 0.02
EDGE_WEIGHT = 2  # in the loss, as outlines are rare


def build_block(inputs, outputs, stride=1, side=3):
    convolution = nn.Conv2d(inputs, outputs, side, stride, (side - 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class UNet(nn.Module):
    """From RGB on 0..255, with sides that are multiples of 16, to each pixel's logit."""

    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList(
            [
                build_block(3, 16, 2, 4),
                nn.Sequential(build_block(16, 32, 2), build_block(32, 32)),
                nn.Sequential(build_block(32, 48, 2), build_block(48, 48)),
                nn.Sequential(build_block(48, 64, 2), build_block(64, 64), build_block(64, 48, side=1)),
            ]
        )
        self.up = nn.ModuleList([build_block(48, 32), build_block(32, 16), build_block(16, 16)])
        self.last = nn.Conv2d(16, 4, 1)
        nn.init.constant_(self.last.bias, -2.5)
        with torch.no_grad():  # start from lightness and from faint differences of color, not from R, G and B
            first = self.down[0][0].weight
            first -= first.mean(dim=(2, 3), keepdim=True)
            first[:8] = first[:8].mean(dim=1, keepdim=True) * 1.7
            first[8:14] -= first[8:14].mean(dim=1, keepdim=True)

    def forward(self, image):
        # Replicate the border: zero padding would create an edge around the image.
        maps = [functional.pad(image / 64 - 2, (1, 1, 1, 1), mode="replicate")]
        for layer in self.down:
            maps.append(layer(maps[-1]))
        result = maps.pop()
        for layer in self.up:
            result = layer(maps.pop() + functional.interpolate(result, scale_factor=2.0, mode="nearest"))
        return functional.pixel_shuffle(self.last(result), 2)


class Muon(torch.optim.Optimizer):
    """Momentum whose steps are made orthogonal (Jordan and others, 2024). PyTorch's rejects 4-D weights."""

    @torch.no_grad()
    def step(self):
        rate = self.param_groups[0]["lr"]
        for kernel in self.param_groups[0]["params"]:
            momentum = self.state[kernel].setdefault("momentum", torch.zeros_like(kernel))
            step = kernel.grad.lerp(momentum.lerp_(kernel.grad, 0.1), 0.9).flatten(1)
            step /= step.norm() + 1e-12
            for _ in range(5):  # Newton and Schulz's iteration takes all singular values towards 1
                gram = step @ step.T
                step = 3.4445 * step + (2.0315 * gram @ gram - 4.775 * gram) @ step
            kernel.mul_(1 - rate * WEIGHT_DECAY).sub_(rate * step.reshape(kernel.shape))


def train(images, outlines, steps, rng):
    network = UNet().to(memory_format=torch.channels_last)
    network.down[0][0].padding = (0, 0)
    parameters = list(network.parameters())
    kernels = [tensor for tensor in parameters if tensor.ndim == 4 and tensor is not network.last.weight]
    others = [tensor for tensor in parameters if not any(tensor is kernel for kernel in kernels)]
    optimizers = Muon(kernels, {"lr": 0.02}), torch.optim.AdamW(others, 0.01, weight_decay=0, fused=True)
    schedules = [
        torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min((step + 1) / 30, 1 - step / steps))
        for optimizer in optimizers
    ]
    started, losses = time.perf_counter(), []
    for step in range(1, steps + 1):
        batch = rng.integers(len(images), size=BATCH_SIZE)
        rotations, flip = rng.integers(4), rng.choice([1, -1])
        inputs, truth = (
            torch.from_numpy(np.rot90(array[batch], rotations, (1, 2))[:, ::flip].copy())
            .float()
            .permute(0, 3, 1, 2)
            for array in (images, outlines)
        )
        loss = functional.binary_cross_entropy_with_logits(
            network(inputs), truth / 255, pos_weight=torch.tensor(EDGE_WEIGHT)
        )
        network.zero_grad()
        loss.backward()
        for stepper in (*optimizers, *schedules):
            stepper.step()
        losses.append(loss.item())
        if step % (steps // 10) == 0:
            print(
                f"step {step}: loss {np.mean(losses[-200:]):.4f}, {time.perf_counter() - started:.0f} s",
                flush=True,
            )
    return network.eval().to(memory_format=torch.contiguous_format)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", type=int, default=20_000)
    parser.add_argument("--steps", type=int, default=15_000)
    parser.add_argument("--output", default=WEIGHTS)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(1)  # the order of sums, and so the weights, would depend on the cores
    cv2.setNumThreads(1)
    rng = np.random.default_rng(0)
    bank = Bank(rng, TEXTURE_COUNT)
    drawn = (
        (image, np.rint(255 * lines[..., None]).astype(np.uint8))
        for image, lines in (generate_scene(rng, bank) for _ in range(arguments.scenes))
    )
    network = train(*map(np.stack, zip(*drawn, strict=True)), arguments.steps, rng)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            nn.Sequential(network, nn.Sigmoid()).eval(),
            (torch.zeros(1, 3, 64, 64),),
            arguments.output,
            input_names=["image"],
            output_names=["probability"],
            dynamic_axes=dict.fromkeys(["image", "probability"], {2: "height", 3: "width"}),  # noqa: RUF024
            opset_version=17,
            dynamo=False,
        )


if __name__ == "__main__":
    main()
