"""Several models on one input, --save, batches, and failures in the middle of a run."""

import json
import os
import shutil
from pathlib import Path

import av
import numpy as np
import pytest
import timm
import torch
from conftest import SAMPLES, list_files, read_contents, save_images
from onnx_models import PLAIN, save_pointwise_model
from PIL import Image
from stand_ins import calibrate_batch_norm, save_small_detector

import cnncli
from cnncli.models.tasks.segmentation import Segmenter
from cnncli.pipeline import steps
from cnncli.pipeline.records import journal

pytestmark = pytest.mark.usefixtures("in_empty_directory")
FRAME_COUNT = 6


@pytest.fixture(scope="module")
def detect(tmp_path_factory):
    return "detect", "-m", save_small_detector("Detr", tmp_path_factory.mktemp("detr")), "--min-score", 0.1


@pytest.fixture
def segment():
    return (
        "segment",
        "-m",
        save_pointwise_model("rgb", np.eye(3), PLAIN + 'labels = ["red", "green", "blue"]'),
    )


@pytest.fixture
def depth():
    return "depth", "-m", save_pointwise_model("depth", [[1, 0.5, 0.25]], PLAIN + 'output = "inverse-depth"')


@pytest.fixture
def video(ffmpeg):
    crop = "scale=160:-2,crop=96:64:4*n:20"
    ffmpeg("-loop", 1, "-i", SAMPLES / "coffee.jpg", "-vf", crop, "-frames:v", FRAME_COUNT, "v.mp4")
    return "v.mp4"


def parse_lines(run):
    return [json.loads(line) for line in run.text.splitlines()]


def read_results(directory):
    return {name: data for name, data in read_contents(directory).items() if name != ".cnn.json"}


def read_video(path):
    with av.open(path) as container:
        return np.array([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)], int)


def save_sensor_maps(directory, inverse_depth_directory):
    os.mkdir(directory)
    for path in Path(inverse_depth_directory).glob("*.npy"):
        np.save(Path(directory, path.name), 1 / (0.2 + np.load(path)))


def test_three_models_decode_once_and_equal_their_own_commands(
    cnn, video, segment, depth, detect, monkeypatch
):
    cnn(*depth, video, "--format", "npy", "-o", "relative/")
    save_sensor_maps("sensor", "relative")
    depth = (*depth, "--known", "sensor", "--depth-unit", "m", "--format", "npy")
    masks = parse_lines(cnn(*segment, video, "-o", "masks/", "--json"))
    cnn(*depth, video, "-o", "metres/")
    objects = parse_lines(cnn(*detect, video, "--depth", "metres", "--depth-unit", "m", "--json"))

    decoded_tasks, decode = [], steps._decode
    monkeypatch.setattr(steps, "_decode", lambda task: decoded_tasks.append(task) or decode(task))
    chain = *segment, video, "--save", "masks2/", "then", *depth, "--save", "metres2/", "then", *detect
    lines = parse_lines(cnn(*chain, "-o", "all.mp4", "--json"))

    assert len(decoded_tasks) == FRAME_COUNT or os.environ.get("CNN_TEST_WARM")
    assert read_results("masks2") == read_results("masks")
    assert read_results("metres2") == read_results("metres")
    assert [line["classes"] for line in lines] == [line["classes"] for line in masks]
    assert [line["objects"] for line in lines] == [line["objects"] for line in objects]
    assert all(line["objects"][0]["distance"] > 0 and line["unit"] == "m" for line in lines)
    assert read_video("all.mp4").shape == (FRAME_COUNT, 64, 96, 3)


def test_overlay_has_the_masks_and_the_boxes(cnn, segment, detect):
    shutil.copy(SAMPLES / "coffee.jpg", "a.jpg")
    cnn(*segment, "a.jpg", "--view", "overlay", "-o", "masks.png")
    cnn(*detect, "a.jpg", "-o", "boxes.png")
    cnn(*segment, "a.jpg", "then", *detect, "-o", "both.png")
    photo, masks, boxes, both = (
        np.asarray(Image.open(name), int) for name in ("a.jpg", "masks.png", "boxes.png", "both.png")
    )
    is_outside_boxes = (abs(boxes - photo) <= 2).all(axis=2)
    assert 0.2 < is_outside_boxes.mean() < 0.999
    assert (both == masks).all(axis=2)[is_outside_boxes].mean() > 0.98
    assert (both == boxes).all(axis=2)[~is_outside_boxes].mean() > 0.5


def test_filter_after_a_model_receives_its_result(cnn, depth):
    save_images("a.png")
    cnn(*depth, "a.png", "then", "pool", "--mode", "avg", "-k", "3", "-o", "pooled.npy")
    expected = np.reshape(cnncli.depth("a.png", model=depth[2]).values, (3, 3, 4, 3)).mean(axis=(1, 3))
    np.testing.assert_allclose(np.load("pooled.npy"), expected, rtol=1e-5)


