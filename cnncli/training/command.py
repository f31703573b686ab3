"""The entry point of `train`, for the command line and the Python API."""

import math
import os
from collections.abc import Sequence
from typing import Any, Literal

from cnncli.core.choices import Device, check_choice, check_options_unset
from cnncli.core.errors import CnnError, UsageError
from cnncli.datasets.classification import read_dataset
from cnncli.io.files import resolve_output_path
from cnncli.models.labels.label_set import read_labels
from cnncli.options.training import TrainOptions
from cnncli.pipeline.chart_file import ChartFile
from cnncli.training.backbone import Backbone, check_input_size
from cnncli.training.classify import train_classifier
from cnncli.training.model_files import ModelFiles
from cnncli.training.scratch import train_layers
from cnncli.training.segment import train_segmenter
from cnncli.training.typed_network import TypedNetwork


def train(
    task: Literal["segment", "classify"], paths: Sequence[str], output: str, options: TrainOptions
) -> dict[str, Any]:
    check_choice("the task", task, Literal["segment", "classify"])
    model = None if options.model is None else os.fspath(options.model)
    network = TypedNetwork.from_option(model) if model else None
    _check_options(task, options, is_typed=network is not None)
    option_files = tuple(
        os.fspath(value) for value in (options.labels, model) if isinstance(value, str | os.PathLike)
    )
    files = ModelFiles(resolve_output_path(output), options.force, option_files)
    if task == "segment":
        if len(paths) < 2:
            raise UsageError(
                "train segment takes two directories or files: the images, and their masks or annotations"
            )
        return train_segmenter(paths[0], paths[1:], files, options)

    if len(paths) != 1:
        raise UsageError("train classify takes one directory with a subdirectory for each class, or one .npz")
    chart = ChartFile.from_option("--plot", options.plot, paths)
    dataset = read_dataset(paths[0], read_labels(options.labels).names)
    if len(set(dataset.train.class_ids.tolist())) < 2:
        raise CnnError(f"{paths[0]} needs a training split with at least two classes")
    files.check(dataset.files)
    if not network:
        return train_classifier(dataset, files, Backbone.from_name(model, options.device), options.size)
    report = train_layers(dataset, network, files, options)
    if chart:
        from cnncli.render.charts import draw_learning_curves

        chart.write(draw_learning_curves(report["epochs"], chart.format))
    return report


def _check_options(task: str, options: TrainOptions, is_typed: bool) -> None:
    check_choice("device", options.device, Device)
    for name in ("size", "epochs", "batch_size", "learning_rate", "minutes"):
        value = getattr(options, name)
        if value is not None and not 0 < value < math.inf:
            raise UsageError(f"--{name.replace('_', '-')} {value:g}: expected a number above 0")
    if not 0 <= (options.seed or 0) < 2**63:
        raise UsageError(f"--seed {options.seed}: expected a number from 0 to 2^63")
    check_input_size(options.size or 0, options.size or 0)

    def check_unset(command: str, purpose: str, *names: str) -> None:
        check_options_unset(command, purpose, **{name: getattr(options, name) or None for name in names})

    if is_typed and task == "segment":
        raise UsageError("layers in -m are for train classify; for a small segmenter, add --distill")
    if is_typed:
        check_unset("a network from random weights", "a pretrained backbone", "size")
    else:
        check_unset(
            "a pretrained backbone", "train classify -m LAYERS", "epochs", "batch_size", "input", "plot"
        )
    if not (is_typed or options.distill):
        check_unset("a pretrained backbone", "-m LAYERS and --distill", "learning_rate")
    if task == "classify":
        check_options_unset("train classify", "masks", ignore=options.ignore, distill=options.distill or None)
    if not options.distill:
        check_unset(f"train {task} without it", "--distill", "unlabelled", "minutes")
