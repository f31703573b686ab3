"""Translation of PyTorch operations to `OpSummary` records."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from cnncli.core.geometry import Window
from cnncli.shapes import op_summaries
from cnncli.shapes.layers import Shape
from cnncli.shapes.op_summaries import LAYOUT, OpSummary, split_names
from cnncli.shapes.tensor_geometry import OTHER, TensorGeometry, merge_geometries

# Composite operations that are more informative than their decompositions.
UNDECOMPOSED_OPS = split_names("""
    linear scaled_dot_product_attention adaptive_avg_pool2d batch_norm layer_norm rms_norm group_norm
    instance_norm upsample_nearest2d upsample_bilinear2d upsample_bicubic2d
""")
RESHAPE_OPS = split_names("view _unsafe_view reshape _reshape_alias squeeze unsqueeze")
COPY_OPS = split_names("clone _to_copy alias detach expand lift_fresh split split_with_sizes unsafe_split")
ELEMENTWISE_OPS = split_names("""
    batch_norm hardswish hardsigmoid hardtanh gelu silu mish elu leaky_relu softplus _prelu_kernel
    log_sigmoid_forward masked_fill floor_divide channel_shuffle threshold fill zero copy normal uniform
""")
AXIS_OPS = split_names("""
    mean sum amax amin max min argmax argmin var std var_mean prod _softmax _log_softmax _safe_softmax cumsum
    linalg_vector_norm select unbind flip sort topk glu
""")
# These have no MACs, but rearrange values in ways that the receptive field does not track.
ZERO_MAC_OPS = split_names("""
    group_norm instance_norm roll index index_select gather scatter index_put embedding _embedding_bag
    stack repeat im2col col2im unfold as_strided pixel_unshuffle max_unpool2d grid_sampler_2d
    tril triu _local_scalar_dense any all
    max_pool3d_with_indices avg_pool3d _adaptive_avg_pool3d upsample_nearest1d upsample_linear1d
    upsample_nearest3d upsample_trilinear3d reflection_pad1d replication_pad1d slice_scatter select_scatter