def test_classify_after_detect_classifies_each_crop(cnn, detect):
    photo = Image.open(SAMPLES / "coffee.jpg")
    photo.save("a.png")
    torch.save(calibrate_batch_norm(timm.create_model("resnet18")).state_dict(), "weights.pth")
    classify = "classify", "-m", "resnet18", "--weights", "weights.pth", "--top", 2
    (line,) = parse_lines(cnn(*detect, "a.png", "then", *classify, "--json"))
    assert "top" not in line and len(line["objects"]) == 12
    for detection in line["objects"]:
        left, top, right, bottom = detection["box"]
        crop = photo.crop((int(left), int(top), int(np.ceil(right)), int(np.ceil(bottom))))
        expected = cnncli.classify(crop, model="resnet18", weights="weights.pth", top=2)
        assert [prediction["id"] for prediction in detection["top"]] == [
            prediction["id"] for prediction in expected
        ]


def test_filter_that_discards_the_objects_before_classify_is_refused(refused, segment, detect):
    save_images("a.png")
    classifier = save_pointwise_model("c", np.eye(3), PLAIN.replace("8, 12", "1, 1"))
    chain = *detect, "a.png", "then", *segment, "then", "sobel", "then", "classify", "-m", classifier
    assert "discards the objects" in refused(*chain, status=2)


def test_saved_stage_is_protected_and_resumed_like_the_output(cnn, refused, segment):
    save_images("in/a.png", "in/b.png")
    command = *segment, "in", "--save", "masks/", "then", "pool", "-o", "pooled/"
    cnn(*command)
    expected = read_contents()
    os.remove("masks/b.png")
    cnn(*command, "--resume")
    assert read_contents() == expected
    Path("masks/a.png").write_text("corrected")
    assert "masks/a.png" in refused(*command, status=2)
    assert "in/a.png" in refused("sobel", "in/a.png", "--save", "in/a.png", "then", "pool", status=2)
    os.symlink(".", "link")
    for output in ("x.png", "./x.png", "link/x.png"):
        chain = "sobel", "in/a.png", "--save", "x.png", "then", "pool", "-o", output
        assert "two outputs go to" in cnn(*chain, status=2).stderr
    assert (
        "--save x.png names one file"
        in cnn("sobel", "in", "--save", "x.png", "then", "pool", status=2).stderr
    )


def test_saving_a_video_to_one_image_says_so(cnn, video):
    assert "only the first" in cnn("sobel", video, "--save", "one.png", "then", "pool", "-o", "out/").stderr


def test_point_outside_a_video_is_one_error(refused, video, depth):
    assert "outside the image" in refused(
        *depth, video, "--known", "5,5=2", "--known", "500,5=9", "-o", "d.mp4"
    )


def test_save_writes_the_frames_of_a_piped_video(cnn, ffmpeg, video):
    ffmpeg("-i", video, "-c", "copy", "v.mkv")
    cnn("sobel", "--save", "saved/", "then", "pool", "-o", "out.mp4", stdin=Path("v.mkv").read_bytes())
    assert len(read_results("saved")) == len(read_video("out.mp4")) == FRAME_COUNT


def test_save_names_a_still_after_its_input(cnn, segment, detect):
    shutil.copy(SAMPLES / "coffee.jpg", "a.jpg")
    (line,) = parse_lines(cnn(*segment, "a.jpg", "--save", "masks/", "then", *detect, "--json"))
    assert "frame" not in line
    cnn("sobel", "a.jpg", "--save", "gradients/", "then", "pool", "-o", "out.mp4")
    assert list_files("masks") == list_files("gradients") == [".cnn.json", "a.png"]


def test_save_inside_the_output_directory_marks_both(cnn):
    save_images("a.png")
    cnn("sobel", "a.png", "--save", "out/saved/", "then", "pool", "-o", "out/")
    assert list_files("out") == [".cnn.json", "a.png", "saved/.cnn.json", "saved/a.png"]


def test_save_directory_is_not_searched_for_inputs(cnn):
    save_images("in/a.png", "in/saved/unrelated.png")
    for _ in range(2):
        cnn("sobel", "in", "--save", "in/saved/", "then", "pool", "-o", "out/")
    assert list_files("out") == [".cnn.json", "a.png"]


def test_save_records_the_rows_of_its_own_stage(cnn, segment, detect):
    shutil.copy(SAMPLES / "coffee.jpg", "a.jpg")
    (expected,) = parse_lines(cnn(*detect, "a.jpg", "--json"))
    cnn(*detect, "a.jpg", "--save", "boxes/", "then", *segment, "-o", "masks/")
    (line,) = parse_lines(cnn(*detect, "a.jpg", "-o", "boxes/", "--resume", "--json"))
    assert line == expected | {"output": "boxes/a.png", "kept": True}


