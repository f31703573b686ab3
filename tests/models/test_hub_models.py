"""Models in the Hub's layout, against transformers: their processors, their weights, and their units."""

import json

import numpy as np
import pytest
import safetensors.numpy
import torch
import transformers
from conftest import SAMPLES
from PIL import Image
from stand_ins import build_small_dpt, calibrate_batch_norm

import cnncli
from cnncli.models.network import Network
from cnncli.models.openvino import dense
from cnncli.models.openvino.runtime import OpenVinoRuntime
from cnncli.models.sources import checkpoints
from cnncli.models.sources.lookup import find_model

PHOTO = Image.open(SAMPLES / "coffee.jpg")
DPT, SEGFORMER = transformers.DPTImageProcessorPil, transformers.SegformerImageProcessorPil
PROCESSORS = {
    "dpt": lambda: DPT(),
    "dpt on dinov2": lambda: DPT(
        do_resize=False,
        do_rescale=False,
        do_pad=True,
        size_divisor=14,
        image_mean=[123.675, 116.28, 103.53],
        image_std=[58.395, 57.12, 57.375],
    ),
    "aspect kept": lambda: DPT(keep_aspect_ratio=True, ensure_multiple_of=32),
    "aspect kept, any side": lambda: DPT(keep_aspect_ratio=True, size={"height": 384, "width": 512}),
    "size rounded": lambda: DPT(size={"height": 250, "width": 333}, ensure_multiple_of=14),
    "resized and padded": lambda: DPT(keep_aspect_ratio=True, do_pad=True, size_divisor=32),
    "fine-tuned depth anything": lambda: DPT(
        size={"height": 266, "width": 266},
        keep_aspect_ratio=True,
        ensure_multiple_of=14,
        image_mean=[0.2, 0.3, 0.4],
        image_std=[0.5, 0.25, 0.125],
    ),
    "mobilevit": lambda: transformers.MobileViTImageProcessorPil(do_center_crop=False),
    "mobilenet": lambda: transformers.MobileNetV2ImageProcessorPil(do_center_crop=False),
    "beit": lambda: transformers.BeitImageProcessorPil(size=640, do_center_crop=False),
    "not resized": lambda: SEGFORMER(do_resize=False),
    "one mean for all": lambda: SEGFORMER(image_mean=0.4, image_std=0.2),
    "not normalized": lambda: SEGFORMER(do_normalize=False, rescale_factor=1 / 127.5),
    "both edges": lambda: SEGFORMER(size={"shortest_edge": 300, "longest_edge": 500}),
    "within a box": lambda: SEGFORMER(size={"max_height": 300, "max_width": 500}),
    **{f"resample {code}": lambda code=code: SEGFORMER(resample=code) for code in (0, 1, 3, 4, 5)},
}


def write_config(directory, architecture="DepthAnythingForDepthEstimation", family="depth_anything"):
    (directory / "config.json").write_text(
        json.dumps({"architectures": [architecture], "model_type": family})
    )


@pytest.mark.parametrize("name", PROCESSORS)
@pytest.mark.sampled(7)
def test_input_matches_processor(name, tmp_path):
    processor = PROCESSORS[name]()
    processor.save_pretrained(tmp_path)
    write_config(tmp_path)
    network, rng = Network.from_options("depth", tmp_path), np.random.default_rng(0)
    for size in [(451, 300), (97, 97), *rng.integers(250, 1000, (6, 2)).tolist()]:
        photo = PHOTO.resize(size)
        expected = processor(photo, return_tensors="np").pixel_values
        np.testing.assert_allclose(network.preprocess(np.asarray(photo)), expected, atol=2e-5, rtol=0)


def test_a_center_crop_becomes_a_stretch(tmp_path):
    processor = transformers.MobileViTImageProcessorPil(size=544, crop_size=512)
    processor.save_pretrained(tmp_path)
    write_config(tmp_path, "MobileViTForSemanticSegmentation", "mobilevit")
    whole = PHOTO.resize((512, 512), processor.resample)
    expected = processor(whole, do_resize=False, return_tensors="np").pixel_values
    actual = Network.from_options("segment", tmp_path).preprocess(np.asarray(PHOTO))
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_unsupported_preprocessing_is_rejected(tmp_path):
    write_config(tmp_path, "DPTForDepthEstimation", "dpt")
    with pytest.raises(cnncli.CnnError, match="never guessed"):
        find_model(str(tmp_path))
    transformers.ZoeDepthImageProcessorPil().save_pretrained(tmp_path)  # it pads by reflection
    with pytest.raises(cnncli.CnnError, match="cannot reproduce the preprocessing"):
        find_model(str(tmp_path))
    (tmp_path / "preprocessor_config.json").write_text("{")
    with pytest.raises(cnncli.CnnError, match=r"cannot use its preprocessor_config\.json"):
        find_model(str(tmp_path))


