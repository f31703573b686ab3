"""Interpreting a network's output from its record and its shape, never from its values."""

import cv2
import numpy as np

from cnncli.core.errors import CnnError
from cnncli.core.strips import Array
from cnncli.models.catalog import TASKS
from cnncli.models.model import ChannelAxis, Model, OutputType
from cnncli.models.onnx.description import get_description_path

TOLERANCE = 0.01  # how far rounding may move a probability outside 0..1


def to_spatial_maps(model: Model, output: Array, size: tuple[int, int], channel_count: int | None) -> Array:
    """Return `output` as channels x height x width, with the input's padding removed.

    `size` is the input size without padding. `channel_count` is the expected count, if known.
    """
    has_batch = output.shape[:1] == (1,)
    maps = output[0] if has_batch else output
    if maps.ndim not in (2, 3):
        raise CnnError(f"{model.name} outputs shape {list(output.shape)}, which is not a spatial map")
    if maps.ndim == 2:
        maps = maps[None]
    elif not (axis := model.channel_axis or infer_channel_axis(maps.shape, size, channel_count)):
        raise _create_ambiguity_error(
            model,
            f"which axis of its output, {list(output.shape)}, is the channel axis",
            'channels = "first" for 1 x channels x height x width, or channels = "last"',
        )
    elif axis == "last":
        maps = np.ascontiguousarray(np.moveaxis(maps, -1, 0))
    return _remove_padding(maps, size, model.preprocess_config.get_margins(size))


def infer_channel_axis(
    shape: tuple[int, ...], size: tuple[int, int], channel_count: int | None = None
) -> ChannelAxis | None:
    """Return the layout that alone matches the aspect ratio of `size`, or else `channel_count`, or None."""

    def has_input_aspect(rows: int, columns: int) -> bool:
        return abs(rows * size[1] - columns * size[0]) <= max(size)  # strides round by up to a pixel

    for first, last in (
        (has_input_aspect(*shape[1:]), has_input_aspect(*shape[:2])),
        (shape[0] == channel_count, shape[2] == channel_count),
    ):
        if first != last:
            return "first" if first else "last"
    return None


def get_output_type(model: Model, output: Array) -> OutputType:
    """Return the model's output type. Raise if it is unknown, or if `output` contradicts it."""
    if model.output_type is None:
        ids = ', output = "ids"' if TASKS[model.task].is_dense else ""
        raise _create_ambiguity_error(
            model, "its output type", f'output = "logits"{ids} or output = "probabilities"'
        )
    if model.output_type == "probabilities" and (output.min() < -TOLERANCE or output.max() > 1 + TOLERANCE):
        extent = f"{output.min():.4g} to {output.max():.4g}"
        raise CnnError(f"{model.name} outputs values from {extent}, so they are not probabilities")
    return model.output_type


def add_complement(scores: Array, output_type: OutputType) -> Array:
    """Expand the scores of class 1 to those of classes 0 and 1, along the first axis."""
    return np.concatenate([1 - scores if output_type == "probabilities" else np.zeros_like(scores), scores])


def apply_sigmoid(logits: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -logits)))


def check_finite(model: Model, scores: Array) -> None:
    if not np.isfinite(scores).all():
        raise CnnError(f"{model.name} outputs NaN or infinite values; check its weights")


def _create_ambiguity_error(model: Model, subject: str, settings: str) -> CnnError:
    toml_path = get_description_path(model.name)
    return CnnError(f"{model.name}: cannot infer {subject}; specify it in {toml_path}", f"Add {settings}.")


def _remove_padding(maps: Array, size: tuple[int, int], margins: list[tuple[int, int]]) -> Array:
    (top, bottom), (left, right) = margins
    if not (bottom or right):
        return maps
    padded = left + size[1] + right, top + size[0] + bottom
    return np.stack([cv2.resize(plane, padded)[top : top + size[0], left : left + size[1]] for plane in maps])