def test_first_frame_output_is_reported_when_all_frames_are_saved(cnn, video):
    run = cnn("sobel", video, "--save", "saved/", "then", "pool", "-o", "first.png")
    assert "wrote first.png (48x32, 1 frame)" in run.stderr


@pytest.mark.parametrize("batch_size", [2, 5])
def test_batch_size_does_not_change_results(cnn, detect, batch_size):
    os.mkdir("in")
    for index in range(7):
        Image.open(SAMPLES / "cat.jpg").rotate(40 * index).resize((90, 60 + 20 * (index % 2))).save(
            f"in/{index}.png"
        )
    Path("in/3.png").write_text("damaged")
    command = *detect, "in", "--json"
    assert cnn(*command, "--batch-size", batch_size, status=1).text == cnn(*command, status=1).text


@pytest.mark.parametrize("output", ["out/", "out.mp4"])
def test_one_failed_frame_does_not_end_the_video(cnn, video, detect, output):
    os.mkdir("maps")
    for index in {*range(FRAME_COUNT)} - {2}:
        np.save(f"maps/{index:06}.npy", np.full((64, 96), 1.0 + index))
    command = *detect, video, "--depth", "maps", "--depth-unit", "m", "-o", output, "--json"
    run = cnn(*command, status=1)
    assert run.stderr.count("error:") == 1
    distances = [line["objects"][0]["distance"] for line in parse_lines(run) if "error" not in line]
    assert distances == [1, 2, 4, 5, 6]
    if output == "out.mp4":
        assert len(read_video(output)) == FRAME_COUNT
        return
    assert list_files(output) == [".cnn.json", *(f"{index:06}.png" for index in (0, 1, 3, 4, 5))]
    np.save("maps/000002.npy", np.full((64, 96), 3.0))
    cnn(*command, "--resume")
    assert len(list_files(output)) == FRAME_COUNT + 1


def test_resume_keys_come_from_content(cnn, depth):
    save_images("in/a.png", "in/b.png")
    cnn(*depth, "in", "--format", "npy", "-o", "relative/")
    save_sensor_maps("scans", "relative")
    os.renames("in/b.png", "later/b.png")
    os.rename("scans/b.npy", "later/b.npy")
    options = "--known", "scans", "--depth-unit", "m", "-o", "out/", "--resume", "--json"
    cnn(*depth, "in", *options)
    os.rename("later/b.png", "in/b.png")
    os.rename("later/b.npy", "scans/b.npy")

    def get_kept_flags():
        return ["kept" in line for line in parse_lines(cnn("depth", "-m", "./depth.onnx", "in", *options))]

    assert get_kept_flags() == [True, False]
    np.save("scans/a.npy", 2 * np.load("scans/a.npy"))
    assert get_kept_flags() == [False, True]


@pytest.mark.skipif(bool(os.environ.get("CNN_TEST_WARM")), reason="it patches this process")
def test_model_replaced_during_a_run_is_not_used(cnn, segment, monkeypatch):
    save_images(*(f"in/{index}.png" for index in range(5)))
    cnn(*segment, "in", "-o", "expected/")
    decode = Segmenter.decode

    def replace_model_and_decode(*arguments):
        save_pointwise_model("rgb", np.eye(3)[::-1], PLAIN + 'labels = ["x", "y", "z"]')
        return decode(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Segmenter, "decode", replace_model_and_decode)
        cnn(*segment, "in", "-o", "out/", "-j", 1)
    assert read_contents("out") == read_contents("expected")
    assert "other content" in cnn(*segment, "in", "-o", "out/", "--resume", status=2).stderr


@pytest.mark.skipif(bool(os.environ.get("CNN_TEST_WARM")), reason="it patches this process")
def test_resume_of_many_videos_reads_the_journal_a_fixed_number_of_times(cnn, monkeypatch):
    read_counts, read = [], journal.Journal.read

    def count_and_read(*arguments):
        read_counts[-1] += 1
        return read(*arguments)

    monkeypatch.setattr(journal.Journal, "read", count_and_read)
    for count in (3, 30):
        os.mkdir(f"in{count}")
        for index in range(count):
            frames = [Image.new("L", (4, 4), index + offset) for offset in range(2)]
            frames[0].save(f"in{count}/{index}.tif", save_all=True, append_images=frames[1:])
        read_counts.append(0)
        cnn("pool", f"in{count}", "-o", f"out{count}/")
        assert f"{count} kept" in cnn("pool", f"in{count}", "-o", f"out{count}/", "--resume").stderr
    assert 0 < read_counts[0] == read_counts[1]
