"""Charts of scores and of training: a confusion matrix, precision-recall curves, and learning curves."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cnncli.core.text import escape_unprintable
from cnncli.render.fonts import COMMON_TEXT, find_font
from cnncli.render.plotting import rc_context

MAX_CURVES = 10
MAX_NUMBERED_CLASSES, MAX_NAMED_CLASSES = 16, 60
MAX_LABEL_LENGTH = 24
DPI = 150


def draw_confusion(report: Mapping[str, Any], format: str) -> bytes:
    counts = np.array(report["confusion"])
    fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    side = min(12, 3.5 + 0.35 * len(counts))
    figure = _create_figure(side + 1, side)
    axes = figure.subplots()
    image = axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
    figure.colorbar(image, label="fraction of the true class", shrink=0.7)
    axes.set(xlabel="predicted", ylabel="true", title=f"{report['accuracy']:.2%} accuracy")
    if len(counts) <= MAX_NAMED_CLASSES:
        labels = [_shorten(entry["label"]) for entry in report["classes"]]
        slant = (
            {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if max(map(len, labels)) > 3 else {}
        )
        axes.set_xticks(range(len(labels)), labels, **slant)
        axes.set_yticks(range(len(labels)), labels)
    if len(counts) <= MAX_NUMBERED_CLASSES:
        for row, column in zip(*np.nonzero(counts), strict=True):
            fraction = fractions[row, column]
            text = f"{fraction:.0%}" if "miou" in report else str(counts[row, column])
            axes.text(
                column,
                row,
                text,
                ha="center",
                va="center",
                size=8,
                color="white" if fraction > 0.5 else "black",
            )
    return _encode(figure, format)


def draw_precision_recall(report: Mapping[str, Any], format: str) -> bytes:
    figure = _create_figure(8, 5)
    axes = figure.subplots()
    classes = sorted(report["classes"], key=lambda entry: -entry["ap50"])
    recalls = np.linspace(0, 1, len(classes[0]["precision"]))
    style = {"color": "0.8", "linewidth": 0.8} if len(classes) > MAX_CURVES else {}
    lines = [axes.plot(recalls, entry["precision"], **style)[0] for entry in classes]
    labels = [f"{_shorten(entry['label'])} {entry['ap50']:.3f}" for entry in classes]
    if style:
        lines, labels = lines[:1], [f"each of {len(classes)} classes"]
    if len(classes) > 1:
        lines += axes.plot(
            recalls, np.mean([entry["precision"] for entry in classes], axis=0), "k", linewidth=2.5
        )
        labels.append(f"mean {report['ap50']:.3f}")
    axes.set(
        xlabel="recall",
        ylabel="precision",
        xlim=(0, 1),
        ylim=(0, 1.02),
        title="Precision and recall at an IoU of 0.5",
    )
    figure.legend(lines, labels, loc="outside right upper", title="AP50", frameon=False)
    return _encode(figure, format)


def draw_learning_curves(epochs: Sequence[Mapping[str, Any]], format: str) -> bytes:
    figure = _create_figure(9, 3.8)
    numbers = [epoch["epoch"] for epoch in epochs]
    for axes, key in zip(figure.subplots(1, 2), ("loss", "accuracy"), strict=True):
        for split in ("training", "validation"):
            axes.plot(numbers, [epoch[split][key] for epoch in epochs], "o-", markersize=4, label=split)
        axes.set(xlabel="epoch", title=key)
        axes.locator_params("x", integer=True)
        axes.grid(alpha=0.3)
        axes.legend(frameon=False)
    axes.yaxis.set_major_formatter(lambda value, _: f"{value:.1%}")
    return _encode(figure, format)


def _create_figure(width: float, height: float) -> Any:
    from matplotlib.figure import Figure

    return Figure((width, height), DPI, layout="constrained")


def _shorten(label: str) -> str:
    text = escape_unprintable(label.split(", ")[0])
    return text if len(text) <= MAX_LABEL_LENGTH else text[: MAX_LABEL_LENGTH - 1] + "\u2026"


def _encode(figure: Any, format: str) -> bytes:
    from matplotlib.text import Text

    for text in figure.findobj(Text):
        text.set_parse_math(False)  # a class may be called $x$
        if not COMMON_TEXT.fullmatch(text.get_text()):
            text.get_fontproperties().set_file(find_font(text.get_text()))
    file = io.BytesIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "cnn"}):
        figure.savefig(file, format=format)
    return file.getvalue()
