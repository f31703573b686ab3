"""The options of `train` and `score`."""

import os
from dataclasses import dataclass
from typing import Any

from cnncli.core.choices import Alignment, Device
from cnncli.options.models import DEPTH_UNIT_HELP, DEPTH_UNIT_METAVAR, Path
from cnncli.options.record import Options, option

LABELS, LAYERS, DISTILLING = "Labels", "A network from random weights", "Distilling"


@dataclass(kw_only=True, repr=False, eq=False)
class LabelledOptions(Options):
    labels: Any = option(
        None,
        "The classes' names, in the order of their ids. For painted masks: road=red,sky=#40a0ff.",
        "NAME,...|FILE",
        panel=LABELS,
    )
    ignore: Any = option(
        None, "Ids or colors of unlabelled pixels, or none.", "ID", default_text="255", panel=LABELS
    )


@dataclass(kw_only=True, repr=False, eq=False)
class TrainOptions(LabelledOptions):
    model: Path | None = option(
        None,
        "The DINOv2 backbone: hf:OWNER/NAME, or a directory in that layout. Or, to classify from random "
        "weights, layers as for cnn shapes: typed, in a file, or lenet5.",
        "NAME|LAYERS",
        flags=("--model", "-m"),
        default_text="dinov2-small",
    )
    size: int | None = option(
        None,
        "The shorter side of the backbone's input. Smaller is faster; larger finds thinner objects.",
        "N",
        minimum=14,
        default_text="about 476, or 224 for classify",
    )
    seed: int | None = option(
        None, "The seed of the initial weights and the batches.", "N", minimum=0, default_text="0"
    )
    device: Device = option("auto", "auto selects a GPU if the job is long enough to benefit.")
    force: bool = option(False, "Replace NAME.toml even if it was edited.")
    epochs: int | None = option(
        None, "The passes over the data.", "N", minimum=1, default_text="3 to 30, by its size", panel=LAYERS
    )
    batch_size: int | None = option(
        None, "The images in each step.", "N", minimum=1, default_text="8 to 128", panel=LAYERS
    )
    learning_rate: float | None = option(
        None,
        "AdamW's peak rate; also for --distill.",
        "RATE",
        default_text="0.01, and less for a large network",
        panel=LAYERS,
    )
    input: Any = option(None, "The network's input size.", "HxWxC", default_text="the data's", panel=LAYERS)
    plot: Path | None = option(
        None, "Draw the curves of loss and accuracy, as .png, .svg or .pdf.", "FILE", panel=LAYERS
    )
    distill: bool = option(
        False,
        "Let the segmenter label more images, and train a much faster network on them.",
        panel=DISTILLING,
    )
    unlabelled: Any = option(
        None,
        "More images to label, besides those that have no mask.",
        "DIR|VIDEO",
        is_repeated=True,
        panel=DISTILLING,
    )
    minutes: float | None = option(
        None, "The longest time for fitting the faster network.", "N", panel=DISTILLING
    )

    def list_unlabelled(self) -> list[str]:
        paths = [self.unlabelled] if isinstance(self.unlabelled, str | os.PathLike) else self.unlabelled or ()
        return [os.fspath(path) for path in paths]


@dataclass(kw_only=True, repr=False, eq=False)
class ScoreOptions(LabelledOptions):
    output: Path | None = option(
        None,
        "Draw the confusion matrix or the precision-recall curves, as .png, .svg or .pdf.",
        "FILE",
        flags=("--output", "-o"),
    )
    masks: bool = option(False, "For detect: score the objects' masks, not their boxes.")
    map: Any = option(
        None, "Map result ids to ground-truth ids, and score only those.", "ID=ID,...", panel=LABELS
    )
    depth_unit: str | float | None = option(None, DEPTH_UNIT_HELP, DEPTH_UNIT_METAVAR)
    align: Alignment | None = option(
        None, "The kind of a depth result without metadata. The first two fit its scale and offset."
    )
