"""The options and help of the commands that run a trained network."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from cnncli.core.choices import Activation, Device, Precision
from cnncli.options.record import (
    ANNOTATION_FORMATS_HELP,
    IMAGE_FORMATS_HELP,
    NUMBER_FORMATS_HELP,
    StageOptions,
    option,
)

MODEL_PANEL = "Model"
COLOR_SCALE_OPTIONS = ("range", "cmap", "bits")
DEPTH_UNIT_METAVAR = "m|cm|mm|kitti|tum|N"
DEPTH_UNIT_HELP = "The depth map's unit, or N values per metre. A map of integers needs it."

OBJECT_VIEWS = {
    "cutout": "the objects on transparency",
    "blur": "the objects blurred, which does not anonymize, since a detector misses small faces",
    "crops": "a file for each object, STEM/LABEL-N.png",
}

Path = str | os.PathLike[str]
ClassSelection = str | int | Iterable[str | int] | None


def _create_model_option(task: str, default_name: str, sources: str) -> Any:
    def list_names() -> list[str]:
        from cnncli.models.sources.lookup import list_model_names

        return list_model_names(task)

    help = f"A name from cnn models, {sources}."
    return option(
        None,
        help,
        "NAME",
        flags=("--model", "-m"),
        default_text=default_name,
        complete=list_names,
        panel=MODEL_PANEL,
    )


HUB_OR_ONNX = "hf:OWNER/NAME, a directory in that layout, or FILE.onnx with FILE.toml beside it"


@dataclass(kw_only=True, repr=False, eq=False)
class ModelOptions(StageOptions):
    heading = "Models"

    model: Path | None = _create_model_option(
        "classify", "vgg16", "timm:NAME, or FILE.onnx with FILE.toml beside it"
    )
    weights: Path | None = option(
        None, "A local checkpoint instead of the pretrained weights.", "FILE", panel=MODEL_PANEL
    )
    size: str | int | None = option(
        None,
        "The network's input resolution: the shorter side, in pixels.",
        "N|native",
        default_text="the model's own",
        panel=MODEL_PANEL,
    )
    precision: Precision = option(
        "exact",
        "exact is float32. fast uses 16 bits or int8 quantization where faster; results differ slightly.",
        panel=MODEL_PANEL,
    )
    device: Device = option(
        "auto", "auto uses a GPU if the job is long enough to benefit.", panel=MODEL_PANEL, scope="speed"
    )
    batch_size: int | None = option(
        None,
        "The maximum number of images per forward pass.",
        "N",
        minimum=1,
        default_text="8 on a GPU, else 1",
        panel=MODEL_PANEL,
        scope="speed",
    )
    labels: Any = option(
        None,
        "The class names in id order, or a label file such as LabelMe's or CVAT's.",
        "NAME,...|FILE",
        default_text="the model's own",
        separator=",",
        panel=MODEL_PANEL,
    )


@dataclass(kw_only=True, repr=False, eq=False)
class ObjectOptions(ModelOptions):
    """The options that `segment` and `detect` share."""

    find: str | Iterable[str] | None = option(
        None,
        "The classes, in your own English words. The default model is then owlvit-base.",
        "WORD,...",
        separator=",",
        is_repeated=True,
    )
    min_score: float | None = option(
        None,
        "A detector's confidence threshold.",
        "0..1",
        default_text="0.9 for DETR, 0.5 for RT-DETR, and adaptive with --find",
    )
    tile: int | None = option(
        None, "For a large image: run on overlapping tiles of this many pixels, and merge them.", "N"
    )
    mask_model: Path | None = option(
        None,
        "The SAM 2 that outlines objects: hf:OWNER/NAME, or a directory in that layout.",
        "NAME",
        default_text="sam2-tiny",
        panel=MODEL_PANEL,
    )


@dataclass(kw_only=True, repr=False, eq=False)
class SegmentOptions(ObjectOptions):
    """Segmentation: a class id for every pixel, by model, word, point or box.

    \b
    cnn segment street.jpg                  writes street.segment.png, lists the classes
    cnn segment street.jpg --find car,road --view overlay
    cnn segment me.jpg --point 640,410 --view cutout --trim
    cnn segment street.jpg -m detr-resnet50 --classes person --view blur
    cnn segment frames/ -m upernet-ade20k --classes road

    A mask is a palette PNG of the input's size whose pixel values are class ids. 'cnn models labels NAME'
    lists a model's; words and boxes count from 1. Read it with Pillow, as OpenCV returns its colors.
    It is upright, even if the photo has an EXIF rotation, and so are the coordinates of points and boxes.
    """

    format_help = f"{NUMBER_FORMATS_HELP} {ANNOTATION_FORMATS_HELP}"
    views = MappingProxyType(
        {"mask": "class ids, which is the default", "overlay": "the classes on the photo", **OBJECT_VIEWS}
    )

    model: Path | None = _create_model_option(
        "segment", "deeplabv3-resnet50", f"a detector too, {HUB_OR_ONNX}"
    )
    point: Any = option(
        None, "A pixel on the object. Repeat it to refine the mask.", "X,Y", separator=",", is_repeated=True
    )
    not_point: Any = option(
        None, "A pixel that is not on the object.", "X,Y", separator=",", is_repeated=True
    )
    box: Any = option(
        None,
        "A box around an object. Repeat it for more objects.",
        "X0,Y0,X1,Y1",
        separator=",",
        is_repeated=True,
    )
    classes: ClassSelection = option(
        None,
        "Only these classes: a 0/255 mask of them, or a view of them.",
        "NAME,...",
        separator=",",
        is_repeated=True,
    )
    soft: bool = option(
        False, "Probabilities in place of ids: a channel for each class, or one for --classes."
    )


@dataclass(kw_only=True, repr=False, eq=False)
class DepthOptions(ModelOptions):
    """Monocular depth estimation: relative, or metric from a few known distances.

    \b
    cnn depth room.jpg               writes room.depth.png; near is bright
    cnn depth room.jpg -o room.npy   the exact numbers
    cnn depth room.jpg --known 100,470=2.3 --known 600,40=4 --known 370,250=2.4 -o room.ply
    cnn depth room.jpg --known lidar.png --depth-unit mm --bits 16   writes millimetres

    Without --known, the catalog's models output relative inverse depth: larger is nearer, and there is no
    unit. X is from the left and Y from the top. A sensor's map has 0 or NaN for holes, and needs
    --depth-unit unless it holds floats in metres.
    """

    format_help = f"{NUMBER_FORMATS_HELP} A point cloud: ply."
    unused_options = ("labels",)

    model: Path | None = _create_model_option("depth", "depth-anything-v2-small", HUB_OR_ONNX)
    known: Any = option(
        None,
        "A pixel's distance along the optical axis; give three or more, near and far. "
        "Or a sensor's depth map, or a directory of them.",
        "X,Y=METRES|FILE",
        is_repeated=True,
    )
    depth_unit: str | float | None = option(None, DEPTH_UNIT_HELP, DEPTH_UNIT_METAVAR)
    camera: str | float | Iterable[float] | None = option(
        None, "For a point cloud: the camera intrinsics, in pixels.", "FX[,FY,CX,CY]", separator=","
    )
    fov: float | None = option(
        None, "The horizontal field of view, instead of --camera.", "DEGREES", default_text="from EXIF, or 60"
    )


@dataclass(kw_only=True, repr=False, eq=False)
class DetectOptions(ObjectOptions):
    """Object detection: a class, a confidence and a bounding box for each object.

    \b
    cnn detect street.jpg
    cnn detect street.jpg --masks --view overlay         writes street.detect.png
    cnn detect photos/ --find "party hat" --view crops -o hats/
    cnn detect drive.mp4 --classes car,bus -o boxes.mp4
    cnn detect frames/ --depth metres/ --format csv      with each object's distance
    cnn segment drive.mp4 then detect -o all.mp4         masks and boxes together

    Prints a table on a terminal, and otherwise tab-separated input, label, score, x0, y0, x1 and y1. A box is
    in pixels of the upright image. With -o or --view, an image is written too.
    """

    format_help = f"The rows: csv. {ANNOTATION_FORMATS_HELP} {IMAGE_FORMATS_HELP}"
    views = MappingProxyType({"overlay": "the objects on the photo", **OBJECT_VIEWS})
    unused_options = COLOR_SCALE_OPTIONS

    model: Path | None = _create_model_option(
        "detect", "detr-resnet50", "hf:OWNER/NAME, or a directory in that layout"
    )
    classes: ClassSelection = option(None, "Only these classes.", "NAME,...", separator=",", is_repeated=True)
    masks: bool = option(False, "Add an instance mask to each object. JSON has it as COCO's RLE.")
    depth: Any = option(
        None, "Depth maps, which give each object its distance along the optical axis.", "FILE|DIR"
    )
    depth_unit: str | float | None = option(
        None, f"{DEPTH_UNIT_HELP} So does a bare array.", DEPTH_UNIT_METAVAR
    )


@dataclass(kw_only=True, repr=False, eq=False)
class ClassifyOptions(ModelOptions):
    """Image classification: the most probable classes.

    \b
    cnn classify cat.jpg
    cnn classify digit.png -m lenet5             needs no download
    cnn classify photos/ -m resnet50 --top 1     one line for each photo
    cnn classify cat.jpg --view figure           the photo beside a bar for each class
    cnn detect street.jpg then classify          classifies each object

    Prints a table on a terminal, and otherwise tab-separated input, label and probability.
    --format csv prints CSV, with a header.
    """

    format_help = "The rows: csv. A figure: png, svg, pdf, mp4."
    unused_options = COLOR_SCALE_OPTIONS

    top: int = option(5, "The number of classes to list (top-k).", "N", minimum=1)


@dataclass(kw_only=True, repr=False, eq=False)
class FeaturesOptions(ModelOptions):
    """The feature maps of one layer of a classifier.

    \b
    cnn features cat.jpg                          VGG-16's first 64 maps, side by side
    cnn features cat.jpg --layer pool3 -o f.npy   the exact numbers
    cnn features cat.jpg --view figure            the 16 strongest, upsampled and numbered
    cnn features digit.png -m lenet5 --layer c3

    A layer's maps are its own output, before any activation that follows it.
    """

    unused_options = ("labels",)

    layer: str | None = option(
        None, "A layer that cnn shapes prints, or input.", "NAME", default_text="the first convolution"
    )
    channels: str | int | Iterable[int] | None = option(
        None, "Only these channels, counting from 0.", "N,...", separator=","
    )
    top: int | None = option(
        None, "Only the N strongest channels.", "N", minimum=1, default_text="all; 16 in a figure"
    )
    activation: Activation | None = option(None, "The activation function for the layer's output.")


@dataclass(kw_only=True, repr=False, eq=False)
class HeatmapOptions(ModelOptions):
    """Grad-CAM: a class activation map of the regions behind a prediction.

    \b
    cnn heatmap cat.jpg -m resnet50                  writes cat.heatmap.png
    cnn heatmap pets.jpg --class beagle --view figure
    cnn heatmap cat.jpg -o heat.npy                  the numbers, from 0 to 1

    It is drawn over the photo, with red for the highest values. The network receives only the outlined crop.
    """

    views = MappingProxyType(
        {"overlay": "the map on the photo, which is the default", "mask": "the map alone"}
    )

    model: Path | None = _create_model_option("classify", "vgg16", "timm:NAME, or a model from cnn train")
    class_: str | int | None = option(
        None, "A class name or id.", "NAME", flags=("--class",), default_text="the top class"
    )
    layer: str | None = option(None, "The target layer.", "NAME", default_text="the last with a spatial map")


COMMANDS: dict[str, type[StageOptions]] = {
    "segment": SegmentOptions,
    "depth": DepthOptions,
    "detect": DetectOptions,
    "classify": ClassifyOptions,
    "features": FeaturesOptions,
    "heatmap": HeatmapOptions,
}
