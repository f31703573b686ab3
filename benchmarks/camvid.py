"""Trains on CamVid, and scores on its `val` frames. Takes the directory that holds train/ and the rest."""

import argparse
import json
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from commands import CNN, OUT, build_script_command
from PIL import Image
from run import measure_case

NAMES = "sky,building,pole,road,pavement,tree,sign,fence,car,pedestrian,bicyclist"
VOID, CROP = 11, 64
CROPPED = {"building": 1, "road": 3, "tree": 5, "car": 8}


def run_cnn(*arguments: object) -> list[dict]:
    stdout = subprocess.check_output([CNN, *map(str, arguments), "--json", "-q"], text=True)
    return [json.loads(line) for line in stdout.splitlines()]


def benchmark_segmenter(camvid: Path, name: str, masks: list[Path], rows: slice = slice(None)) -> None:
    """Train on those rows of those masks, and print the scores."""
    os.mkdir(name)
    for path in masks:
        ids = np.asarray(Image.open(path))
        kept = np.full_like(ids, VOID)
        kept[rows] = ids[rows]
        Image.fromarray(kept).save(f"{name}/{path.name}")
    started = time.perf_counter()
    run_cnn(
        "train", "segment", camvid / "train", name, "-o", f"{name}.onnx", "--ignore", VOID, "--labels", NAMES
    )
    seconds = time.perf_counter() - started
    run_cnn("segment", camvid / "val", "-m", f"{name}.onnx", "-o", f"{name}-val")
    (score,) = run_cnn(
        "score", "segment", f"{name}-val", camvid / "valannot", "--ignore", VOID, "--labels", NAMES
    )
    ious = ", ".join(f"{entry['label']} {entry['iou']:.2f}" for entry in score["classes"])
    print(f"{name}: trained in {seconds:.0f} s; mIoU {score['miou']:.3f}; {ious}", flush=True)


def save_crops(camvid: Path, split: str, count: int) -> None:
    """Cut squares that are at least 90% of one class, at most one for each class from a frame."""
    rng, masks = np.random.default_rng(0), sorted((camvid / f"{split}annot").iterdir())
    for name, id in CROPPED.items():
        (directory := Path(f"{split}-crops", name)).mkdir(parents=True)
        for index in rng.permutation(len(masks)):
            is_class = np.asarray(Image.open(masks[index])) == id
            windows = np.lib.stride_tricks.sliding_window_view(is_class, (CROP, CROP))[::8, ::8]
            if len(positions := np.argwhere(windows.mean(axis=(2, 3)) >= 0.9)):
                top, left = (8 * rng.choice(positions)).tolist()
                crop = Image.open(camvid / split / masks[index].name).crop(
                    (left, top, left + CROP, top + CROP)
                )
                crop.save(directory / masks[index].name)
            if len(os.listdir(directory)) == count:
                break


def benchmark_classifier(camvid: Path) -> None:
    save_crops(camvid, "train", 10)
    save_crops(camvid, "val", 100)
    started = time.perf_counter()
    run_cnn("train", "classify", "train-crops", "-o", "crops.onnx")
    seconds = time.perf_counter() - started
    lines = run_cnn("classify", "val-crops", "-m", "crops.onnx")
    correct = sum(line["top"][0]["label"] == Path(line["input"]).parent.name for line in lines)
    print(f"classify: trained in {seconds:.0f} s; {correct} of {len(lines)} crops correct", flush=True)


def benchmark_speed(camvid: Path, masks: list[Path]) -> None:
    if not os.path.exists("twenty.onnx"):
        benchmark_segmenter(camvid, "twenty", masks)
    directory = str(camvid / "val")
    peer = [*build_script_command("peers/onnxruntime_trained"), "twenty.onnx", directory, OUT]
    for precision in ("exact", "fast"):
        ours = [CNN, "segment", directory, "-m", "twenty.onnx", "--precision", precision, "-o", OUT]
        measure_case(f"segment val, {precision}", {"cnn": ours, "ONNX Runtime": peer}, 1, timeout=600)


def score_val(model: str, source: Path, truth: Path) -> None:
    started = time.perf_counter()
    run_cnn("segment", source, "-m", model, "-o", results := f"{model}-{source.name}")
    seconds = time.perf_counter() - started
    (score,) = run_cnn("score", "segment", results, truth, "--ignore", VOID, "--labels", NAMES)
    print(f"{model} on {source.name}: {seconds:.1f} s; mIoU {score['miou']:.3f}", flush=True)


def benchmark_student(camvid: Path, masks: list[Path]) -> None:
    """Distill from the masks of `twenty`, which is then the teacher to compare with."""
    if not os.path.exists("twenty.onnx"):
        benchmark_segmenter(camvid, "twenty", masks)
    started = time.perf_counter()
    options = ["--ignore", VOID, "--labels", NAMES, "--distill"]
    run_cnn("train", "segment", camvid / "train", "twenty", "-o", "student.onnx", *options)
    print(f"distilled in {time.perf_counter() - started:.0f} s", flush=True)
    for model in ("student.onnx", "twenty.onnx"):
        score_val(model, camvid / "val", camvid / "valannot")


def benchmark_upsampled(camvid: Path, masks: list[Path]) -> None:
    """Score every fifth frame at its own size, and upsampled four times."""
    if not os.path.exists("twenty.onnx"):
        benchmark_segmenter(camvid, "twenty", masks)
    for factor in (1, 4):
        for split, resample in (("val", Image.Resampling.BICUBIC), ("valannot", Image.Resampling.NEAREST)):
            os.mkdir(directory := f"{split}-{factor}x")
            for path in sorted((camvid / split).iterdir())[::5]:
                Image.open(path).resize((480 * factor, 360 * factor), resample).save(
                    f"{directory}/{path.name}", compress_level=1
                )
        score_val("twenty.onnx", Path(f"val-{factor}x"), Path(f"valannot-{factor}x"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("camvid", type=lambda path: Path(path).resolve())
    parser.add_argument(
        "cases",
        nargs="*",
        help="twenty, strokes, classify, speed, student, upsampled or all; default: every case",
    )
    arguments = parser.parse_args()
    camvid = arguments.camvid
    masks = sorted((camvid / "trainannot").iterdir())
    cases = {
        "twenty": lambda: benchmark_segmenter(camvid, "twenty", masks[::18][:20]),
        "strokes": lambda: benchmark_segmenter(camvid, "strokes", masks[61::122], slice(16, None, 33)),
        "classify": lambda: benchmark_classifier(camvid),
        "speed": lambda: benchmark_speed(camvid, masks[::18][:20]),
        "student": lambda: benchmark_student(camvid, masks[::18][:20]),
        "upsampled": lambda: benchmark_upsampled(camvid, masks[::18][:20]),
        "all": lambda: benchmark_segmenter(camvid, "all", masks),
    }
    subprocess.run([CNN, "models", "pull", "-q", "dinov2-small"], check=True)
    os.chdir(work := tempfile.mkdtemp())
    try:
        for name in arguments.cases or cases:
            cases[name]()
    finally:
        shutil.rmtree(work)


if __name__ == "__main__":
    main()
