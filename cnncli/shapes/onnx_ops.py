"""Translation of ONNX operators to `OpSummary` records."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from cnncli.core.errors import InputError
from cnncli.core.geometry import Slide, Window
from cnncli.shapes import op_summaries
from cnncli.shapes.layers import Shape, format_shape
from cnncli.shapes.op_summaries import LAYOUT, OpSummary, split_names
from cnncli.shapes.tensor_geometry import TensorGeometry, merge_geometries

RESHAPE_OPS = split_names("Reshape Flatten Squeeze Unsqueeze")
COPY_OPS = split_names("Identity Dropout Cast CastLike Expand Split DynamicQuantizeLinear")
ELEMENTWISE_OPS = split_names("""
    Abs Add And BatchNormalization Ceil Celu Clip Cos Div Elu Equal Erf Exp Floor Gelu Greater HardSigmoid
    HardSwish LRN LeakyRelu Less Log Max Mean Min Mish Mod Mul Neg Not Or PRelu Pow Reciprocal Relu Round Selu
    Sigmoid Sign Sin Softplus Softsign Sqrt Sub Sum Swish Tanh Where
""")
# The default of each operator's `axis` attribute.
DEFAULT_AXES = {
    "Softmax": -1,
    "LogSoftmax": -1,
    "LpNormalization": -1,
    "TopK": -1,
    "ArgMax": 0,
    "ArgMin": 0,
    "Gather": 0,
}
# These have no MACs, but rearrange values in ways that the receptive field does not track.
ZERO_MAC_OPS = split_names("""
    AveragePool MaxPool GlobalAveragePool GlobalMaxPool MaxUnpool CumSum GatherElements GatherND GridSample
    GroupNormalization InstanceNormalization Pad ScatterElements ScatterND Slice SpaceToDepth Tile Trilu
