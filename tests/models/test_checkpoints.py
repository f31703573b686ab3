"""Checkpoints in the formats that training scripts save, with --weights and --labels."""

import argparse
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from conftest import SAMPLES
from PIL import Image
from stand_ins import calibrate_batch_norm

import cnncli
from cnncli.models.labels.label_set import read_labels
from cnncli.models.model import Local
from cnncli.models.network import Network
from cnncli.models.preprocessing.tensors import to_tensor
from cnncli.models.pytorch.adapters.transformers import SingleOutput
from cnncli.models.pytorch.architectures import load_network
from cnncli.models.pytorch.missing_weights import find_required_weight
from cnncli.models.sources.lookup import find_model

CAT = SAMPLES / "cat.jpg"


@pytest.fixture(scope="module")
def resnet():
    torch.manual_seed(0)
    return calibrate_batch_norm(torchvision.models.resnet18(num_classes=3)).requires_grad_(False)


def load_checkpoint(name, saved, directory, layer=None, **options):
    torch.save(saved, file := directory / "weights.pth", **options)
    return load_network(replace(find_model(name), source=Local(str(file))), layer)


def add_prefix(prefix, state):
    return {prefix + key: value for key, value in state.items()}


WRAPPINGS = {
    "DataParallel": lambda state: add_prefix("module.", state),
    "compiled": lambda state: add_prefix("_orig_mod.module.", state),
    "Lightning": lambda state: {"epoch": 3, "state_dict": add_prefix("model.", state)},
    "the tutorial's": lambda state: {"model_state_dict": state, "optimizer_state_dict": {"state": {}}},
    "torchvision's script": lambda state: {"model": state, "args": argparse.Namespace(data=Path("data"))},
    "averaged": lambda state: {"state_dict": {"fc.bias": torch.ones(1)}, "state_dict_ema": state},
    "AveragedModel": lambda state: {
        "model_ema": add_prefix("module.", state) | {"n_averaged": torch.tensor(9)}
    },
    "its own key": lambda state: {"net": state, "best": np.float64(0.9), "losses": np.ones(3, np.float32)},
    "without counters": lambda state: {key: tensor for key, tensor in state.items() if "tracked" not in key},
}


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize("wrapping", WRAPPINGS)
@pytest.mark.sampled(18)
def test_training_script_checkpoints_load(resnet, tmp_path, wrapping, is_zip):
    saved = WRAPPINGS[wrapping](dict(resnet.state_dict()))
    module, labels = load_checkpoint("resnet18", saved, tmp_path, _use_new_zipfile_serialization=is_zip)
    image = torch.randn(1, 3, 64, 64)
    torch.testing.assert_close(module(image), resnet(image))
    assert labels == ("class 0", "class 1", "class 2")


@pytest.mark.slow
def test_mismatched_checkpoints_are_rejected(resnet, tmp_path):
    state = resnet.state_dict()
    for saved, message in [
        (
            torchvision.models.resnet34().state_dict(),
            "it has layer1.2.conv1.weight, which that network does not",
        ),
        (
            state | {"conv1.weight": torch.ones(64, 1, 7, 7)},
            r"its conv1.weight is \[64, 1, 7, 7\], not \[64, 3",
        ),
        (
            {key: tensor for key, tensor in state.items() if key != "bn1.running_var"},
            "such as bn1.running_var",
        ),
        ({"teacher": state, "student": state}, "several networks: teacher, student"),
        ([1, 2], "contains no weights"),
    ]:
        with pytest.raises(cnncli.CnnError, match=message):
            load_checkpoint("resnet18", saved, tmp_path)


def test_backbone_checkpoint_has_features_but_no_classes(resnet, tmp_path):
    backbone = {key: tensor for key, tensor in resnet.state_dict().items() if not key.startswith("fc.")}
    image = torch.randn(1, 3, 64, 64)
    torch.testing.assert_close(
        load_checkpoint("resnet18", backbone, tmp_path, "conv1")[0](image), resnet.conv1(image)
    )
    with pytest.raises(cnncli.CnnError, match=r"lacks 2 of the weights of resnet18, such as fc\.weight"):
        load_checkpoint("resnet18", backbone, tmp_path)


def build_small_beit():
    """Build a BEiT whose auxiliary head runs, but does not affect the logits."""
    sizes = {"hidden_size": 8, "num_attention_heads": 2, "intermediate_size": 8, "num_hidden_layers": 4}
    config = transformers.BeitConfig(**sizes, image_size=64, out_indices=[1, 2, 3, 4], use_mask_token=True)
    return SingleOutput(transformers.BeitForSemanticSegmentation(config))


