"""Records that describe a model, its task and the source of its weights."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

from cnncli.core.colors import Color
from cnncli.models.preprocessing.config import PreprocessConfig

if TYPE_CHECKING:
    from cnncli.models.trained_scale import TrainedScale

TaskName = str  # a key of `catalog.TASKS`
DepthKind = Literal["inverse-depth", "depth"]
OutputType = Literal["logits", "probabilities", "ids"]  # of a classifier's or a segmenter's output
ChannelAxis = Literal["first", "last"]  # before a map's height and width, or after them

FIRST_CONVOLUTION, INPUT = "", "input"  # special layer names


class TaskSpec(NamedTuple):
    """The properties common to all models of one task."""

    outputs: tuple[str, ...]  # the names of the network's output tensors, in order
    is_dense: bool  # whether its results are spatial, so that it accepts any input size
    has_classes: bool
    hub_head: str | None = None  # the suffix of its transformers AutoModel class; None for timm models
    accepts_onnx: bool = True
    is_prompted: bool = False  # whether a second graph takes the user's words or points
    max_drift: float = 0.03  # of its first output under --precision fast; see `openvino/trials.py`


@dataclass(frozen=True)
class Download:
    url: str
    sha256: str | None = None  # if None, a hash prefix in the file name is checked, if present
    size: int | None = None

    @property
    def file_name(self) -> str:
        return self.url.rpartition("/")[2]


@dataclass(frozen=True)
class Hub:
    """A repository on the Hugging Face Hub. The catalog pins the revision and the weights' hash."""

    repository: str
    revision: str | None = None
    sha256: str | None = None
    size: int | None = None


@dataclass(frozen=True)
class Local:
    """A checkpoint, a `.onnx` file, or a directory in the Hub's layout."""

    path: str


WeightsSource = Download | Hub | Local


@dataclass(frozen=True)
class Model:
    name: str
    task: TaskName
    source: WeightsSource
    preprocess_config: PreprocessConfig
    library: Literal["torchvision", "timm", "transformers", "cnncli", "onnx"]
    architecture: str = ""  # its name in that library
    labels: tuple[str, ...] = ()
    colors: tuple[Color | None, ...] = ()  # by class id, if the training masks were color-coded
    has_classes: bool = True  # False for a backbone or an embedding network
    has_custom_weights: bool = False  # from --weights, so the classes may differ
    output_type: OutputType | None = "logits"  # None if it cannot be inferred from an ONNX graph
    channel_axis: ChannelAxis | None = "first"
    depth_kind: DepthKind = "inverse-depth"
    depth_unit: str | None = None
    has_no_object_class: bool = False  # a detector's last softmax class; if False, scores are sigmoids
    min_score: float = 0.5  # the confidence threshold in its authors' examples
    # How the output is resized to the image size. "via-input" is bilinear, first to the input size;
    # "corners" is bilinear with the corner pixels aligned.
    upsample: Literal["bilinear", "cubic", "via-input", "corners"] = "bilinear"
    blueprint: str | None = None  # as JSON, if PyTorch can rebuild this ONNX model
    trained_scale: "TrainedScale | None" = None  # of a segmenter from `cnn train`
    is_bundled: bool = False  # whether the package also ships it as an ONNX file
    winograd: bool = False  # whether wide 3x3 convolutions dominate its run time
    gigamacs: float = 20  # approximate, per image; used to select the device
    licence: str = ""
    accuracy: str = ""  # as published

    @property
    def is_checkpoint(self) -> bool:
        """Whether its weights are separate from its architecture, so that --weights can replace them."""
        return self.library not in ("onnx", "transformers")
