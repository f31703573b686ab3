"""The benchmark's inputs. Each is made on first use, in the current directory."""

import os
import random
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import tifffile
from PIL import Image

ROOT = Path(__file__).resolve().parents[1]
SIZES = {"thumbnail": (160, 120), "1 MP": (1224, 816), "12 MP": (4242, 2828), "100 MP": (12248, 8165)}
EXTENSIONS = {"JPEG": ".jpg", "gray JPEG": ".jpg", "PNG": ".png", "16-bit TIFF": ".tif"}


def get_test_data_path(*parts: str) -> str:
    return str(Path(os.environ["CNN_TEST_DATA"], *parts))


def find_photo(name: str) -> str:
    return get_test_data_path("images", "photos", name)


def make_image(size: str, file_format: str) -> str:
    """The 1 MP and 12 MP JPEGs are camera originals; the 12 MP one has an EXIF rotation."""
    if file_format == "JPEG" and size in ("1 MP", "12 MP"):
        return find_photo("highway.jpg" if size == "1 MP" else "dog_12mp.jpg")
    file = _get_file_name(size, file_format) + EXTENSIONS[file_format]
    if not os.path.exists(file):
        original = np.asarray(Image.open(find_photo("harbour_9mp.jpg")))
        width, height = SIZES[size]
        if width < original.shape[1] // 2:
            original = cv2.resize(original, (width, height), interpolation=cv2.INTER_AREA)
        # Mirrored copies keep a photo's detail, where upsampling would blur it.
        margins = [(0, max(0, height - len(original))), (0, max(0, width - original.shape[1])), (0, 0)]
        _save(Image.fromarray(np.pad(original, margins, "symmetric")[:height, :width]), file, file_format)
    return file


def make_photo_directory(count: int, size: str = "1 MP", file_format: str = "JPEG") -> str:
    """Different views of the test photos."""
    directory = Path(_get_file_name(str(count), size, file_format))
    if not directory.exists():
        directory.mkdir()
        originals = [Image.open(path).convert("RGB") for path in sorted(Path(find_photo("")).glob("*.jpg"))]
        rng, sides = random.Random(0), SIZES[size]
        for index in range(count):
            original = originals[index % len(originals)]
            zoom = rng.uniform(0.8, 1) * min(original.width / sides[0], original.height / sides[1])
            width, height = sides[0] * zoom, sides[1] * zoom
            left, top = rng.uniform(0, original.width - width), rng.uniform(0, original.height - height)
            box = left, top, left + width, top + height
            view = original.resize(sides, Image.Resampling.LANCZOS, box, reducing_gap=2)
            _save(view, str(directory / f"{index:04}{EXTENSIONS[file_format]}"), file_format)
    return str(directory)


def _get_file_name(*words: str) -> str:
    return "-".join(words).replace(" ", "-")


def _save(image: Image.Image, file: str, file_format: str) -> None:
    if file_format == "16-bit TIFF":  # with noise in the low byte, as from a sensor
        noise = np.random.default_rng(0).integers(256, size=(image.height, image.width, 3), dtype=np.uint16)
        tifffile.imwrite(file, np.asarray(image, np.uint16) << 8 | noise, rowsperstrip=64)
    else:
        (image.convert("L") if file_format == "gray JPEG" else image).save(file, quality=90)


def make_video_clip(frames: int = 300) -> str:
    """A 720p H.264 pan across a photo."""
    pan = "scale=2304:-2,loop=-1:1,crop=1280:720:'500+500*sin(n/60)':'130+130*cos(n/90)'"
    options = f"-vf {pan} -frames:v {frames} -r 30 -pix_fmt yuv420p -preset veryfast"
    return _run_ffmpeg(find_photo("harbour_9mp.jpg"), options, f"clip-{frames}.mp4")


def make_frame_stream() -> str:
    """The clip's frames as PPM files, back to back."""
    return _run_ffmpeg(make_video_clip(), "-f image2pipe -c:v ppm", "clip.ppm")


def _run_ffmpeg(source: str, options: str, file: str) -> str:
    if not os.path.exists(file):
        subprocess.run(["ffmpeg", "-v", "error", "-i", source, *options.split(), file], check=True)
    return file


def make_kernel_files(size: int, is_separable: bool) -> dict[str, str]:
    """A blur with random integer weights, divided by their sum, in each program's own file format."""
    rng = np.random.default_rng(size)
    row = rng.integers(1, 9, (1, size))
    kernel = row.T * row if is_separable else rng.integers(1, 9, (size, size))

    def format_matrix(matrix: np.ndarray) -> str:
        return "\n".join(" ".join(map(str, line)) for line in matrix.tolist()) + "\n"

    contents = {}
    for name, matrix in (("", kernel), (" row", row)):
        contents["cnn" + name] = format_matrix(matrix / matrix.sum())
        contents["vips" + name] = f"{size} {len(matrix)} {matrix.sum()} 0\n{format_matrix(matrix)}"
    files = {name: f"kernel-{size}-{is_separable}-{name.replace(' ', '-')}.txt" for name in contents}
    for name, file in files.items():
        Path(file).write_text(contents[name])
    return files


def make_stand_in_weights(name: str) -> str:
    """Untrained weights, which take as long to run as trained ones."""
    file = f"{name}.weights"
    if not os.path.exists(file):
        subprocess.run([sys.executable, ROOT / "tests" / "stand_ins.py", name, file], check=True)
    return file


def make_onnx_copy(weights: str) -> str:
    """DeepLabV3-ResNet50 as its users export it."""
    file = f"{weights}.onnx"
    if not os.path.exists(file):
        subprocess.run([sys.executable, ROOT / "benchmarks/peers/export_onnx.py", weights, file], check=True)
    return file
