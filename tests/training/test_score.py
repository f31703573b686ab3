"""`score`, against scikit-learn and hand-computed values."""

import json
from pathlib import Path

import numpy as np
import pytest
from onnx_models import PLAIN, save_pointwise_model
from PIL import Image
from sklearn import metrics
from sklearn.linear_model import LinearRegression

import cnncli


@pytest.fixture(autouse=True)
def in_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_array(path, values, dtype=np.uint8):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    values = np.asarray(values, dtype)
    if path.endswith(".npy"):
        np.save(path, values)
    else:
        Image.fromarray(values).save(path)


def get_ious(score):
    return {entry["id"]: entry["iou"] for entry in score["classes"]}


@pytest.mark.parametrize("seed", range(12))
def test_masks_agree_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    classes = rng.choice(300 if seed % 3 == 0 else 40, rng.integers(3, 12), replace=False)
    void, dtype = [255, 11][seed % 2], np.uint16 if seed % 3 == 0 else np.uint8
    truths, results = [], []
    for index in range(rng.integers(1, 6)):
        shape = rng.integers(3, 40, 2)
        truth = rng.choice([*classes[:-1], void], shape)
        result = np.where(rng.random(shape) < 0.6, truth, rng.choice(classes[1:], shape))
        save_array(f"truth/part/{index}.png", truth, dtype)
        save_array(f"results/part/{index}.segment.{'npy' if seed % 4 else 'png'}", result, dtype)
        truths += truth[truth != void].tolist()
        results += result[truth != void].tolist()
    save_array("results/spare.png", [[1]])

    score = cnncli.score(
        "segment", "results", "truth", ignore=None if void == 255 else void, jobs=1 + seed % 2
    )
    present = sorted({*truths, *results} - {void})
    expected = metrics.jaccard_score(truths, results, labels=present, average=None)
    assert get_ious(score) == pytest.approx(dict(zip(present, expected, strict=True)))
    assert score["miou"] == pytest.approx(expected.mean())
    assert score["accuracy"] == pytest.approx(metrics.accuracy_score(truths, results))
    assert score["pictures"] == index + 1


def test_counts_are_exact_beyond_float32():
    truth = np.zeros((4200, 4201), np.uint8)
    truth[0, :3] = 1
    save_array("truth.npy", truth)
    save_array("result.npy", np.zeros_like(truth))
    assert cnncli.score("segment", "result.npy", "truth.npy")["accuracy"] == (truth.size - 3) / truth.size


def test_table_and_json_output(cnn):
    save_array("truth/a.png", [[0, 0, 1, 1, 255]])
    save_array("truth/b.png", [[0, 1]])
    save_array("results/a.png", [[0, 1, 1, 1, 2]])
    save_array("results/b.png", [[0, 1]])
    assert cnn("score", "segment", "results", "truth", "--labels", "floor,box,cat").text.splitlines() == [
        "    IoU  Class",
        "  0.667  floor (0)",
        "  0.750  box (1)",
        "mIoU 0.708, with 83.3% of pixels right",
        "over 2 images; the worst, by mIoU:",
        "  0.583  results/a.png",
        "  1.000  results/b.png",
    ]
    score = json.loads(cnn("score", "segment", "results", "truth", "--json").text)
    assert score["classes"][1] == {"id": 1, "label": "class 1", "iou": 0.75}
    assert score == cnncli.score("segment", "results", "truth")


def test_map_scores_only_the_classes_that_it_names():
    save_array("truth.png", [[8, 8, 8, 9, 9, 3, 3, 7]])
    save_array("result.png", [[7, 6, 8, 15, 0, 7, 3, 7]])
    score = cnncli.score("segment", "result.png", "truth.png", map="7=8, 6=8,15=9")
    assert get_ious(score) == {8: 2 / 5, 9: 1 / 2}
    assert score["accuracy"] == 3 / 5


def test_binary_mask_has_two_classes():
    save_array("result.png", [[0, 255, 255, 255]])
    for name, white in (("binary.png", 255), ("ids.png", 1)):
        save_array(name, [[0, 0, white, white]])
        assert get_ious(cnncli.score("segment", "result.png", name)) == {0: 1 / 2, 1: 2 / 3}
    save_array("scene.png", [[2, 2, 3, 3]])
    assert get_ious(cnncli.score("segment", "result.png", "scene.png", map={255: 3})) == {3: 2 / 3}


