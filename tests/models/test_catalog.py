"""The catalog's networks against their upstream implementations, on stand-in weights."""

import functools
import itertools
import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import openvino as ov
import pytest
import safetensors.numpy
import stand_ins
import torch
import torchvision
import transformers
from conftest import SAMPLES
from openvino import opset13 as ops
from PIL import Image
from stand_ins import build_torchvision_segmenter, build_upernet, calibrate_batch_norm

import cnncli
from cnncli.models.network import Network
from cnncli.models.openvino import dense, winograd
from cnncli.models.openvino.runtime import OpenVinoRuntime
from cnncli.models.preprocessing.config import PreprocessConfig
from cnncli.models.pytorch.export import export
from cnncli.models.pytorch.runtime import TorchRuntime
from cnncli.models.sources.lookup import find_model

PHOTO = SAMPLES / "coffee.jpg"


# The photo's size, and --size. No case has the aspect ratio at which the models are traced.
SIZE_CASES = [((600, 400), None), ((203, 331), "native"), ((600, 90), 64)]


@pytest.fixture(scope="module")
def segmenter(tmp_path_factory):
    @functools.cache
    def build(name):
        model = build_torchvision_segmenter(find_model(name).architecture)
        torch.save(model.state_dict(), file := tmp_path_factory.mktemp("weights") / "weights.pth")
        return model, file

    return build


@pytest.fixture(scope="module")
def deeplab(segmenter):
    return segmenter("deeplabv3-resnet50")


@pytest.fixture(scope="module")
def depth_anything(data, tmp_path_factory):
    models, directory = data / "models", tmp_path_factory.mktemp("depth-anything")
    seeded = runpy.run_path(models / "seeded_weights.py")
    state = seeded["make_state_dict"](json.loads((models / "depth_anything_v2_small.keys.json").read_text()))
    stand_ins.build_depth_anything().save_pretrained(directory)
    renamed = {}
    for key, names in json.loads((models / "depth_anything_v2_small.hf_names.json").read_text()).items():
        renamed.update(zip(names, np.split(state[key], len(names)), strict=True))
    safetensors.numpy.save_file(renamed, directory / "model.safetensors", {"format": "pt"})
    return directory, np.load(models / "depth_anything_v2_small.reference.npz"), seeded["uniform"]


def load_converted(task, model, weights=None, size=None):
    """Return a function that runs the network in OpenVINO."""
    runtime = Network.from_options(task, model, weights, size, device="cpu").load().run
    assert isinstance(runtime, OpenVinoRuntime)
    return lambda tensor: runtime(tensor)[0]


def compute_agreement(ids, logits):
    expected = torch.nn.functional.interpolate(logits, ids.shape, mode="bilinear")[0].argmax(0).numpy()
    assert len(np.unique(expected)) > 2
    return (ids == expected).mean()


@pytest.fixture(scope="module")
def midas(data, tmp_path_factory):
    seeded = runpy.run_path(data / "models" / "seeded_weights.py")
    state = seeded["make_state_dict"](json.loads((data / "models" / "midas_small.keys.json").read_text()))
    file = tmp_path_factory.mktemp("weights") / "midas.pt"
    tensors = {key: torch.from_numpy(value) for key, value in state.items()}
    torch.save(tensors, file, _use_new_zipfile_serialization=False)
    return file, np.load(data / "models" / "midas_small.reference.npz"), seeded["uniform"]


@pytest.mark.parametrize(("photo_size", "size"), SIZE_CASES)
@pytest.mark.parametrize("name", ["deeplabv3-resnet50", "deeplabv3-mobilenet", "lraspp-mobilenet"])
@pytest.mark.sampled(12)
def test_segmenters_agree_with_torchvision(segmenter, name, photo_size, size):
    model, weights = segmenter(name)
    photo = Image.open(PHOTO).resize(photo_size)
    upstream = torchvision.models.get_model_weights(find_model(name).architecture).DEFAULT
    transform = upstream.transforms(resize_size={None: 520, "native": None}.get(size, size))
    with torch.no_grad():
        logits = model(transform(photo)[None])["out"]
    assert load_converted("segment", name, weights)
    assert (
        compute_agreement(cnncli.segment(photo, model=name, weights=weights, size=size).ids, logits) >= 0.999
    )
    assert find_model(name).source.url == upstream.url
    assert find_model(name).labels[1:] == tuple(upstream.meta["categories"][1:])


def build_segformer():
    torch.manual_seed(0)
    config = transformers.SegformerConfig(num_labels=7, depths=[1, 1, 1, 1], decoder_hidden_size=32)
    return calibrate_batch_norm(transformers.SegformerForSemanticSegmentation(config))


