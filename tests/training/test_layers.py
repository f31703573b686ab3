"""`train classify -m LAYERS`, its data sets, and `score classify`."""

import gzip
import json
import struct
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from conftest import SAMPLES, list_files
from figures import read_svg_texts
from PIL import Image

import cnncli
from cnncli.core.notation import name_layers, parse_layers
from cnncli.datasets.classification import read_dataset
from cnncli.models.network import Network
from cnncli.models.pytorch.architectures import load_network
from cnncli.models.pytorch.trained.layers import PLAIN_LAYERS, build_layers
from cnncli.models.pytorch.trained.segmenter import Head

pytestmark = pytest.mark.usefixtures("in_empty_directory")
LAYERS = "conv3-8 bn relu pool2 conv3-8 relu gap dropout0.1 fc3"


def generate_stripes(count, seed=0):
    """Horizontal, vertical and diagonal ones."""
    rng, labels = np.random.default_rng(seed), np.arange(count) % 3
    y, x = np.mgrid[:12, :12]
    waves = np.sin(1.5 * np.array([y, x, x + y])[labels] + rng.uniform(0, 7, (count, 1, 1)))
    return (120 + 80 * waves + rng.normal(0, 10, waves.shape)).astype(np.uint8), labels


def save_stripes():
    (x_train, y_train), (x_test, y_test) = generate_stripes(300), generate_stripes(60, 1)
    np.savez("stripes.npz", x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test)
    Image.fromarray(x_test[1]).convert("RGB").save("vertical.png")
    return x_test


@pytest.mark.parametrize("seed", range(25))
def test_module_has_the_sizes_and_parameters_that_shapes_prints(seed):
    rng = np.random.default_rng(seed)
    choices = [
        "conv3-4",
        "conv5-8:s2:p1",
        "conv3-4:d2:nobias",
        "deconv2-4:s2",
        "pool2",
        "avgpool3:s1:p1",
        "bn",
        "dropout",
    ]
    activations = [name for name in PLAIN_LAYERS if name not in ("gap", "flatten")]
    text = " ".join(
        [
            *rng.choice(choices, 3),
            rng.choice(activations),
            rng.choice(["gap", "flatten", "relu"]),
            "fc7 bn fc3",
        ]
    )
    module = build_layers(name_layers(parse_layers(text)), (40, 36, 3))
    example = torch.zeros(1, 3, 40, 36)
    for (name, layer), expected in zip(
        module.named_children(), cnncli.layer_shapes(text, (40, 36, 3)).as_json()["layers"], strict=True
    ):
        example = layer(example)
        assert (name, sum(weights.numel() for weights in layer.parameters())) == (
            expected["name"],
            expected["params"],
        )
        assert [*example.shape[2:], example.shape[1]] == expected["output"]


def test_trained_network_works_with_every_command(cnn):
    images = save_stripes()
    arguments = [
        "train",
        "classify",
        "stripes.npz",
        "-m",
        LAYERS,
        "--labels",
        "rows,columns,diagonals",
        "--epochs",
        4,
    ]
    result = cnn(*arguments, "-o", "m.onnx", "--plot", "curves.svg", "--json")
    report = json.loads(result.text)
    assert min(report["accuracy"], report["test_accuracy"]) > 0.95
    assert "epoch 4/4: loss" in result.stderr
    assert {"loss", "accuracy", "validation"} <= set(read_svg_texts(Path("curves.svg")))
    for name, seed, is_equal in (("same.onnx", 0, True), ("other.onnx", 1, False)):
        cnn(*arguments, "-o", name, "--seed", seed)
        assert (Path(name).read_bytes() == Path("m.onnx").read_bytes()) == is_equal

    assert cnncli.classify("vertical.png", model="m.onnx")[0]["label"] == "columns"
    score = cnncli.score("classify", "m.onnx", "stripes.npz", output="matrix.svg")
    assert (score["pictures"], score["accuracy"]) == (60, report["test_accuracy"])
    assert np.sum(score["confusion"], axis=1).tolist() == [20, 20, 20]
    assert cnncli.layer_shapes("m.onnx").layers == cnncli.layer_shapes(LAYERS, (12, 12, 1)).layers

    network = Network.from_options("classify", "m.onnx")
    module, tensor = load_network(network.model, None)[0], network.preprocess(images[1])
    (logits,) = onnxruntime.InferenceSession("m.onnx").run(None, {"image": tensor.repeat(2, axis=0)})
    np.testing.assert_allclose(logits[1:], module(torch.from_numpy(tensor)), atol=1e-4)
    for index, name in enumerate(["conv1", "bn1", "relu1", "pool1"], 1):
        expected = torch.nn.Sequential(*list(module)[:index])(torch.from_numpy(tensor))[0].permute(1, 2, 0)
        np.testing.assert_allclose(
            cnncli.features(images[1], model="m.onnx", layer=name), expected, atol=1e-4
        )
    assert cnncli.features(images[1], model="m.onnx", layer="dropout1").shape == (1, 8)
    assert f"{module.conv1.weight[0, 0, 0, 0]:.2f}"[:-1] in cnn("kernels", "m.onnx:conv1").text
    heatmap = cnncli.heatmap("vertical.png", model="m.onnx", layer="conv2")
    assert (heatmap.guess["label"], heatmap.values.max()) == ("columns", 1)


