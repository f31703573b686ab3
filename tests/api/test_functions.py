"""The Python functions do what the commands do."""

import inspect
import io
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import SAMPLES, list_files, read_contents, save_images
from onnx_models import PLAIN, save_pointwise_model
from PIL import Image

import cnncli
from cnncli.cli.main import iter_commands
from cnncli.options import COMMANDS

CAT = SAMPLES / "cat.jpg"
CALLS = {
    "sobel --axis y --sigma 2": {"axis": "y", "sigma": 2},
    "gradient-magnitude": {},
    "edges --input-range 10:200": {"input_range": (10, 200)},
    "convolve -k sharpen --gray --stride 2x1 --bias 0.5": {
        "kernel": "sharpen",
        "gray": True,
        "stride": (2, 1),
        "bias": 0.5,
    },
    "correlate -k k.txt --padding 1": {"kernel": Path("k.txt"), "padding": 1},
    "pool -k 3 --mode avg": {"window": 3, "mode": "avg"},
    "segment -m s.onnx": {"model": "s.onnx"},
    "segment -m s.onnx --classes g,2 --size 20": {
        "model": "s.onnx",
        "classes": ["g", 2],
        "size": 20,
    },
    "segment -m s.onnx --view overlay --labels a,b,c": {
        "model": "s.onnx",
        "view": "overlay",
        "labels": ["a", "b", "c"],
    },
    "depth -m d.onnx": {"model": "d.onnx"},
    "features -m s.onnx --size 30": {"model": "s.onnx", "size": 30},
}


@pytest.fixture(autouse=True)
def models(cnn):
    save_pointwise_model("s", np.diag([1, 1.3, 1.7]), PLAIN + 'labels = ["r", "g", "b"]')
    save_pointwise_model("d", [1, 2, 3], PLAIN + 'output = "depth"')
    Path("k.txt").write_text("1 -1\n2 0")


@pytest.mark.parametrize("command_line", CALLS)
def test_a_result_is_saved_and_drawn_as_the_command_would(cnn, command_line):
    result = getattr(cnncli, command_line.split()[0].replace("-", "_"))(CAT, **CALLS[command_line])
    for extension in ("png", "tif", "npy"):
        cnn(*command_line.split(), CAT, "-o", f"command.{extension}")
        result.save(f"python.{extension}")
        assert Path(f"python.{extension}").read_bytes() == Path(f"command.{extension}").read_bytes()
    np.testing.assert_array_equal(result.draw().convert("RGB"), Image.open("command.png").convert("RGB"))
    assert Image.open(io.BytesIO(result._repr_png_())).width > 100


@pytest.mark.parametrize("command_line", CALLS)
def test_the_command_resumes_a_directory_that_python_made(cnn, command_line):
    save_images("d/a.png", "d/sub/b.png")
    results = cnncli.run(command_line.split()[0], "d", "out/", **CALLS[command_line])
    assert "2 kept" in cnn(*command_line.split(), "d", "-o", "out/", "--resume").stderr
    before = read_contents("out")
    assert [
        json.loads(json_line)
        for json_line in cnn(*command_line.split(), "d", "-o", "out/", "--json").text.splitlines()
    ] == results
    assert read_contents("out") == before


def test_every_image_command_has_an_operation_and_a_function():
    declared = sorted(
        command.name
        for command in iter_commands()
        if "inputs" in inspect.signature(command.function).parameters
    )
    assert declared == sorted(COMMANDS)
    assert {name.replace("-", "_") for name in declared} <= set(cnncli.__all__)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA", "P", "1", "I;16", "F", "I", "CMYK"])
def test_a_pillow_image_is_read_as_its_file(mode):
    image = Image.open(CAT).resize((40, 20))
    image = image.convert("L").convert(mode) if mode in ("I;16", "F", "I") else image.convert(mode)
    if "A" in mode:
        image.putalpha(90)
    name, exif = "in.tif" if mode in ("F", "I", "CMYK") else "in.png", Image.Exif()
    exif[0x0112] = 6
    image.save(name, exif=exif)
    expected = cnncli.pool(name)
    assert expected.shape[:2] == (20, 10)
    np.testing.assert_allclose(cnncli.pool(Image.open(name)), expected, atol=1 if mode == "CMYK" else 0)


def test_drawn_result_decodes_to_its_values():
    derivative, segmentation = cnncli.sobel(CAT), cnncli.segment(CAT, model="s.onnx")
    np.testing.assert_allclose(cnncli.pool(derivative.draw(), window=1), derivative, atol=0.6)
    np.testing.assert_array_equal(cnncli.pool(segmentation.draw(), window=1), segmentation.ids)
    assert cnncli.pool(segmentation.draw().convert("RGB")).ndim == 3


def test_chained_functions_propagate_metadata(cnn):
    cnn("convolve", CAT, "-k", "sharpen", "then", "pool", "-o", "command.png")
    cnncli.pool(cnncli.convolve(cnncli.read_image(CAT), "sharpen")).save("python.png")
    assert Path("python.png").read_bytes() == Path("command.png").read_bytes()
    cnncli.pool(cnncli.segment(CAT, model="s.onnx")).save("ids.png")
    assert Image.open("ids.png").mode == "P"
    with pytest.raises(cnncli.UsageError, match="never replaced"):
        cnncli.pool(cnncli.sobel("ids.png")).save("ids.png")