@pytest.mark.parametrize("build", [build_small_beit, lambda: timm.create_model("test_vit", img_size=64)])
@pytest.mark.slow
def test_required_weights_are_those_with_gradients(build):
    torch.manual_seed(0)
    network, shape = build().eval(), (1, 3, 64, 64)
    network(torch.randn(shape)).sum().backward()
    for name, weight in network.named_parameters():
        original = weight.detach().clone()
        assert find_required_weight(network, {name: weight}, shape) == (None if weight.grad is None else name)
        weight.data = original


@pytest.mark.slow
def test_fine_tuned_classifier_matches_torch(cnn, refused, resnet):
    torch.save(resnet.state_dict(), "pets.pth")
    expected = resnet(
        torch.tensor(Network.from_options("classify", "resnet18").preprocess(cnncli.read_image(CAT)))
    )
    command = ("classify", CAT, "-m", "resnet18", "--weights", "pets.pth")
    top = json.loads(cnn(*command, "--json").text)["top"]
    assert [prediction["label"] for prediction in top] == [
        f"class {id}" for id in expected[0].argsort(descending=True)
    ]
    assert top[0]["probability"] == pytest.approx(expected.softmax(1).max().item(), abs=1e-4)

    header, *rows = cnn(*command, "--labels", 'cat, =1+1, "dog"', "--format", "csv").text.splitlines()
    assert header == "input,label,probability"
    assert [row.split(",")[1] for row in rows] == [
        ["cat", "'=1+1", '"""dog"""'][prediction["id"]] for prediction in top
    ]
    assert "3 classes, but --labels names 2" in refused(*command, "--labels", "cat,dog")


@pytest.mark.parametrize("classes", [1, 3])
@pytest.mark.sampled(2)
@pytest.mark.slow
def test_fine_tuned_segmenter_matches_torch(cnn, classes):
    torch.manual_seed(0)
    model = calibrate_batch_norm(
        torchvision.models.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None, num_classes=classes)
    )
    torch.save(model.state_dict(), "roads.pth")
    photo = np.asarray(Image.open(SAMPLES / "coffee.jpg").resize((240, 160)))
    Image.fromarray(photo).save("in.png")
    with torch.no_grad():
        logits = model(
            torch.tensor(to_tensor(photo, find_model("lraspp-mobilenet").preprocess_config, (160, 240)))
        )["out"][0]
    expected = (logits[0] > 0 if classes == 1 else logits.argmax(0) == 1).numpy()
    options = ("-m", "lraspp-mobilenet", "--weights", "roads.pth", "--size", "native", "--classes", "road")
    cnn("segment", "in.png", *options, "--labels", "ground,road" + ",car" * (classes == 3))
    assert 0.02 < expected.mean() < 0.98
    assert (np.asarray(Image.open("in.segment.png")) == 255 * expected).mean() > 0.999


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "tabby cat\ncafé\n7\n"),
        ("a.txt", "\ufefftabby cat \r\ncafé\r\n7\r\n\r\n"),
        ("a.txt", "tabby cat\rcafé\r7"),
        ("a.csv", "tabby cat, café, 7\n"),
        ("a.txt", "0\ttabby cat\n1\tcafé\n2\t7\n"),
        ("a.txt", "0 tabby cat\n1 café\n2 7\n"),
        ("a.yaml", "1: café\n0: tabby cat\n2: 7\n"),
        ("a.json", '["tabby\xa0cat", " café", "7"]'),
        ("a.json", '{"1": "café", "0": "tabby cat", "2": "7"}'),
        ("a.json", '{"café": 1, "tabby cat": 0, "7": 2}'),
    ],
)
def test_label_file_formats_are_parsed(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read_labels(str(tmp_path / name)).names == ("tabby cat", "café", "7")


def test_invalid_labels_are_rejected(tmp_path):
    (tmp_path / "wide.txt").write_text("a\nb", "utf-16")
    (tmp_path / "gap.json").write_text('{"0": "a", "two": "b"}')
    cases = [("gone.txt", "no such file"), ("a,,b", "one is empty")]
    for labels, message in [*cases, (tmp_path / "wide.txt", "UTF-8"), (tmp_path / "gap.json", "each id")]:
        with pytest.raises(cnncli.UsageError, match=message):
            read_labels(labels)
