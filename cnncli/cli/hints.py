"""Hints for the commands and options that users know from other tools."""

from collections.abc import Collection

COMMAND_HINTS = {
    ("blur", "gaussian", "smooth"): "cnn convolve IMAGE -k gaussian:2 --border edge",
    ("sharpen",): "cnn convolve IMAGE -k sharpen --border edge",
    ("laplacian", "laplace", "emboss", "filter", "conv"): "cnn convolve IMAGE -k KERNEL; see 'cnn kernels'",
    ("canny",): "cnn edges IMAGE --method canny",
    ("scharr", "prewitt"): "cnn sobel IMAGE --operator scharr|prewitt",
    ("maxpool", "avgpool"): "cnn pool IMAGE --mode max|avg",
    ("gradcam", "grad-cam", "cam"): "cnn heatmap IMAGE",
    ("predict", "infer"): "cnn classify, cnn detect or cnn segment",
    ("cutout", "rembg"): "cnn segment IMAGE --view cutout",
    ("eval", "evaluate", "val"): "cnn score",
    ("count", "regionprops"): "cnn measure MASK, or cnn track VIDEO",
    ("summary",): "cnn shapes NETWORK",
}
OPTION_HINTS = {
    ("--conf", "--confidence", "--threshold", "--thresh", "--score"): "--min-score",
    ("--imgsz", "--img-size", "--image-size"): "--size",
    ("--overwrite",): "--force",
    ("--workers", "--threads"): "--jobs",
    ("--half", "--fp16"): "--precision",
    ("--gpu", "--cuda"): "--device",
    ("--checkpoint",): "--weights",
    ("--save-dir", "--output-dir"): "--output",
    ("--topk", "--top-k"): "--top",
    ("--slice", "--tile-size", "--patch-size"): "--tile",
    ("--vid-stride",): "--every",
}


def get_command_hint(name: str) -> str | None:
    return next((hint for names, hint in COMMAND_HINTS.items() if name.lower() in names), None)


def get_option_hint(name: str, known_options: Collection[str]) -> str | None:
    hints = (hint for names, hint in OPTION_HINTS.items() if name in names and hint in known_options)
    return next(hints, None)