""")
RESIZE_TAPS = {"nearest": 1, "bilinear": 2, "bicubic": 4}
MATMUL_LEFT_OPERANDS = {
    "mm": "self",
    "bmm": "self",
    "mv": "self",
    "dot": "self",
    "addmm": "mat1",
    "baddbmm": "batch1",
    "addmv": "mat",
}


def summarize_op(
    operation: Any,
    arguments: dict[str, Any],
    get_geometry: Callable[[Any], TensorGeometry],
    geometries: Sequence[TensorGeometry],
    shape: Shape | None,
) -> OpSummary | None:
    """Summarize an operation. `geometries` are those of the arguments that depend on the network's input.

    `shape` is the output's, or None if the operation failed; the call then only raises any known cause.
    """
    name = operation.overloadpacket.__name__.rstrip("_")
    first = next(iter(arguments.values()), None)
    x = get_geometry(first) if isinstance(first, torch.Tensor) else TensorGeometry.from_shape(())
    if op_summary := _summarize_layer_op(name, arguments, x, shape):
        return op_summary
    if shape is None:
        return None
    if name in MATMUL_LEFT_OPERANDS:
        return op_summaries.summarize_matrix_product(arguments[MATMUL_LEFT_OPERANDS[name]].shape[-1], shape)
    if name == "scaled_dot_product_attention":
        return op_summaries.summarize_attention(
            *(tuple(arguments[key].shape) for key in ("query", "key", "value"))
        )
    if name == "cat":
        return op_summaries.summarize_concatenation(geometries, arguments["dim"], shape)
    if geometry := _trace_data_movement(name, arguments, x, shape):
        return OpSummary("pad" if "pad" in name else LAYOUT, geometry)
    if name == "pixel_shuffle":
        return OpSummary(name, x.resize(shape, 1))
    if "upsample" in name and len(shape) == 4:
        return OpSummary(
            "resize", x.resize(shape, next(taps for mode, taps in RESIZE_TAPS.items() if mode in name))
        )
    if name in ("layer_norm", "rms_norm"):
        return OpSummary(name, x.mix_axes(range(-len(arguments["normalized_shape"]), 0), shape))
    if name in ELEMENTWISE_OPS or torch.Tag.pointwise in operation.tags:
        return OpSummary(name, merge_geometries(geometries, shape))
    if name in AXIS_OPS:
        dims = arguments.get("dim", arguments.get("dims"))
        axes = [dims] if isinstance(dims, int) else dims or range(len(x.shape))
        return OpSummary(
            LAYOUT if name in ("select", "unbind") else name.lstrip("_"), x.mix_axes(axes, shape)
        )
    if name == "pixel_unshuffle" and len(shape) == 4:
        factor = arguments["downscale_factor"]
        return OpSummary(name, x.apply_window(Window.from_options(factor, factor), shape))
    if _is_position_preserving(name, arguments, x, shape):
        return OpSummary(name, merge_geometries(geometries, shape))
    # Making a constant, such as zeros(n), costs no multiply-adds either.
    takes_tensors = any(isinstance(leaf, torch.Tensor) for leaf in tree_leaves(arguments))
    has_no_macs = name in ZERO_MAC_OPS or operation.is_view or is_constant_op(operation) or not takes_tensors
    return OpSummary(name, x.mix_axes(range(len(x.shape)), shape), is_counted=has_no_macs)


def is_constant_op(operation: Any) -> bool:
    """Return True if the operation uses only the shape and dtype of its tensor."""
    name: str = operation.overloadpacket.__name__
    return name.startswith("new_") or name.endswith("_like")


def _is_position_preserving(name: str, arguments: dict[str, Any], x: TensorGeometry, shape: Shape) -> bool:
    """Return True if an indexing, stacking or repeating operation leaves the spatial axes unchanged."""
    if name == "index":
        return len(arguments["indices"]) <= len(x.shape) - 2 and x.axes.endswith("hw")
    if name == "stack":
        return bool(arguments["dim"] % len(shape) < len(shape) - 2)
    if name == "index_select":
        return bool(x.axes[arguments["dim"]] == OTHER)
    is_local = name == "repeat" or (name == "avg_pool3d" and tuple(arguments["kernel_size"][1:]) == (1, 1))
    return is_local and x.axes.endswith("hw") and shape[-2:] == x.shape[-2:]


def _summarize_layer_op(
    name: str, arguments: dict[str, Any], x: TensorGeometry, shape: Shape | None
) -> OpSummary | None:
    def build_window(size: Sequence[int]) -> Window:
        """A single number applies to both axes, and an empty stride defaults to `size`."""
        parts = size, arguments["stride"] or size, arguments.get("dilation", 1), arguments["padding"]
        return Window.from_options(
            *((part, part) if isinstance(part, int) else (part[0], part[-1]) for part in parts)
        )

    if name == "linear" and arguments["weight"].ndim == 2:
        return op_summaries.summarize_dense(x, *arguments["weight"].shape[::-1])
    if name == "linear" and shape is not None:
        return op_summaries.summarize_matrix_product(x.shape[-1], shape)
    if name == "convolution" and (shape or arguments["weight"].ndim == 4):
        weights = tuple(arguments["weight"].shape)
        window = build_window(weights[2:]) if len(weights) == 4 else None
        return op_summaries.summarize_convolution(
            x, weights, window, arguments["groups"], arguments["transposed"], shape
        )
    kind = "maxpool" if "max" in name else "avgpool"
    if name in ("max_pool2d_with_indices", "avg_pool2d") and len(x.shape) == 4:
        return op_summaries.summarize_pooling(kind, x, build_window(arguments["kernel_size"]), shape)
    if name in ("adaptive_avg_pool2d", "adaptive_max_pool2d") and shape and len(shape) == 4:
        return op_summaries.summarize_adaptive_pooling(kind, x, shape[2:])
    return None


def _trace_data_movement(
    name: str, arguments: dict[str, Any], x: TensorGeometry, shape: Shape
) -> TensorGeometry | None:
    order = list(range(len(x.shape)))
    if name in RESHAPE_OPS:
        return x.reshape(shape)
    if name in COPY_OPS:
        return merge_geometries([x], shape)
    if name == "permute":
        return x.permute(arguments["dims"])
    if name in ("t", "transpose"):
        if order:
            i, j = arguments.get("dim0", 0), arguments.get("dim1", -1)
            order[i], order[j] = order[j], order[i]
        return x.permute(order)
    if name == "slice":
        axis = arguments["dim"]
        return x.shift(axis, range(x.shape[axis])[arguments["start"] :].start, arguments["step"], shape)
    if name in ("constant_pad_nd", "reflection_pad2d", "replication_pad2d"):
        for axis, before in enumerate((arguments.get("pad") or arguments["padding"])[::2], 1):
            x = x.shift(-axis, -before, 1, shape)
        return x
    return None
