"""Threads, memory and GPUs. GPU failures are simulated by modules that run on the CPU."""

import os
import random
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import SAMPLES
from stand_ins import build_torchvision_segmenter

import cnncli
from cnncli.core.context import get_thread_limit
from cnncli.models import devices
from cnncli.models.network import Network
from cnncli.models.predictor import predict
from cnncli.models.preprocessing.config import PreprocessConfig
from cnncli.models.preprocessing.raw_batch import RawBatch
from cnncli.models.pytorch import device_steps, runtime
from cnncli.models.pytorch.runtime import TorchRuntime
from cnncli.models.tasks.classification import Classifier
from cnncli.models.tasks.segmentation import Segmenter, upsample_argmax

STAGE_IMAGES = device_steps.stage_images
OUT_OF_MEMORY = torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")


class MemoryLimitedConv(torch.nn.Conv2d):
    """A convolution that runs out of memory above `max_pixels` per batch."""

    def __init__(self, max_pixels):
        super().__init__(3, 4, 3)
        self.max_pixels, self.batches, self.failures = max_pixels, [], 0
        self.requires_grad_(False)

    def forward(self, batch):
        if batch[:, 0].numel() > self.max_pixels:
            self.failures += 1
            raise OUT_OF_MEMORY
        self.batches.append(len(batch))
        return super().forward(batch)


@pytest.mark.parametrize(
    ("max_pixels", "batches", "failure_count"),
    [(10_000, [12, 12], 0), (3 * 72, [3] * 8, 2), (72, [1] * 24, 3)],
)
def test_batch_is_split_until_it_fits_and_its_size_is_remembered(max_pixels, batches, failure_count):
    module = MemoryLimitedConv(max_pixels)
    run = TorchRuntime(module, "cpu", "exact")
    for tensor in np.random.default_rng(0).random((2, 12, 3, 8, 9), np.float32):
        expected = torch.nn.functional.conv2d(torch.tensor(tensor), module.weight, module.bias)
        np.testing.assert_allclose(run(tensor)[0], expected, atol=1e-6)
    assert (module.batches, module.failures) == (batches, failure_count)


def test_batches_of_mixed_sizes_equal_single_images(fake_gpu, tmp_path):
    fake_gpu(lambda _: None)
    torch.save(
        build_torchvision_segmenter("lraspp_mobilenet_v3_large").state_dict(), tmp_path / "weights.pth"
    )
    network = Network.from_options(
        "segment", "lraspp-mobilenet", tmp_path / "weights.pth", 64, device="cuda", batch_size=3
    )
    photo = cnncli.read_image(SAMPLES / "cat.jpg")
    images = [photo[20 * index :][:100, : 100 + 50 * (index % 2)] for index in range(7)]
    predictor, batch_sizes = Segmenter(network), []
    network.load().run._module.register_forward_hook(lambda _, inputs, __: batch_sizes.append(len(inputs[0])))
    label_maps = predict(predictor, images)
    assert batch_sizes == [3, 1, 3]
    for image, label_map in zip(images, label_maps, strict=True):
        (scores,) = network.load().run(network.preprocess(image))
        expected = predictor.decode({"scores": scores}, image).values.to_array()
        assert expected.min() < expected.max()
        assert np.mean(label_map.values.to_array() == expected) > 0.999


@pytest.mark.parametrize("seed", range(30))
def test_device_preprocessing_equals_the_hosts(seed):
    rng = random.Random(seed)
    config = PreprocessConfig(
        (rng.randint(16, 90), rng.randint(16, 90)),
        resample=rng.choice(["bilinear", "bicubic", "cubic"]),
        channels=rng.choice(["rgb", "bgr"]),
        crop=rng.choice([None, 0.875]),
        pad_to=rng.choice([1, 32]),
    )
    photo = np.asarray(cnncli.read_image(SAMPLES / "cat.jpg"))
    sizes = [(rng.randint(20, 120), rng.randint(20, 120)) for _ in range(2)]
    images = [photo[99 : 99 + height, 99 : 99 + width] for height, width in (*sizes, sizes[1])]
    batch = RawBatch([*images, np.ascontiguousarray(images[0][..., 1])], config, config.size)
    assert batch.is_supported
    actual = device_steps.preprocess_images(STAGE_IMAGES(batch.images, is_pinned=False), batch).numpy()
    # OpenCV's cubic is in floats. For the others, this is far below one level.
    np.testing.assert_allclose(actual, batch.to_array(), atol=1e-4)


def test_device_argmax_in_parts_equals_the_hosts(monkeypatch):
    scores, sizes = np.random.default_rng(0).normal(size=(21, 9, 13)).astype(np.float32), [(36, 50), (81, 99)]
    monkeypatch.setattr(device_steps, "MAX_UPSAMPLED_VALUES", 4 * 81 * 99)
    ids = device_steps.upsample_argmax(torch.from_numpy(scores), sizes).numpy()
    np.testing.assert_array_equal(ids, upsample_argmax(scores, sizes))