@pytest.mark.parametrize("build", [build_upernet, build_segformer])
@pytest.mark.slow
def test_hub_directories_agree_with_transformers(build, tmp_path):
    model, processor = build(), transformers.SegformerImageProcessorPil()
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    for photo_size, size in SIZE_CASES[: 3 if build is build_upernet else 1]:
        photo = Image.open(PHOTO).resize(photo_size)
        width, height = {None: (512, 512), "native": photo_size, 64: (426, 64)}[size]
        with torch.no_grad():
            logits = model(
                **processor(photo, size={"height": height, "width": width}, return_tensors="pt")
            ).logits
        assert load_converted("segment", tmp_path, size=size)
        assert compute_agreement(cnncli.segment(photo, model=tmp_path, size=size).ids, logits) >= 0.999


@pytest.mark.slow
def test_directory_with_missing_weights_is_rejected(tmp_path):
    build_upernet().save_pretrained(tmp_path)
    state = safetensors.numpy.load_file(tmp_path / "model.safetensors")
    del state["decode_head.classifier.weight"]
    safetensors.numpy.save_file(state, tmp_path / "model.safetensors", {"format": "pt"})
    with pytest.raises(cnncli.CnnError, match=r"lacks 1 of the weights .* decode_head\.classifier\.weight"):
        cnncli.segment(Image.open(PHOTO), model=tmp_path)


@pytest.mark.slow
def test_depth_anything_matches_reference_outputs(depth_anything, midas):
    directory, reference, uniform = depth_anything
    run = load_converted("depth", directory)
    outputs = {
        "square_output_every2": run(uniform("input.square", [1, 3, 518, 518], -2.0, 2.0))[..., ::2, ::2],
        "wide_output_hf": run(uniform("input.wide", [1, 3, 98, 154], -2.0, 2.0)),
        "photo_depth_every2_hf": cnncli.depth(midas[1]["photo_rgb"], model=directory).values[::2, ::2],
    }
    for name, output in outputs.items():
        np.testing.assert_allclose(
            output.squeeze(), reference[name].squeeze(), atol=1e-4, rtol=0, err_msg=name
        )
    tall = uniform("input.tall", [1, 3, 280, 70], -2.0, 2.0)
    with torch.no_grad():
        expected = transformers.AutoModelForDepthEstimation.from_pretrained(directory)(torch.tensor(tall))[0]
    np.testing.assert_allclose(run(tall)[0], expected, atol=1e-4, rtol=0)
    known, from_directory = find_model("depth-anything-v2-small"), find_model(str(directory))
    assert (known.preprocess_config, known.upsample) == (
        from_directory.preprocess_config,
        from_directory.upsample,
    )


def test_ade20k_labels_match_published_list(data):
    published = json.loads((data / "models" / "labels.json").read_text())
    assert list(find_model("upernet-ade20k").labels) == published["ade20k"]


