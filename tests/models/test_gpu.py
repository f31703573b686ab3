"""Each kind of network on a real GPU, against its module on the CPU. Without a GPU, these are skipped."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import stand_ins
import timm
import torch
import transformers
from conftest import SAMPLES
from PIL import Image
from torch.utils._pytree import tree_leaves

from cnncli.models import devices
from cnncli.models.network import Network
from cnncli.models.pytorch.architectures import load_network
from cnncli.models.pytorch.midas import MidasSmall

GPU = next((name for name in devices.GPUS if getattr(torch, name).is_available()), None)
pytestmark = pytest.mark.skipif(not GPU, reason="there is no GPU")

CHECKPOINTS = {
    "deeplabv3-resnet50": ("segment", lambda: stand_ins.build_torchvision_segmenter("deeplabv3_resnet50")),
    "lraspp-mobilenet": (
        "segment",
        lambda: stand_ins.build_torchvision_segmenter("lraspp_mobilenet_v3_large"),
    ),
    "midas-small": ("depth", lambda: stand_ins.calibrate_batch_norm(MidasSmall(), (256, 160))),
    "resnet50": ("classify", lambda: stand_ins.calibrate_batch_norm(timm.create_model("resnet50"))),
    "timm:test_vit": ("classify", lambda: timm.create_model("test_vit")),
}
DIRECTORIES = {
    "upernet": ("segment", stand_ins.build_upernet, transformers.SegformerImageProcessorPil),
    "dpt": ("depth", stand_ins.build_small_dpt, lambda: transformers.DPTImageProcessorPil(size=96)),
    "depth-anything": ("depth", stand_ins.build_depth_anything, None),
    "dinov2": (
        "train",
        lambda: transformers.Dinov2Model(transformers.Dinov2Config(num_hidden_layers=4)),
        None,
    ),
}
DETECTORS = ("Detr", "RTDetr")


def build_network(name, directory, **options):
    torch.manual_seed(0)
    if name in CHECKPOINTS:
        task, build = CHECKPOINTS[name]
        torch.save(build().state_dict(), directory / "weights.pth")
        return Network.from_options(task, name, directory / "weights.pth", device=GPU, **options)
    if name in DETECTORS:
        return Network.from_options(
            "detect", stand_ins.save_small_detector(name, directory), device=GPU, **options
        )
    task, build, processor = DIRECTORIES[name]
    build().save_pretrained(directory)
    if processor:
        processor().save_pretrained(directory)
    return Network.from_options(task, directory, device=GPU, **options)


def assert_agrees(network, tolerance, *others):
    """Send images of two shapes from many threads, and compare each output with the CPU's."""
    photos = [Image.open(SAMPLES / name) for name in ("cat.jpg", "coffee.jpg")]
    images = [np.asarray(photo.resize(size)) for photo in photos for size in ((300, 200), (200, 230))]
    tensors = list(map(network.preprocess, images))
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda tensor: network.load().run(tensor, *others), tensors * 12))
    module = load_network(network.model, network.layer, network.is_grad_cam)[0]
    for index, tensor in enumerate(tensors):
        references = tree_leaves(module(*map(torch.from_numpy, (tensor, *others))))
        for outputs in results[index :: len(tensors)]:
            for actual, expected in zip(outputs, map(np.asarray, references), strict=True):
                if getattr(module, "is_unordered", False):
                    actual, expected = np.sort(actual, axis=1), np.sort(expected, axis=1)
                assert actual.shape == expected.shape
                assert np.linalg.norm(actual - expected) <= tolerance * np.linalg.norm(expected)


@pytest.mark.parametrize("name", [*CHECKPOINTS, *DIRECTORIES, *DETECTORS])
def test_exact_is_float32(name, tmp_path):
    assert_agrees(build_network(name, tmp_path), 1e-4)  # TF32's error would be ten times this


@pytest.mark.parametrize("name", ["deeplabv3-resnet50", "resnet50", "dpt", "dinov2"])
def test_fast_is_within_tolerance(name, tmp_path):
    assert_agrees(build_network(name, tmp_path, precision="fast"), 0.03)


@pytest.mark.parametrize("name", ["resnet50", "timm:test_vit"])
def test_heatmaps_match_cpu(name, tmp_path):
    assert_agrees(
        replace(build_network(name, tmp_path), is_grad_cam=True), 1e-2, np.full((1, 1), 7, np.float32)
    )


def test_feature_maps_match_cpu(tmp_path):
    assert_agrees(replace(build_network("resnet50", tmp_path), layer="layer2"), 1e-4)