def test_a_digit_model_reads_a_photo(data):
    mnist = np.load(data / "mnist" / "mnist.npz")
    np.savez("digits.npz", **{key: mnist[key][-6000:] for key in ("train_images", "train_labels")})
    cnncli.train("classify", "digits.npz", output="m.onnx", model="lenet5", epochs=3)
    expected = cnncli.classify(SAMPLES / "digit.png", model="lenet5")[0]["label"]
    assert cnncli.classify(SAMPLES / "digit.png", model="m.onnx")[0]["label"] == expected
    pages = [
        np.pad(255 - np.kron(digit, np.ones((6, 6), np.uint8)), 90, constant_values=255)
        for digit in mnist["train_images"][:20]
    ]
    labels = [cnncli.classify(page, model="m.onnx")[0]["label"] for page in pages]
    assert (labels == mnist["train_labels"][:20].astype(str)).sum() >= 18


@pytest.mark.parametrize(
    "layout", ["medmnist", "floats", "flat", "channels first", "fortran", "idx", "directories"]
)
def test_each_data_set_layout_has_the_same_images(layout):
    images, labels = generate_stripes(9)
    arrays = {
        "medmnist": {"train_images": images, "train_labels": labels[:, None].astype(np.uint8)},
        "floats": {"X_train": images[..., None] / 255, "y_train": np.eye(3)[labels]},
        "flat": {"x_train": images.reshape(9, -1).astype(np.int64), "y_train": labels.astype(float)},
        "channels first": {"x_train": images[:, None], "y_train": labels.astype(str)},
        "fortran": {"x_train": np.asfortranarray(images), "y_train": labels},
    }
    Path("set").mkdir()
    if layout == "idx":
        Path("set/train-images-idx3-ubyte.gz").write_bytes(
            gzip.compress(struct.pack(">4I", 2051, 9, 12, 12) + images.tobytes())
        )
        Path("set/train-labels.idx1-ubyte").write_bytes(struct.pack(">2I", 2049, 9) + bytes(labels.tolist()))
    elif layout == "directories":
        for index, (image, label) in enumerate(zip(images, labels, strict=True)):
            Path(f"set/train/{label}").mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(f"set/train/{label}/{index}.png")
    else:
        np.savez_compressed("set.npz", **arrays[layout])
    dataset = read_dataset("set.npz" if layout in arrays else "set")
    assert dataset.names == ["0", "1", "2"]
    actual = sorted(
        (id, dataset.train.read_image(index).tobytes()) for index, id in enumerate(dataset.train.class_ids)
    )
    assert actual == sorted((label, image.tobytes()) for image, label in zip(images, labels, strict=True))


@pytest.mark.parametrize(
    ("layers", "options", "message", "status"),
    [
        ("conv3-4 fc10", "", "fc1 outputs 10 values, but the data set has 3 classes", 2),
        ("pool4 conv5-4:p0 fc3", "", "conv1", 1),
        ("conv3-4 step fc3", "", "step1 has no gradient", 2),
        ("conv3-4 relu fc3", "--learning-rate 1000", "--learning-rate", 1),
        (
            "conv3-4 relu fc8 relu fc3",
            "--learning-rate 1e20 --epochs 1 --batch-size 999",
            "--learning-rate",
            1,
        ),
        ("fc8 bn fc3", "--batch-size 1", "--batch-size", 2),
        ("fc3", "--input 12x12x2", "1 or 3 channels", 2),
        ("fc3", "--plot curves.txt", "--plot curves.txt", 2),
        ("dinov2-small", "--epochs 3", "--epochs is for", 2),
    ],
)
def test_bad_networks_are_refused_and_leave_nothing(cnn, layers, options, message, status):
    save_stripes()
    assert (
        message
        in cnn(
            "train", "classify", "stripes.npz", "-m", layers, *options.split(), "-o", "m.onnx", status=status
        ).stderr
    )
    assert list_files() == ["stripes.npz", "vertical.png"]


def test_idx_files_of_two_data_sets_are_not_mixed():
    for prefix, level in (("a", 1), ("b", 2)):
        Path(f"{prefix}-train-images-idx3-ubyte").write_bytes(
            struct.pack(">4I4B", 2051, 1, 2, 2, *[level] * 4)
        )
        Path(f"{prefix}-train-labels-idx1-ubyte").write_bytes(struct.pack(">2IB", 2049, 1, level))
    assert read_dataset("b-train-images-idx3-ubyte").names == ["2"]
    with pytest.raises(cnncli.CnnError, match="several data sets"):
        read_dataset(".")


def test_a_test_split_alone_is_scored():
    for name in "17":
        Path(f"set/test/{name}").mkdir(parents=True)
        Image.fromarray(np.pad(np.full((20, 3), 255, np.uint8), 9)).save(f"set/test/{name}/bar.png")
    assert cnncli.score("classify", "lenet5", "set")["confusion"] == [[1, 0], [1, 0]]


def test_trained_modules_create_no_tensor_on_another_device():
    head, image = (
        Head(torch.zeros(8), torch.ones(8), 3).to("meta").eval(),
        torch.zeros(1, 3, 42, 56, device="meta"),
    )
    assert head.compute_probabilities(image, torch.zeros(1, 13, 8, device="meta")).shape == (1, 3, 42, 56)


def test_sobel_explains_its_own_value(cnn):
    Path("m.txt").write_text("1 2 9; 3 5 8; 0 4 20")
    for axis in "xy":
        value = cnncli.sobel("m.txt", axis=axis)[1, 1]
        assert cnn("sobel", "m.txt", "--axis", axis, "--explain", "1,1").text.split()[-2:] == [
            "Result",
            f"{value:g}",
        ]
