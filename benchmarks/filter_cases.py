"""Filter benchmarks for each input type and interface."""

import sys
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from commands import CNN, OUT, Cases, Commands, build_piped_command, build_script_command
from inputs import (
    EXTENSIONS,
    find_photo,
    make_frame_stream,
    make_image,
    make_kernel_files,
    make_photo_directory,
    make_video_clip,
)


class Filter(NamedTuple):
    """The nearest operation in each program, where it has one. OpenCV's is in `peers/opencv_filter.py`."""

    cnn: str
    ffmpeg: str = ""
    vips: str = ""
    magick: str = ""


FILTERS = {
    "gradient-magnitude": Filter(
        "gradient-magnitude",
        "format=gray,sobel=scale=0.25",
        "sobel",
        "-colorspace Gray -define convolve:scale=! -define morphology:compose=Lighten "
        "-morphology Convolve Sobel:>",
    ),
    "sobel": Filter("sobel", "format=gray,convolution=0m='-1 0 1 -2 0 2 -1 0 1':0rdiv=0.125:0bias=127"),
    "edges": Filter("edges --method canny", "format=gray,edgedetect", "canny", "-canny 0x1+10%+30%"),
    "edges --threshold": Filter("edges --threshold 30"),
    "sharpen": Filter("correlate -k sharpen", "convolution='0 -1 0 -1 5 -1 0 -1 0'"),
    "gaussian:3": Filter("convolve -k gaussian:3", "gblur=3", "gaussblur 3", "-blur 0x3"),
    "pool max": Filter("pool", "dilation,scale=iw/2:ih/2:flags=neighbor"),
    "pool avg": Filter("pool --mode avg", "scale=iw/2:ih/2:flags=area", "shrink 2 2", "-scale 50%"),
}
OPENCV = build_script_command("peers/opencv_filter")


def build_cnn_command(name: str, *arguments: str) -> list[str]:
    return [CNN, *FILTERS[name].cnn.split(), *arguments]


def compare_one_file(name: str, size: str, file_format: str) -> Commands:
    source, result, filter = make_image(size, file_format), f"{OUT}.png", FILTERS[name]
    commands = {
        "cnn": build_cnn_command(name, source, "-o", result),
        "OpenCV": [*OPENCV, name, source, result],
    }
    if filter.ffmpeg:
        commands["ffmpeg"] = ["ffmpeg", "-i", source, "-vf", filter.ffmpeg, result]
    if filter.vips and size != "100 MP":  # these two would take most of the benchmark's time
        operation, *arguments = filter.vips.split()
        commands["vips"] = ["vips", operation, source, result, *arguments]
    if filter.magick and file_format == "JPEG" and size != "100 MP":
        commands["ImageMagick"] = ["convert", source, *filter.magick.split(), result]
    return commands


def compare_directory(name: str, count: int, size: str, file_format: str) -> Commands:
    source = make_photo_directory(count, size, file_format)
    commands = {
        "cnn": build_cnn_command(name, source, "-o", OUT),
        "OpenCV pool": [*OPENCV, name, source, OUT],
    }
    if name == "edges":
        commands["OpenCV pool, in color"] = [*OPENCV, "color edges", source, OUT]
    return commands


def compare_pipe(name: str) -> Commands:
    ffmpeg = ["ffmpeg", "-f", "ppm_pipe", "-i", "-", "-vf", FILTERS[name].ffmpeg, "-f", "image2pipe", "-c:v"]
    commands = {
        "cnn": build_cnn_command(name),
        "OpenCV": [*OPENCV, name, "-", "-"],
        "ffmpeg": [*ffmpeg, "pgm" if "gray" in FILTERS[name].ffmpeg else "ppm", "-"],
    }
    return {peer: build_piped_command(command, make_frame_stream()) for peer, command in commands.items()}


def compare_video(name: str) -> Commands:
    source, result = make_video_clip(), f"{OUT}.mp4"
    encoder = ["-c:v", "libx264", "-preset", "veryfast", "-crf", "23", "-pix_fmt", "yuv420p"]
    return {
        "cnn": build_cnn_command(name, source, "-o", result),
        "ffmpeg": ["ffmpeg", "-i", source, "-vf", FILTERS[name].ffmpeg, *encoder, result],
        "ffmpeg with no filter": ["ffmpeg", "-i", source, *encoder, result],
    }


def compare_python_call(name: str, size: str) -> Commands:
    source, timer = make_image(size, "JPEG"), build_script_command("timed/filter_calls")
    return {library: [*timer, library, name, source] for library in ("cnn", "OpenCV", "SciPy")}


def compare_large_kernel(size: int, is_separable: bool) -> Commands:
    source, result, files = find_photo("dog_12mp.jpg"), f"{OUT}.png", make_kernel_files(size, is_separable)
    operation, kernel = ("convsep", files["vips row"]) if is_separable else ("conv", files["vips"])
    return {
        "cnn": [CNN, "correlate", source, "-k", files["cnn"], "-o", result],
        "OpenCV": [*OPENCV, files["cnn row" if is_separable else "cnn"], source, result],
        "vips": ["vips", operation, source, result, kernel, "--precision", "integer"],
    }