def test_identical_looking_masks_score_one_in_any_format():
    levels, colors = np.uint8([[0, 128, 255]]), np.uint8([(0, 0, 0), (255, 0, 0), (0, 255, 0)])
    save_array("gray.png", levels)
    save_array("rgb.png", np.dstack([levels] * 3))
    assert get_ious(cnncli.score("segment", "gray.png", "rgb.png")) == {0: 1, 1: 1, 2: 1}
    for name, order in (("a.png", [0, 1, 2]), ("b.png", [0, 2, 1])):
        (image := Image.fromarray(np.uint8([order]))).putpalette(colors[order].tobytes())
        image.save(name)
    assert cnncli.score("segment", "a.png", "b.png")["miou"] == 1
    image.putpalette([128, 128, 128, 0, 0, 0, 255, 0, 0])  # another data set's colors, for the same ids
    image.save("c.png")
    assert cnncli.score("segment", "b.png", "c.png")["miou"] == 1


def test_ground_truth_classes_are_independent_of_results():
    save_array("truth.png", [[0, 255, 255]])
    save_array("result.png", [[0, 0, 2]])
    assert cnncli.score("segment", "result.png", "truth.png")["accuracy"] == 1 / 3


def test_painted_truth_needs_to_be_matched_with_ids():
    red, green, blue = np.eye(3) * 255
    save_array("truth.png", [[red, red, green, blue]])
    save_array("ids.png", [[0, 1, 1, 2]])
    with pytest.raises(cnncli.UsageError, match=r"truth\.png is painted in colors"):
        cnncli.score("segment", "ids.png", "truth.png")
    expected = {0: 1 / 2, 1: 1 / 2, 2: 1}
    assert get_ious(cnncli.score("segment", "ids.png", "truth.png", labels="a=red,b=lime,c=blue")) == expected
    save_array("void.png", [[red, red, green, (0, 0, 0)]])
    score = cnncli.score("segment", "ids.png", "void.png", labels="a=red,b=lime,c=blue", ignore="black")
    assert get_ious(score) == {0: 1 / 2, 1: 1 / 2}
    # A model that was trained on colors calls its classes by them.
    model = save_pointwise_model("m", np.eye(3), PLAIN.replace("8, 12", "1, 4"))
    cnncli.segment(np.uint8([[red, green, green, blue]]), model=model, labels="red,lime,blue").save("own.png")
    assert get_ious(cnncli.score("segment", "own.png", "truth.png")) == expected
    named = cnncli.segment(np.uint8([[red, green, green, blue]]), model=model, labels="a,b,c")
    named.save("named.png")
    with pytest.raises(cnncli.UsageError, match=r"a is class 0 in named\.png, but class 2 in --labels"):
        cnncli.score("segment", "named.png", "truth.png", labels="c=blue,b=lime,a=red")
    score = cnncli.score("segment", "named.png", "truth.png", labels="a=red,b=lime,c=blue", ignore="lime")
    assert get_ious(score) == {0: 1 / 2, 2: 1}
    Image.open("named.png").convert("RGB").transpose(0).quantize().transpose(0).save("named.gif")
    assert cnncli.score("segment", "named.png", "named.gif")["miou"] == 1
    save_array("painted.png", [[red, green, green, green]])
    score = cnncli.score("segment", "painted.png", "truth.png")
    assert {entry["label"]: entry["iou"] for entry in score["classes"]} == {
        "red": 1 / 2,
        "lime": 1 / 3,
        "blue": 0,
    }


@pytest.mark.parametrize(
    ("result", "truth"),
    [
        ("a.png", "a_mask.png"),
        ("a.segment.png", "a_L.png"),
        ("a.jpg.png", "a.png"),
        ("1.5.segment.png", "1.5.npy"),
        ("a.png", "a.corrected.png"),
        ("a_mask.png", "a_mask.png"),
    ],
)
def test_files_are_paired_by_name(result, truth):
    save_array(f"results/x/{result}", [[0, 1]])
    save_array(f"truth/x/{truth}", [[0, 1]])
    for decoy in ("x/1.png", "x/1.6.png", "a.png", "x/ab.png"):
        save_array(f"results/{decoy}", [[1, 0]])
    assert cnncli.score("segment", "results", "truth")["accuracy"] == 1


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        (["results/a.png", "truth/a.png", "truth/b.png"], [], "truth/b.png has no result in results"),
        (["results/a.left.png", "truth/a.right.png"], [], "has no result"),
        (["results/a.png", "truth/a.png", "truth/a.mask.png"], [], "both belong to results/a.png"),
        (["results/a.png", "results/a.npy", "truth/a.tif"], [], "could belong to"),
        (["results/a.png"], [], "truth: no such file"),
        (["results/a.png", "truth/a.png"], ["--labels", "x,y"], "truth/a.png has the id 2"),
        (["results/a.png", "truth/a.png"], ["--ignore", "0,1,2"], "no labelled pixels"),
    ],
)
def test_errors_name_the_file(refused, files, options, message):
    for path in files:
        save_array(path, [[0, 1, 2]])
    assert message in refused("score", "segment", "results", "truth", "-q", *options)