""")
RESIZE_TAPS = {b"nearest": 1, b"linear": 2, b"cubic": 4}


@dataclass(frozen=True)
class Node:
    operator: str
    attributes: dict[str, Any]
    inputs: list[TensorGeometry]
    geometries: list[TensorGeometry]  # the inputs that depend on the network's input
    get_input_value: Callable[[int], Any]  # returns None unless the input is a small constant
    shape: Shape | None  # of the output, if it is known

    def get_setting(self, name: str, index: int) -> Any:
        """Return the attribute `name`, or else input `index`, which replaces it in later opsets."""
        values = self.attributes[name] if name in self.attributes else self.get_input_value(index)
        return None if values is None else [int(value) for value in values]


def summarize_op(node: Node) -> OpSummary:
    name, x, shape = node.operator, node.inputs[0], node.shape
    if op_summary := _summarize_layer_op(node):
        return op_summary
    if shape is None:
        sizes = " and ".join(format_shape(geometry.shown_shape) for geometry in node.geometries)
        raise InputError(f"({name}) has an unknown output shape for {sizes}")
    if name in ("MatMul", "Gemm"):
        return op_summaries.summarize_matrix_product(
            x.shape[-2 if node.attributes.get("transA") else -1], shape
        )
    if name == "Attention" and len(node.inputs) <= 4:
        return op_summaries.summarize_attention(x.shape, node.inputs[1].shape, node.inputs[2].shape)
    equation = node.attributes["equation"].replace(b" ", b"") if name == "Einsum" else b""
    if name == "Einsum" and len(node.inputs) == 2 and b"." not in equation:
        letters = equation.partition(b"->")[0].replace(b",", b"")
        lengths = dict(zip(letters, x.shape + node.inputs[1].shape, strict=True))
        return op_summaries.summarize_matrix_product(math.prod(lengths.values()) // math.prod(shape), shape)
    if name in ("LSTM", "GRU", "RNN"):  # each step multiplies by both weight matrices
        weight_count = sum(math.prod(matrix.shape) for matrix in node.inputs[1:3])
        return replace(
            op_summaries.summarize_matrix_product(weight_count, x.shape[:2]),
            type=name.lower(),
            geometry=TensorGeometry.from_shape(shape),
        )
    if name == "Concat":
        return op_summaries.summarize_concatenation(node.geometries, node.attributes["axis"], shape)
    if geometry := _trace_data_movement(node, shape):
        return OpSummary("pad" if name == "Pad" else LAYOUT, geometry)
    if name in ("Resize", "Upsample", "DepthToSpace"):
        return OpSummary(
            "resize", x.resize(shape, RESIZE_TAPS.get(node.attributes.get("mode", b"nearest"), 1))
        )
    if name in ELEMENTWISE_OPS:
        return OpSummary(
            "bn" if name == "BatchNormalization" else name.lower(), merge_geometries(node.geometries, shape)
        )

    axes: Sequence[int] = range(len(x.shape))
    if name in DEFAULT_AXES:
        axes = [node.attributes.get("axis", DEFAULT_AXES[name])]
    elif name.startswith("Reduce"):
        axes = node.get_setting("axes", 1) or axes
    elif name in ("LayerNormalization", "RMSNormalization"):
        axes = axes[node.attributes.get("axis", -1) :]
    elif name not in ZERO_MAC_OPS:
        return OpSummary(name, x.mix_axes(axes, shape), is_counted=False)
    return OpSummary(name.lower(), x.mix_axes(axes, shape))


def _summarize_layer_op(node: Node) -> OpSummary | None:
    name, x, get_attribute = node.operator, node.inputs[0], node.attributes.get
    if name in ("Conv", "ConvTranspose") and (node.shape or len(node.inputs[1].shape) == 4):
        weights = node.inputs[1].shape
        window = _read_window(node, weights[2:]) if len(weights) == 4 else None
        return op_summaries.summarize_convolution(
            x, weights, window, get_attribute("group", 1), name == "ConvTranspose", node.shape
        )
    if (
        name in ("MatMul", "Gemm")
        and node.geometries == [x]
        and len(node.inputs[1].shape) == 2
        and not get_attribute("transA")
    ):
        return op_summaries.summarize_dense(x, *node.inputs[1].shape[:: -1 if get_attribute("transB") else 1])
    kind = "maxpool" if "Max" in name else "avgpool"
    if name in ("MaxPool", "AveragePool") and len(x.shape) == 4:
        return op_summaries.summarize_pooling(
            kind, x, _read_window(node, node.attributes["kernel_shape"]), node.shape
        )
    if name in ("GlobalMaxPool", "GlobalAveragePool") and len(x.shape) == 4:
        return op_summaries.summarize_adaptive_pooling(kind, x, (1, 1))
    return None


def _read_window(node: Node, size: Sequence[int]) -> Window:
    get_attribute = node.attributes.get
    slides = []
    for axis, length in enumerate(node.inputs[0].shape[-2:]):
        slide = Slide(
            size[axis], get_attribute("strides", (1, 1))[axis], get_attribute("dilations", (1, 1))[axis]
        )
        before, after = get_attribute("pads", (0, 0, 0, 0))[axis::2]
        if (auto_pad := get_attribute("auto_pad", b"")).startswith(b"SAME"):
            remainder = 0 if node.operator == "ConvTranspose" else length % slide.stride
            total = max(0, slide.span - (remainder or slide.stride))
            before, after = sorted((total // 2, total - total // 2), reverse=auto_pad == b"SAME_LOWER")
        slides.append(replace(slide, before=before, after=after))
    return Window(*slides)


def _trace_data_movement(node: Node, shape: Shape) -> TensorGeometry | None:
    name, x = node.operator, node.inputs[0]
    if name in RESHAPE_OPS:
        if math.prod(shape) != math.prod(x.shape):
            raise InputError(f"needs {math.prod(shape):,} values, but gets {format_shape(x.shown_shape)}")
        return x.reshape(shape)
    if name in COPY_OPS:
        return merge_geometries([x], shape)
    if name == "Transpose":
        return x.permute(node.attributes.get("perm") or range(len(shape))[::-1])
    if name == "Pad" and (pads := node.get_setting("pads", 1)) and len(pads) == 2 * len(shape):
        shifts = [(axis, -before, 1) for axis, before in enumerate(pads[: len(shape)])]
    elif name == "Slice" and (axes := node.get_setting("axes", 3)):
        starts = node.get_setting("starts", 1) or [0] * len(axes)
        steps = node.get_setting("steps", 4) or [1] * len(axes)
        shifts = [
            (axis, range(x.shape[axis])[start:].start, step)
            for axis, start, step in zip(axes, starts, steps, strict=True)
        ]
    else:
        return None
    for axis, offset, step in shifts:
        x = x.shift(axis, offset, step, shape)
    return x
