"""Tracing of a PyTorch module at the dispatcher, which sees functional calls as well as submodules."""

import contextlib
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.weak import WeakTensorKeyDictionary

from cnncli.core.errors import InputError, get_first_line
from cnncli.shapes import torch_ops
from cnncli.shapes.collector import LayerCollector, LayerDraft
from cnncli.shapes.layers import Shape, ShapeMismatchError, Summary
from cnncli.shapes.op_summaries import LAYOUT, OpSummary
from cnncli.shapes.tensor_geometry import TensorGeometry, merge_geometries

OpWithWeights = tuple[OpSummary, list[Shape]]  # with the shapes of the weights that no earlier op used

LAYER_TYPES = {
    **dict.fromkeys(("Conv1d", "Conv2d", "Conv3d"), "conv"),
    **dict.fromkeys(("BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "batch_norm"), "bn"),
    "ConvTranspose2d": "deconv",
    "MaxPool2d": "maxpool",
    "AvgPool2d": "avgpool",
    "Linear": "fc",
    "AdaptiveAvgPool2d": "avgpool",
    "MultiheadAttention": "attention",
    "Upsample": "resize",
}


@dataclass
class ModuleCall:
    """A running module: a block if it calls other modules, otherwise a layer."""

    name: str
    type: str
    is_block: bool
    ops: list[OpWithWeights] = field(default_factory=list)


class Tracer(TorchDispatchMode):
    def __init__(self, module: nn.Module) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.names = {id(submodule): name for name, submodule in module.named_modules()}
        self.unused_parameters = {id(parameter): parameter for parameter in module.parameters()}
        self.geometries: Any = WeakTensorKeyDictionary()  # of the tensors that depend on the input
        self.source_parameters: Any = WeakTensorKeyDictionary()  # parameter ids, for other tensors
        self.calls: list[ModuleCall] = []
        self.collector = LayerCollector()
        self.view_bases: Any = WeakTensorKeyDictionary()  # the base tensor of each view
        self.block_types: dict[str, str] = {}
        self._name_counts: Counter[str] = Counter()

    def get_geometry(self, tensor: Tensor) -> TensorGeometry:
        geometry: TensorGeometry = self.geometries.get(tensor) or TensorGeometry.from_shape(
            tuple(tensor.shape)
        )
        return geometry

    def enter_module(self, module: nn.Module, _inputs: object) -> None:
        class_name, is_root = type(module).__name__, not self.calls
        if not is_root:
            self.calls[-1].is_block = True
            self._emit_ops()
        is_custom_root = is_root and not type(module).__module__.startswith("torch.nn")
        if id(module) not in self.names:  # in a plain list, so its parameters are not registered
            self.names[id(module)] = f"{class_name} (not registered)"
            self.unused_parameters |= {id(parameter): parameter for parameter in module.parameters()}
        self.calls.append(ModuleCall(self.names[id(module)], class_name, is_block=is_custom_root))

    def exit_module(self, _module: nn.Module, _inputs: object, output: object) -> None:
        call, tensors = self.calls[-1], _collect_tensors(output)
        if call.is_block or not tensors:
            self.block_types[call.name] = call.type
            self._emit_ops()
        elif call.ops:
            type = LAYER_TYPES.get(call.type, call.type.lower())
            type = call.ops[0][0].type if type == "avgpool" else type
            self.add_layer(call.name or type, type, call.ops, self.get_geometry(tensors[0]))
        self.calls.pop()

    def add_layer(self, name: str, type: str, ops: list[OpWithWeights], geometry: TensorGeometry) -> None:
        parts = name.split(".")
        blocks = tuple(".".join(parts[:depth]) for depth in range(1, len(parts)))
        self._name_counts[name] += 1
        if self._name_counts[name] > 1:
            name += f"#{self._name_counts[name]}"
        weights = [shape for _, shapes in ops for shape in shapes]
        self.collector.add(
            LayerDraft(name, type, [op_summary for op_summary, _ in ops], weights, geometry, blocks)
        )

    def _emit_ops(self) -> None:
        """Add a layer for each operation that the current block called directly."""
        call = self.calls[-1]
        for op_summary, weights in call.ops:
            if op_summary.type != LAYOUT or weights:
                type = LAYER_TYPES.get(op_summary.type, op_summary.type)
                self.add_layer(
                    f"{call.name}.{type}".lstrip("."), type, [(op_summary, weights)], op_summary.geometry
                )
        call.ops = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.overloadpacket.__name__ not in torch_ops.UNDECOMPOSED_OPS:
            with self:
                if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        tensors, schema = _collect_tensors((args, kwargs)), func._schema.arguments
        geometries = [self.geometries[tensor] for tensor in tensors if tensor in self.geometries]
        arguments = {argument.name: argument.default_value for argument in schema}
        arguments |= dict(zip(arguments, args, strict=False)) | kwargs
        if any(tensor.is_meta for tensor in tensors):  # so the module's weights can stay on their device
            args, kwargs = tree_map_only(Tensor, lambda tensor: tensor.to("meta"), (args, kwargs))
        try:
            result = func(*args, **kwargs)
        except RuntimeError:
            # This raises a more specific error if it recognizes the shape mismatch.
            torch_ops.summarize_op(func, arguments, self.get_geometry, geometries, None)
            raise
        if outputs := _collect_tensors(result):
            op_summary = torch_ops.summarize_op(
                func, arguments, self.get_geometry, geometries, tuple(outputs[0].shape)
            )
            assert op_summary
            is_from_input = bool(geometries) and not torch_ops.is_constant_op(func)
            self._record(op_summary, tensors, outputs, is_from_input)
            if func.is_view:
                for view in outputs:
                    self.view_bases[view] = self.view_bases.get(tensors[0], tensors[0])
            elif geometries and func._schema.is_mutable and tensors[0] in self.view_bases:
                # Writing to a view changes its base tensor, as in y[:, :4] = conv(y).
                base = self.view_bases[tensors[0]]
                previous = [self.geometries[base]] if base in self.geometries else []
                self.geometries[base] = merge_geometries([*previous, op_summary.geometry], tuple(base.shape))
        return result

    def _record(
        self, op_summary: OpSummary, inputs: list[Tensor], outputs: list[Tensor], is_from_input: bool
    ) -> None:
        sources = dict.fromkeys(
            key for tensor in inputs for key in self.source_parameters.get(tensor, [id(tensor)])
        )
        for tensor in outputs:
            if is_from_input:
                self.geometries[tensor] = op_summary.geometry.with_shape(tuple(tensor.shape))
            else:
                self.source_parameters[tensor] = [key for key in sources if key in self.unused_parameters]
        if is_from_input or op_summary.macs or not op_summary.is_counted:
            weights = [
                tuple(self.unused_parameters.pop(key).shape)
                for key in sources
                if key in self.unused_parameters
            ]
            self.calls[-1].ops.append((op_summary, weights))


def trace(name: str, module: nn.Module, input: Shape, device: str) -> Summary:
    """Run the module once, in evaluation mode. On the meta device, nothing is computed."""
    geometry = TensorGeometry.from_input(input)
    # Lazy layers learn their sizes from a first input.
    if any(map(nn.parameter.is_lazy, module.parameters())):
        with contextlib.suppress(Exception):
            module.eval()(torch.zeros(geometry.shape, device=next(module.parameters()).device))
    tracer = Tracer(module.eval())

    def build_summary(unused_params: int = 0) -> Summary:
        return Summary(name, input, tracer.collector.build_layers(), unused_params, tracer.block_types)

    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.inference_mode())
        stack.enter_context(nn.modules.module.register_module_forward_pre_hook(tracer.enter_module))
        stack.enter_context(nn.modules.module.register_module_forward_hook(tracer.exit_module))
        # The fused Transformer kernels would hide their matrix products.
        stack.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)
        stack.enter_context(torch.backends.mkldnn.flags(enabled=False))  # so would its fused RNN kernels
        image = torch.zeros(geometry.shape, dtype=_infer_input_type(module, input), device=device)
        tracer.geometries[image] = geometry
        try:
            with tracer:
                outputs = _collect_tensors(module(image))
        except Exception as error:
            last = tracer.calls[-1] if tracer.calls else ModuleCall(name, name, is_block=True)
            layer = f"layer {last.name} ({last.type})" if last.name[-1:].isdigit() else last.name or last.type
            cause = (
                get_first_line(error) if isinstance(error, InputError) else f"fails: {get_first_line(error)}"
            )
            raise ShapeMismatchError(f"{layer} {cause}", build_summary()) from error
    if outputs:
        tracer.collector.set_output(tracer.get_geometry(outputs[0]))
    return build_summary(sum(parameter.numel() for parameter in tracer.unused_parameters.values()))


def _infer_input_type(module: nn.Module, input: Shape) -> torch.dtype:
    """Return the dtype of token ids if the network starts with an embedding, else that of its weights."""
    first = next((layer for layer in module.modules() if list(layer.parameters(recurse=False))), None)
    if isinstance(first, nn.Embedding | nn.EmbeddingBag) and len(input) == 1:
        return torch.long
    return next((weight.dtype for weight in module.parameters() if weight.is_floating_point()), torch.float32)


def _collect_tensors(tree: object) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]