def test_only_bytes_cross_to_and_from_the_device(fake_gpu, tmp_path, monkeypatch):
    uploads, downloads = [], []
    fake_gpu(lambda tensor: uploads.append(tensor.nbytes))
    monkeypatch.setattr(torch.Tensor, "cpu", lambda tensor: downloads.append(tensor.nbytes) or tensor)
    torch.save(
        build_torchvision_segmenter("lraspp_mobilenet_v3_large").state_dict(), tmp_path / "weights.pth"
    )
    network = Network.from_options("segment", "lraspp-mobilenet", tmp_path / "weights.pth", 64, device="cuda")
    network.load()
    uploads.clear()
    downloads.clear()
    predict(Segmenter(network), [np.zeros((100, 150, 3), np.uint8)] * 4)
    assert (uploads, sum(downloads)) == ([4 * 100 * 150 * 3], 4 * 100 * 150)


def test_a_long_python_loop_moves_to_the_gpu(fake_gpu, monkeypatch):
    fake_gpu(lambda _: None)
    network = Network.from_options("classify", "lenet5")
    gigamacs = devices.GPU_START_SECONDS * devices.GIGAMACS_PER_CORE * get_thread_limit() / 2.5
    model = replace(network.model, name="looped", gigamacs=gigamacs)
    runtimes = [replace(network, model=model).load().run for _ in range(4)]
    assert [isinstance(run, TorchRuntime) for run in runtimes] == [False, False, True, True]


def test_oversized_image_uses_fallback_or_fails():
    tensor = np.ones((1, 3, 8, 9), np.float32)
    assert TorchRuntime(MemoryLimitedConv(10), "cpu", "exact", fallback=np.sum)(tensor) == tensor.size
    with pytest.raises(cnncli.CnnError, match="too little free memory for an input of 9x8") as caught:
        TorchRuntime(MemoryLimitedConv(10), "cpu", "exact")(tensor)
    assert not isinstance(caught.value, cnncli.InputError)  # the image is valid


@pytest.fixture
def fake_gpu(monkeypatch):
    """Make PyTorch report a CUDA device. Return a setter for the error that moving a tensor to it raises."""
    monkeypatch.setattr(devices, "has_gpu_driver", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda _: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(device_steps, "stage_images", lambda images, _: STAGE_IMAGES(images, is_pinned=False))
    original_to = torch.Tensor.to

    def set_error(error):
        def to(tensor, *arguments, **options):
            if not (arguments and str(arguments[0]) == "cuda"):
                return original_to(tensor, *arguments, **options)
            if failure := error(tensor):
                raise failure
            return tensor

        monkeypatch.setattr(torch.Tensor, "to", to)

    return set_error


def test_auto_selects_gpu_only_for_long_job(fake_gpu):
    fake_gpu(lambda _: None)
    assert [Network.from_options("segment").configure_for_job(count).device for count in (1, 10_000)] == [
        "cpu",
        "cuda",
    ]


def test_auto_skips_unsupported_gpu(fake_gpu):
    fake_gpu(lambda _: RuntimeError("CUDA error: no kernel image is available for execution on the device"))
    assert Network.from_options("segment").configure_for_job(10_000).device == "cpu"
    with pytest.raises(cnncli.CnnError, match=r"no kernel image.*use --device cpu"):
        Network.from_options("classify", "lenet5", device="cuda").load()


def test_auto_falls_back_to_cpu_when_gpu_is_out_of_memory(fake_gpu):
    fake_gpu(lambda tensor: OUT_OF_MEMORY if tensor.numel() > 100 else None)
    assert runtime.find_device_problem("cuda") is None
    on_cpu, digit = Network.from_options("classify", "lenet5"), np.eye(28, dtype=np.uint8) * 255
    long_job = replace(on_cpu, model=replace(on_cpu.model, gigamacs=1000)).configure_for_job(10_000)
    assert long_job.device == "cuda"
    assert predict(Classifier(long_job, 10), [digit]) == predict(Classifier(on_cpu, 10), [digit])
    with pytest.raises(cnncli.CnnError, match="does not fit"):
        Network.from_options("classify", "lenet5", device="cuda").load()


@pytest.mark.slow
def test_one_job_is_one_thread_in_pytorch(tmp_path):
    script = f"""
import torch, cnncli.cli.main
torch.set_num_threads(2)
thread_counts = set()
torch.nn.modules.module.register_module_forward_hook(lambda *_: thread_counts.add(torch.get_num_threads()))
cnncli.cli.main.run(["features", {str(SAMPLES / "cat.jpg")!r}, "-m", "lenet5", "-j", "1"])
print(thread_counts, torch.get_num_threads())
"""
    env = os.environ | {"CNN_CACHE_DIR": str(tmp_path)}
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=env).strip() == b"{1} 2"


@pytest.mark.skipif(sys.platform != "linux", reason="the limit is Linux's")
@pytest.mark.slow
def test_segment_runs_under_address_space_limit(cnn):
    import resource

    torch.save(build_torchvision_segmenter("deeplabv3_resnet50").state_dict(), "weights.pth")
    command = ("segment", SAMPLES / "cat.jpg", "--weights", "weights.pth", "-j", "2")
    cnn(*command, "-o", "expected.png")

    def create_limiter(kilobytes):
        return lambda: resource.setrlimit(resource.RLIMIT_AS, (1024 * kilobytes,) * 2)

    for kilobytes in (2_450_000, 3_000_000):
        cnn(*command, "-o", f"{kilobytes}.png", preexec_fn=create_limiter(kilobytes))
        assert np.mean(cnncli.read_image(f"{kilobytes}.png") == cnncli.read_image("expected.png")) > 0.999