def test_size_mismatch_is_an_error():
    save_array("a.png", [[0, 1, 2]])
    save_array("b.png", [[0], [1], [2]])
    with pytest.raises(cnncli.InputError, match=r"b\.png is 1x3, but a\.png is 3x1"):
        cnncli.score("segment", "a.png", "b.png")


def compute_depth_errors(result, truth):
    return (
        metrics.mean_absolute_percentage_error(truth, result),
        metrics.root_mean_squared_error(truth, result),
        np.mean((result < 1.25 * truth) & (truth < 1.25 * result)),
    )


@pytest.mark.parametrize("result_format", ["metres", "millimetres", "inverse"])
@pytest.mark.parametrize("truth_format", ["png", "npy", "tif"])
def test_depth_agrees_with_scikit_learn(result_format, truth_format):
    rng, expected = np.random.default_rng(0), []
    for index in range(3):
        truth = rng.integers(1000, 9000, (20 + 9 * index, 30)) / 1000
        result = np.round(truth * rng.uniform(0.7, 1.4, truth.shape), 3)
        is_measured = rng.random(truth.shape) < 0.5
        if truth_format == "png":
            save_array(f"truth/{index}.png", np.rint(truth * 1000) * is_measured, np.uint16)
        else:
            save_array(
                f"truth/{index}.{truth_format}",
                np.where(is_measured, truth, [0, np.nan, 0][index]),
                np.float32,
            )
        if result_format == "millimetres":
            save_array(f"results/{index}.depth.png", np.rint(result * 1000), np.uint16)
        else:
            save_array(
                f"results/{index}.depth.npy",
                result if result_format == "metres" else 40 / result + index,
                np.float32,
            )
        result, truth = result[is_measured], truth[is_measured]
        if result_format == "inverse":
            line = LinearRegression().fit(1 / result[:, None], 1 / truth)
            result = np.minimum(1 / line.predict(1 / result[:, None]), truth.max())
        expected.append(compute_depth_errors(result, truth))
    unit = "mm" if truth_format == "png" or result_format == "millimetres" else None
    score = cnncli.score("depth", "results", "truth", depth_unit=unit)
    assert [score[name] for name in ("abs_rel", "rmse", "delta1")] == pytest.approx(
        np.mean(expected, 0), 2e-3
    )
    assert (score["pictures"], score["aligned"]) == (3, result_format == "inverse")
    assert score["worst"][0]["abs_rel"] == pytest.approx(max(errors[0] for errors in expected), 1e-4)


@pytest.mark.parametrize("name", ["a.tif", "a.png"])
def test_relative_depth_is_aligned_but_rejected_as_ground_truth(cnn, name):
    levels = np.tile(np.arange(20, 260, 20), (8, 1))
    save_array("photo.png", levels)
    save_array("truth.npy", 500 / (levels + 30), np.float32)
    model = save_pointwise_model("m", [1, 1, 1], PLAIN + 'output = "inverse-depth"')
    cnncli.depth("photo.png", model=model).save(name, bits=16 if name == "a.png" else None)
    lines = cnn("score", "depth", name, "truth.npy").text.splitlines()
    assert [line.split()[1] for line in (lines[0], lines[2])] == ["0.0000", "1.0000"]
    assert "after fitting" in lines[3]
    with pytest.raises(cnncli.InputError, match="metres are needed"):
        cnncli.score("depth", "truth.npy", name)
    with pytest.raises(cnncli.InputError, match=r"photo\.png: 8 bits"):
        cnncli.score("depth", name, "photo.png")