def compute_expected_depth(model, processor, photo):
    output = model(**processor(photo, return_tensors="pt"))
    return processor.post_process_depth_estimation(output, [photo.size[::-1]])[0]["predicted_depth"]


@pytest.mark.parametrize("shard_size", ["1GB", "100kB"])
@pytest.mark.slow
def test_dpt_loads_without_unused_weights(tmp_path, monkeypatch, shard_size):
    monkeypatch.setattr(dense, "MIN_MATMUL_WEIGHTS", 2000)
    model, processor = build_small_dpt(), DPT(size=96)
    unused = "neck.fusion_stage.layers.0.residual_layer1."
    state = {key: value for key, value in model.state_dict().items() if not key.startswith(unused)}
    model.save_pretrained(tmp_path, state_dict=state, max_shard_size=shard_size)
    processor.save_pretrained(tmp_path)
    assert isinstance(Network.from_options("depth", tmp_path).load().run, OpenVinoRuntime)
    actual = cnncli.depth(PHOTO, model=tmp_path).values
    assert actual.std() > 0.01
    np.testing.assert_allclose(actual, compute_expected_depth(model, processor, PHOTO), atol=1e-3, rtol=0)
    assert cnncli.depth(PHOTO, model=tmp_path, size=64).values.shape == actual.shape  # not square


def test_fingerprint_and_loading_depend_on_every_shard(tmp_path):
    build_small_dpt().save_pretrained(tmp_path, max_shard_size="100kB")
    DPT().save_pretrained(tmp_path)
    source, shard = find_model(str(tmp_path)).source, sorted(tmp_path.glob("*.safetensors"))[-1]
    before = checkpoints.compute_fingerprint(source)
    safetensors.numpy.save_file(
        {key: 2 * tensor for key, tensor in safetensors.numpy.load_file(shard).items()}, shard
    )
    assert checkpoints.compute_fingerprint(source) != before
    shard.unlink()
    with pytest.raises(cnncli.CnnError, match=f"names {shard.name}, which is missing"):
        cnncli.depth(PHOTO, model=tmp_path)


def test_padding_is_removed_from_result(tmp_path):
    backbone = transformers.Dinov2Config(
        hidden_size=32,
        num_attention_heads=2,
        num_hidden_layers=4,
        out_indices=[1, 2, 3, 4],
        reshape_hidden_states=False,
    )
    model, processor = build_small_dpt(backbone_config=backbone), PROCESSORS["dpt on dinov2"]()
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    photo = PHOTO.resize((115, 73))  # padded by 5 and 6, to 126x84
    padded = model(**processor(photo, return_tensors="pt")).predicted_depth
    expected = torch.nn.functional.interpolate(padded[None], (84, 126), mode="bilinear")[0, 0, 5:-6, 5:-6]
    actual = cnncli.depth(photo, model=tmp_path)
    assert actual.kind == "depth"
    np.testing.assert_allclose(actual.values, expected, atol=1e-3, rtol=0)


@pytest.mark.slow
def test_size_dependent_padding_stays_dynamic(tmp_path):
    torch.manual_seed(0)
    config = transformers.MobileNetV2Config(num_labels=3, depth_multiplier=0.35, output_stride=16)
    model = calibrate_batch_norm(transformers.MobileNetV2ForSemanticSegmentation(config))
    model.save_pretrained(tmp_path)
    transformers.MobileNetV2ImageProcessorPil().save_pretrained(tmp_path)
    network, photo = (
        Network.from_options("segment", tmp_path, size="native"),
        np.asarray(PHOTO.resize((769, 513))),
    )
    actual = network.forward({"image": network.preprocess(photo)})["scores"]
    assert actual.shape == (1, 3, 33, 49)
    with torch.no_grad():
        np.testing.assert_allclose(actual, model(torch.tensor(network.preprocess(photo))).logits, atol=1e-3)


@pytest.mark.slow
def test_a_warm_run_imports_no_transformers(cnn, tmp_path):
    build_small_dpt().save_pretrained(tmp_path / "model")
    DPT(size=96).save_pretrained(tmp_path / "model")
    arguments = ("depth", SAMPLES / "cat.jpg", "-m", "model")
    assert "transformers" not in cnn(*arguments).stderr
    log = cnn(*arguments, python=["-X", "importtime"]).stderr
    assert not {"torch", "transformers"} & {line.rpartition("|")[2].strip() for line in log.splitlines()}


@pytest.mark.parametrize(
    ("estimation", "expected"), [("metric", ("depth", "m")), ("relative", ("inverse-depth", None))]
)
def test_depth_kind_and_unit_follow_config(tmp_path, estimation, expected):
    config = transformers.DepthAnythingConfig(depth_estimation_type=estimation)
    config.architectures = ["DepthAnythingForDepthEstimation"]
    config.save_pretrained(tmp_path)
    model = find_model(str(tmp_path))
    assert (model.depth_kind, model.depth_unit) == expected
