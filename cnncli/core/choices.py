"""The choices of options. The CLI imports this module without loading an array library."""

from typing import Any, Literal, get_args

from cnncli.core.errors import UsageError

Direction = Literal["x", "y"]
Operator = Literal["sobel", "central", "scharr", "prewitt"]
EdgeMethod = Literal["learned", "canny"]
Border = Literal["zero", "edge", "reflect", "wrap"]
AnnotationFormat = Literal["coco", "yolo", "labelme", "geojson", "mot"]
Format = Literal[
    "png", "jpg", "webp", "pnm", "tif", "npy", "txt", "csv", "mp4", "ply", "svg", "pdf", AnnotationFormat
]
Markup = Literal["markdown", "latex"]  # of a worked example
BuiltinColormap = Literal[  # any other name is looked up in Matplotlib
    "gray", "red-green", "blue-red", "inferno", "magma", "plasma", "viridis", "cividis", "turbo"
]
Activation = Literal["none", "relu", "sigmoid", "step"]
PoolMode = Literal["max", "avg", "sum"]
Padding = Literal["same", "valid", "full"] | int | tuple[int, int]
Pair = int | tuple[int, int]  # one number for both axes, or rows and columns
Alignment = Literal["depth", "inverse-depth", "none"]
Precision = Literal["exact", "fast"]
Device = Literal["auto", "cpu", "cuda", "mps"]
View = Literal["mask", "overlay", "cutout", "blur", "crops", "figure"]
TableFormat = Literal["table", "json", "csv", "markdown", "svg", "png", "pdf"]
Size = int | Literal["native"] | None

# The shared options that apply only to output files.
OUTPUT_OPTIONS = ("output", "range", "cmap", "bits", "view", "audio", "force", "resume")


def check_choice(name: str, value: str, choices: Any) -> None:
    """Raise UsageError unless `value` is in the `Literal` type `choices`."""
    if value not in choices.__args__:
        raise UsageError(f"{name} is {value!r}; choose from {', '.join(get_args(choices))}")


def check_options_unset(command: str, purpose: str, **options: object) -> None:
    if provided := next((name for name, value in options.items() if value is not None), None):
        raise UsageError(f"--{provided.replace('_', '-')} is for {purpose}, so {command} does not take it")
