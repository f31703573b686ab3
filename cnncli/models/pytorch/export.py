"""Tracing a network into an OpenVINO graph, and verifying the graph's outputs."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import openvino as ov
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from cnncli.core.context import get_thread_limit
from cnncli.core.errors import CnnError, is_out_of_memory
from cnncli.models.openvino import dense
from cnncli.models.preprocessing.config import PreprocessConfig
from cnncli.models.pytorch.threads import limit_threads

TRACED_SIZE = (160, 224)
# Padding often depends on a side's remainder by the stride, and tracing may freeze it.
CHECKED_SIZES = ((224, 192), (225, 193), (171, 246))
CHECKED_PROMPT_LENGTHS = (3, 1, 5)  # the first is traced
TOLERANCE = 1e-3  # of the largest output; rounding stays far below, a wrong graph far above


@limit_threads()
def export(
    module: nn.Module, config: PreprocessConfig, fixed_size: tuple[int, int] | None
) -> ov.Model | None:
    """Return a graph for `fixed_size`, or for any size if None. Return None if it fails verification.

    `module` may define `export_program`, and `generate_inputs` if it takes no image.
    """
    example, *trials = _generate_inputs(module, config, fixed_size)
    # An axis is dynamic if its length varies between the inputs.
    shapes = [
        [
            lengths[0] if len(set(lengths)) == 1 else -1
            for lengths in zip(*(tensor.shape for tensor in tensors), strict=True)
        ]
        for tensors in zip(example, *trials, strict=True)
    ]
    if not (fixed_size or hasattr(module, "generate_inputs")):
        shapes[0][2:] = -1, -1
    compile_config = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": get_thread_limit()}
    try:
        with warnings.catch_warnings(action="ignore"):
            if export_program := getattr(module, "export_program", None):
                graph = ov.convert_model(
                    export_program(*example), input=[tuple(tensor.shape) for tensor in example]
                )
            else:
                traced = torch.jit.trace(module, example, check_trace=False)  # type: ignore[no-untyped-call]
                graph = ov.convert_model(traced, example_input=example, input=list(map(tuple, shapes)))
            if fixed_size:
                dense.rewrite(graph)
            compiled = ov.compile_model(graph, "CPU", compile_config)
            agreements = [_check_agreement(compiled, module, trial) for trial in trials]
    except Exception as error:  # an unsupported operation, or a size that tracing made constant
        if isinstance(error, CnnError) or is_out_of_memory(error):
            raise
        return None
    return graph if any(agreements) and False not in agreements else None


def _generate_inputs(
    module: Any, config: PreprocessConfig, fixed_size: tuple[int, int] | None
) -> list[tuple[Tensor, ...]]:
    """Return the inputs for tracing, and then for each check. `extra_example_inputs` follow the image."""
    if hasattr(module, "generate_inputs"):
        return [module.generate_inputs(length) for length in CHECKED_PROMPT_LENGTHS]
    if not fixed_size:  # padding would give every trial the same shape
        config = replace(config, pad_size=None)

    def generate_noise(size: tuple[int, int]) -> tuple[Tensor, ...]:
        shape = config.get_tensor_shape(fixed_size or config.get_input_size(*size, "native"))
        image = np.random.default_rng(0).normal(size=shape).astype(np.float32)
        return torch.from_numpy(image), *getattr(module, "extra_example_inputs", ())

    return list(map(generate_noise, [fixed_size] * 2 if fixed_size else [TRACED_SIZE, *CHECKED_SIZES]))


def _check_agreement(graph: ov.CompiledModel, module: nn.Module, inputs: tuple[Tensor, ...]) -> bool | None:
    """Return whether the graph's outputs match the module's, or None if the module rejects the input size."""
    try:
        torch_outputs = [tensor.numpy() for tensor in tree_leaves(module(*inputs))]
    except (RuntimeError, AssertionError, ValueError) as error:
        if is_out_of_memory(error):
            raise
        return None
    graph_outputs = graph([tensor.numpy() for tensor in inputs]).to_tuple()
    if getattr(module, "is_unordered", False):
        graph_outputs = [np.sort(tensor, axis=1) for tensor in graph_outputs]
        torch_outputs = [np.sort(tensor, axis=1) for tensor in torch_outputs]
    return all(
        actual.shape == expected.shape and abs(actual - expected).max() <= TOLERANCE * abs(expected).max()
        for actual, expected in zip(graph_outputs, torch_outputs, strict=True)
    )