def compare_chain(size: str) -> Commands:
    source, result = make_image(size, "JPEG"), f"{OUT}.png"
    pipeline = '"$0" convolve "$1" -k gaussian:2 --format npy -o - | "$0" sobel | "$0" pool -o "$2"'
    return {
        "cnn": [CNN, "convolve", source, "-k", "gaussian:2", "then", "sobel", "then", "pool", "-o", result],
        "the pipe": ["sh", "-c", pipeline, CNN, source, result],
        "OpenCV": [*OPENCV, "chain", source, result],
    }


def compare_python_directory(name: str) -> Commands:
    source, call = make_photo_directory(200), "import cnncli, sys; cnncli.run(*sys.argv[1:])"
    return {
        "cnn": [sys.executable, "-c", call, name, source, OUT],
        "OpenCV pool": [*OPENCV, name, source, OUT],
        "the command": build_cnn_command(name, source, "-o", OUT),
    }


def compare_figure(name: str, source: Callable[[], str], extension: str) -> Commands:
    plain = build_cnn_command(name, source(), "-o", OUT + extension)
    return {"cnn": [*plain, "--view", "figure"], "the plain result": plain}


def compare_learned_edges(source: Callable[[], str], result: str) -> Commands:
    return {
        "cnn": [CNN, "edges", source(), "-o", result],
        "its own Canny": build_cnn_command("edges", source(), "-o", result),
    }


def compare_startup() -> Commands:
    return {
        "cnn": [CNN, "--help"],
        "OpenCV, 1 MP": compare_one_file("gradient-magnitude", "1 MP", "JPEG")["OpenCV"],
    }


# Cases that vary the input use one grayscale filter and one color filter.
SUBSET = ("gradient-magnitude", "sharpen")
OTHER_FORMATS = [file_format for file_format in EXTENSIONS if file_format != "JPEG"]
DIRECTORIES = [
    *((name, 200, "1 MP", "JPEG") for name in FILTERS),
    *((name, 200, "1 MP", file_format) for name in SUBSET for file_format in OTHER_FORMATS),
    *((name, count, size, "JPEG") for name in SUBSET for count, size in ((5000, "thumbnail"), (20, "12 MP"))),
]
FILES = [
    *((name, "12 MP", "JPEG") for name in FILTERS),
    *((name, "12 MP", file_format) for name in SUBSET for file_format in OTHER_FORMATS),
    *((name, size, "JPEG") for name in SUBSET for size in ("thumbnail", "1 MP", "100 MP")),
]
STREAMED = ("gradient-magnitude", "sobel", "edges", "sharpen")
CALLED = ("gradient-magnitude", "sobel", "sharpen", "gaussian:3", "pool max", "pool avg")

CASES: Cases = {
    **{"directory: {}, {} x {} {}".format(*case): partial(compare_directory, *case) for case in DIRECTORIES},
    **{"file: {}, {} {}".format(*case): partial(compare_one_file, *case) for case in FILES},
    **{
        f"file: {size}x{size}{' separable' * is_separable} kernel, 12 MP JPEG": partial(
            compare_large_kernel, size, is_separable
        )
        for size in (15, 63)
        for is_separable in (True, False)
    },
    **{
        f"chain: gaussian:2, sobel, pool, {size} JPEG": partial(compare_chain, size)
        for size in ("1 MP", "12 MP", "100 MP")
    },
    "run() from Python, gradient-magnitude, 200 x 1 MP JPEG": partial(
        compare_python_directory, "gradient-magnitude"
    ),
    **{
        f"figure: sobel, {size} JPEG": partial(
            compare_figure, "sobel", partial(make_image, size, "JPEG"), ".png"
        )
        for size in ("1 MP", "12 MP")
    },
    **{
        f"figure: {name}, 300 x 720p video": partial(compare_figure, name, make_video_clip, ".mp4")
        for name in STREAMED
    },
    **{
        f"warm: gradient-magnitude, {size} JPEG": partial(
            compare_one_file, "gradient-magnitude", size, "JPEG"
        )
        for size in ("thumbnail", "1 MP", "12 MP")
    },
    "warm: chain, 1 MP JPEG": partial(compare_chain, "1 MP"),
    "learned edges: 100 x 1 MP JPEG": partial(compare_learned_edges, partial(make_photo_directory, 100), OUT),
    "learned edges: 12 MP JPEG": partial(
        compare_learned_edges, partial(make_image, "12 MP", "JPEG"), f"{OUT}.png"
    ),
    "--help": compare_startup,
    **{f"pipe: {name}, 300 x 720p PPM": partial(compare_pipe, name) for name in STREAMED},
    **{f"video: {name}, 300 x 720p": partial(compare_video, name) for name in STREAMED},
    **{
        f"Python: {name}, {size}": partial(compare_python_call, name, size)
        for size, names in (("12 MP", CALLED), ("thumbnail", SUBSET))
        for name in names
    },
}