@pytest.mark.slow
def test_failed_conversion_falls_back_to_pytorch(segmenter, tmp_path, monkeypatch):
    options = {"model": "lraspp-mobilenet", "weights": segmenter("lraspp-mobilenet")[1]}
    expected = cnncli.segment(Image.open(PHOTO), **options).ids
    monkeypatch.setenv("CNN_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(ov, "convert_model", None)
    options["weights"] = shutil.copy(options["weights"], tmp_path)
    assert isinstance(Network.from_options("segment", **options).load().run, TorchRuntime)
    assert (cnncli.segment(Image.open(PHOTO), **options).ids == expected).mean() >= 0.999


def test_graph_with_constant_size_fails_dynamic_export():
    class ConstantWidth(torch.nn.Module):
        def forward(self, image):
            return image / int(image.shape[3])

    assert export(ConstantWidth(), PreprocessConfig((64, 64)), fixed_size=(8, 8))
    assert export(ConstantWidth(), PreprocessConfig((64, 64)), fixed_size=None) is None


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.sampled(3)
def test_rewritten_dense_layers_agree_with_torch(seed, monkeypatch):
    torch.manual_seed(seed)
    monkeypatch.setattr(dense, "MIN_MATMUL_WEIGHTS", 40)
    rng, nn = np.random.default_rng(seed), torch.nn
    widths, layers = rng.choice([1, 5, 9, 16], 5).tolist(), []
    for inputs, outputs in itertools.pairwise(widths):
        after = rng.choice([nn.GELU(), nn.GELU("tanh"), nn.Identity(), nn.LayerNorm(outputs)])
        layers += [nn.Linear(inputs, outputs, bool(rng.integers(2))), after]
    module = nn.Sequential(*layers, nn.Linear(widths[-1], 50)).eval().requires_grad_(False)
    graph = export(module, PreprocessConfig((7, widths[0])), (7, widths[0]))
    assert "Transpose" in {node.get_type_name() for node in graph.get_ops()}
    image = torch.randn(1, 3, 7, widths[0])
    actual = ov.compile_model(graph, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(image.numpy())[0]
    np.testing.assert_allclose(actual, module(image), atol=1e-4)


@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_gpus_agree_with_the_cpu(segmenter, device):
    photo = Image.open(PHOTO)
    options = {"model": "lraspp-mobilenet", "weights": segmenter("lraspp-mobilenet")[1]}
    if not getattr(torch, device).is_available():
        with pytest.raises(cnncli.CnnError, match="no such device"):
            cnncli.segment(photo, device=device, **options)
        pytest.skip(f"there is no {device} device")
    on_gpu, on_cpu = (cnncli.segment(photo, device=target, **options).ids for target in (device, "cpu"))
    assert (on_gpu == on_cpu).mean() >= 0.999


def test_warm_run_does_not_import_pytorch(cnn, deeplab):
    arguments = ("segment", PHOTO, "--weights", deeplab[1], "--size", "64")
    cnn(*arguments)
    log = cnn(*arguments, python=["-X", "importtime"]).stderr
    assert "openvino" in log
    assert "torch" not in {line.rpartition("|")[2].strip() for line in log.splitlines()}


@pytest.mark.parametrize("seed", range(25))
def test_winograd_agrees_with_torch(seed, tmp_path, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(winograd, "MIN_CHANNELS", 1)
    monkeypatch.setattr(winograd, "MAX_BUFFER_BYTES", 20_000)
    monkeypatch.setattr(winograd, "_is_profitable", lambda *_: True)
    dilation, size = int(rng.choice([1, 2, 4, 12])), rng.choice([1, 3, 4, 13, 30], 2)
    image, kernel = (rng.normal(size=shape).astype(np.float32) for shape in ((1, 5, *size), (7, 5, 3, 3)))
    source, both = ops.parameter(image.shape, np.float32), [dilation] * 2
    graph = ov.Model([ops.convolution(source, kernel, [1, 1], both, both, both)], [source])
    winograd.save_weights(graph, tmp_path)
    winograd.rewrite(graph, tmp_path)
    assert "Convolution" not in {node.get_type_name() for node in graph.get_ops()}
    result = ov.compile_model(graph, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(image)[0]
    expected = torch.nn.functional.conv2d(torch.tensor(image), torch.tensor(kernel), None, 1, both, both)
    np.testing.assert_allclose(result, expected, atol=2e-4, rtol=0)


@pytest.mark.slow
def test_midas_depth_map_matches_upstream(cnn, midas):
    weights, reference, _ = midas
    Image.fromarray(reference["photo_rgb"]).save("photo.png")
    run = cnn("depth", "photo.png", "-m", "midas-small", "--weights", weights, "-o", "depth.npy")
    np.testing.assert_allclose(np.load("depth.npy"), reference["photo_depth"].squeeze(), atol=1e-4, rtol=0)
    assert "larger is nearer" in run.stderr


@pytest.mark.parametrize(("name", "size"), [("square", [256, 256]), ("wide", [96, 160])])
@pytest.mark.sampled(2)
def test_midas_outputs_match_upstream(midas, name, size):
    weights, reference, uniform = midas
    runtime = load_converted("depth", "midas-small", weights)
    output = runtime(uniform(f"input.{name}", [1, 3, *size], -2.0, 2.0))
    np.testing.assert_allclose(output.squeeze(), reference[f"{name}_output"].squeeze(), atol=1e-4, rtol=0)


def test_midas_input_sizes_match_upstream(midas):
    preprocess_config = find_model("midas-small", "depth").preprocess_config
    for height, width, *expected in midas[1]["resize_table"].tolist():
        assert list(preprocess_config.get_input_size(height, width)) == [max(side, 32) for side in expected]


def test_panorama_input_area_is_bounded():
    height, width = find_model("deeplabv3-resnet50", "segment").preprocess_config.get_input_size(1000, 30_000)
    assert height * width <= 4 * 520**2
    assert width / height == pytest.approx(30, rel=0.01)


class CodeOnUnpickle:
    def __reduce__(self):
        return Path.touch, (Path("executed"),)


def test_invalid_weights_are_rejected(refused, deeplab):
    assert "no such file" in refused("segment", PHOTO, "--weights", "gone.pth")
    assert "not a checkpoint of midas-small" in refused(
        "depth", PHOTO, "-m", "midas-small", "--weights", deeplab[1]
    )
    torch.save({"weight": CodeOnUnpickle()}, "code.pth")
    assert "plain tensors" in refused("segment", PHOTO, "--weights", "code.pth")