def test_a_result_is_an_ordinary_array():
    result = cnncli.pool(CAT)
    assert (result.dtype, type(result + 1), type(result.max()), repr(result)[:6]) == (
        "f4",
        np.ndarray,
        np.float32,
        "array(",
    )
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(result)), torch.from_numpy(result))
    before = np.asarray(result.draw())
    result /= 255
    np.testing.assert_array_equal(result.draw(), before)
    assert result[:5]._repr_png_() is cnncli.sobel([[1, 2]])._repr_png_() is None
    segmentation = pickle.loads(pickle.dumps(cnncli.segment(CAT, model="s.onnx", classes="g")))
    np.testing.assert_array_equal(segmentation.mask, 255 * (segmentation.ids == 1))
    segmentation.ids[:] = 2
    assert segmentation.classes() == [{"id": 2, "label": "b", "share": 1}]


def test_one_call_runs_a_video_or_a_chain(cnn, ffmpeg):
    ffmpeg("-f", "lavfi", "-i", "testsrc=size=64x48:rate=5", "-frames:v", 6, "v.mp4")
    results = cnncli.run("segment", "v.mp4", "masks/", model="s.onnx", every=2)
    assert [(result["frame"], result["time"], result["output"]) for result in results] == [
        (n, n / 5, f"masks/00000{n}.png") for n in (0, 2, 4)
    ]
    cnncli.run([("convolve", {"kernel": np.ones((2, 2))}), "gradient_magnitude"], Path("v.mp4"), "python.mp4")
    cnn("convolve", "v.mp4", "-k", "1 1; 1 1", "then", "gradient-magnitude", "-o", "command.mp4")
    assert Path("python.mp4").read_bytes() == Path("command.mp4").read_bytes()


def test_run_protects_outputs_and_reports_failed_inputs():
    save_images("d/a.png", "d/c.png")
    Path("d/b.png").write_bytes(b"")
    with pytest.raises(cnncli.FailedInputsError, match=r"1 input failed. d/b.png") as caught:
        cnncli.run("convolve", "d", "out/", kernel=[[1, 2]])
    assert (len(caught.value.results), list_files("out")) == (3, [".cnn.json", "a.png", "c.png"])
    with pytest.raises(cnncli.UsageError, match="other content"):
        cnncli.run("convolve", "d", "out/", kernel=[[1, 3]], resume=True)
    with pytest.raises(cnncli.UsageError, match="another command"):
        cnncli.run("edges", "d", "out/")
    with pytest.raises(cnncli.UsageError, match="Did you mean sobel"):
        cnncli.run("sobol", "d")


def test_layer_shapes_of_a_module_instance(cnn):
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8), torch.nn.Dropout().eval())
    before = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    summary = cnncli.layer_shapes(module, (10, 12, 3))
    assert (summary.params, summary.macs, summary.layers[-1].output) == (240, 8 * 10 * 27 * 8, (8, 10, 8))
    assert [part.training for part in module] == [True, True, False]
    torch.testing.assert_close(module.state_dict(), before)
    assert f"{cnncli.layer_shapes('lenet5')}\n" == cnn("shapes", "lenet5").text


@pytest.mark.parametrize(
    "change", ["array[:] = array / 255", "array /= 255", "torch.from_numpy(array).div_(255)"]
)
def test_rescaled_result_loses_its_range(change):
    array = cnncli.convolve(CAT, "gaussian:1")
    exec(change)
    np.testing.assert_array_equal(cnncli.edges(array), cnncli.edges(np.array(array)))
    assert cnncli.edges(array).any()


def test_copy_keeps_metadata_and_slice_cannot_overwrite_inputs():
    save_images("a.png")
    result = cnncli.convolve("a.png", "k.txt")
    np.testing.assert_array_equal(result.copy().draw(), result.draw())
    assert type(pickle.loads(pickle.dumps(result))) is np.ndarray
    for name in ("a.png", "k.txt"):
        with pytest.raises(cnncli.UsageError, match="never replaced"):
            cnncli.pool(result[:4].copy()).save(name)


def test_segmentation_reflects_edits_to_ids_but_not_to_the_input():
    photo = np.array(Image.open(CAT))
    segmentation = cnncli.segment(photo, model="s.onnx", classes=np.int64(1))
    before = np.asarray(segmentation.draw(view="overlay"))
    photo[:] = 0
    np.testing.assert_array_equal(segmentation.draw(view="overlay"), before)
    segmentation.ids[:] = 255
    assert (segmentation.mask.any(), segmentation.classes()) == (
        False,
        [{"id": 255, "label": "class 255", "share": 1}],
    )


def test_exif_orientation_is_not_applied_to_a_rotated_image():
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("L", (8, 4)).save("in.jpg", exif=exif)
    assert cnncli.sobel(Image.open("in.jpg").rotate(-90, expand=True)).shape == (8, 4)


def test_options_of_a_run_are_checked_and_recorded():
    save_images("d/a.png")
    cnncli.run("segment", "d", "out/", model="s.onnx", classes=iter("r"))
    for options, message in [
        ({"classes": iter("g")}, "other settings"),
        ({"clases": "g"}, "Did you mean classes"),
    ]:
        with pytest.raises(cnncli.UsageError, match=message):
            cnncli.run("segment", "d", "out/", model="s.onnx", resume=True, **options)


def test_tracing_does_not_modify_the_module():
    class Caching(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.positions, self.conv = None, torch.nn.LazyConv2d(4, 3)
            self.register_buffer("calls", torch.zeros(1))

        def forward(self, image):
            self.calls += 1
            if self.positions is None:
                self.positions = torch.randn(image.shape[-2:]).to(image.device)
            return self.conv(image + self.positions)

    module, rng_state = Caching(), torch.get_rng_state()
    assert cnncli.layer_shapes(module, (8, 8, 3)).params == 112
    assert (module.positions, module.calls.item(), module.conv.has_uninitialized_params()) == (None, 0, True)
    assert torch.equal(torch.get_rng_state(), rng_state)
