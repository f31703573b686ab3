"""Depth and objects on real weights. They share a file so that each model is converted once."""

import csv
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import skimage.data
import torch
import transformers
import trimesh
from conftest import SAMPLES, list_files, needs_download
from detections import assert_same_detections, detect_with_transformers
from onnx_models import PLAIN, save_pointwise_model
from PIL import Image

import cnncli
from cnncli.models.pytorch.adapters.transformers import build_architecture
from cnncli.models.sources.lookup import find_model


@needs_download("dpt-large")
def test_dpt_large_matches_transformers_and_ground_truth(cnn):
    left, _, disparity = skimage.data.stereo_motorcycle()
    Image.fromarray(left).save("left.png")
    pipeline = transformers.pipeline("depth-estimation", model="Intel/dpt-large", device="cpu")
    expected, is_known = pipeline("left.png")["predicted_depth"].numpy(), np.isfinite(disparity)
    with torch.device("meta"):
        architecture = build_architecture(find_model("dpt-large"))
    assert architecture.num_parameters() == pipeline.model.num_parameters()
    del pipeline
    for name in ("dpt-large", "hf:Intel/dpt-large"):
        cnn("depth", "left.png", "-m", name, "-o", "depth.npy")
        actual = np.load("depth.npy")
        os.remove("depth.npy")
        assert np.corrcoef(actual[is_known], disparity[is_known])[0, 1] >= 0.92
        assert np.corrcoef(actual.ravel(), expected.ravel())[0, 1] >= 0.999


@needs_download("dpt-large")
def test_metric_depth_and_point_cloud_match_motorcycle_ground_truth(cnn):
    left, _, disparity = skimage.data.stereo_motorcycle()
    truth, focal, center = 994.978 * 0.193001 / (disparity + 31.086), 994.978, (311.193, 254.877)
    rng, sensor = np.random.default_rng(0), np.zeros_like(truth)
    measured = rng.choice(np.flatnonzero(truth > 0), 700, replace=False)
    sensor.flat[measured] = np.concatenate([rng.uniform(0.5, 10, 105), truth.flat[measured[105:]]])
    points = {(x, y): truth[y, x] for x, y in ((100, 470), (600, 40), (370, 250), (100, 100))}
    for known, max_error in ((points, 0.1), (sensor, 0.07)):
        result = cnncli.depth(left, model="dpt-large", known=known, camera=(focal, focal, *center))
        assert np.mean(abs(result.values / np.where(truth > 0, truth, np.nan) - 1)[truth > 0]) <= max_error

    result.save("a.ply")
    cloud = trimesh.load("a.ply")
    pixels = cloud.vertices[:, :2] / cloud.vertices[:, 2:] * focal + center
    columns, rows = np.rint(pixels).astype(int).T
    assert abs(pixels - np.rint(pixels)).max() < 0.01
    assert np.array_equal(cloud.colors[:, :3], left[rows, columns])
    assert np.array_equal(cloud.vertices[:, 2], result.values[rows, columns])
    assert len(rows) > 0.8 * truth.size
    floor = cloud.vertices[rows > 460]
    residual_metres = np.linalg.svd(floor - floor.mean(0), full_matrices=False)[1][2] / len(floor) ** 0.5
    assert residual_metres < 0.01


@needs_download("detr-resnet50")
@pytest.mark.slow
def test_detr_matches_transformers_on_published_weights(data):
    photos = sorted(path for path in (data / "images" / "photos").iterdir() if path.suffix != ".md")
    actual = [cnncli.detect(photo) for photo in photos]
    for objects, expected in zip(
        actual, detect_with_transformers("facebook/detr-resnet-50", photos, 0.9), strict=True
    ):
        assert_same_detections(objects, expected, 0.01, 2)
    assert {"dog", "person", "car", "horse", "couch"} <= {
        detection["label"] for objects in actual for detection in objects
    }


@needs_download("dpt-large")
@needs_download("detr-resnet50")
def test_distances_script_from_manual_runs(cnn, ffmpeg, data):
    ffmpeg("-loop", 1, "-i", data / "images" / "photos" / "highway.jpg", "-frames:v", 2, "drive.mp4")
    save_pointwise_model("terrain", np.eye(3), PLAIN)
    (script,) = re.findall(
        r"```bash\n(.*?)```", (SAMPLES.parent / "docs" / "distances.md").read_text("utf-8"), re.DOTALL
    )
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run(
        ["bash", "-ec", script.replace("cnn depth", "cnn depth -m dpt-large")],
        env=os.environ | path,
        check=True,
    )
    assert {"masks/000001.png", "metres/000001.tif", "boxes.mp4"} <= {*list_files()}
    rows = [
        row
        for row in csv.DictReader(Path("objects.csv").read_text().splitlines())
        if row["input"] == "drive.mp4#1"
    ]
    white, black = sorted(rows, key=lambda row: -float(row["x0"]))[:2]
    # Both cars are near the reference point at 18 m, and the white car is slightly nearer.
    assert 10 < float(white["distance"]) < float(black["distance"]) < 22
