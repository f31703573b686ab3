"""Loading a PyTorch model: converted to OpenVINO for the CPU where possible, and run in PyTorch otherwise."""

import functools
import os
from dataclasses import replace
from pathlib import Path

from cnncli.core.context import get_reporter
from cnncli.core.strips import Array
from cnncli.models.bundled import load_bundled_network
from cnncli.models.catalog import TASKS
from cnncli.models.loading import LoadedModel, LoadOptions
from cnncli.models.model import Model
from cnncli.models.preprocessing.tensors import to_tensor


def list_files(path: str) -> tuple[str, ...]:
    """Return the checkpoint `path`, or the entries of a directory in the Hub's layout."""
    return tuple(entry.path for entry in os.scandir(path)) if os.path.isdir(path) else (path,)


def load(load_options: LoadOptions) -> LoadedModel:
    model = load_options.model
    is_unmodified = not (model.has_custom_weights or load_options.is_grad_cam) and load_options.layer is None
    if model.is_bundled and is_unmodified and load_options.device == "cpu":
        return LoadedModel(load_bundled_network(model.architecture))
    # A classifier is converted for a fixed input size, which `native` rules out.
    has_variable_size = not TASKS[model.task].is_dense and load_options.size == "native"
    if load_options.device == "cpu" and not has_variable_size and (loaded := _load_openvino(load_options)):
        return loaded
    from cnncli.models.pytorch.architectures import load_network, load_prompt_network
    from cnncli.models.pytorch.runtime import DeviceError, TorchRuntime

    module, labels = (
        load_prompt_network(model)
        if load_options.is_prompt_graph
        else load_network(model, load_options.layer, load_options.is_grad_cam)
    )
    load_on_cpu = functools.cache(
        lambda: load(replace(load_options, device="cpu", allows_cpu_fallback=False))
    )
    fallback = (lambda *tensors: load_on_cpu().run(*tensors)) if load_options.allows_cpu_fallback else None
    try:
        runtime = TorchRuntime(module, load_options.device, load_options.precision, fallback)
        return LoadedModel(runtime, labels, accepts_batches=True)
    except DeviceError:
        if not load_options.allows_cpu_fallback:
            raise
    get_reporter().log_message(f"cannot load {model.name} on the GPU; falling back to the CPU")
    return load_on_cpu()


def _load_openvino(load_options: LoadOptions) -> LoadedModel | None:
    """Return None to fall back to PyTorch, which also reports an invalid layer name."""
    from cnncli.models.openvino.convert import get_converted_model
    from cnncli.models.openvino.runtime import OpenVinoRuntime

    model = load_options.model
    config = model.preprocess_config
    # Most networks with a fixed input size were written for that size alone.
    is_fixed = config.crop or ((config.fit == "stretch" or config.pad_size) and load_options.size is None)
    size = config.get_input_size(1, 1, load_options.size) if is_fixed else None
    is_fast = load_options.precision == "fast"
    if load_options.is_prompt_graph:
        graph = get_converted_model(model, "prompt", None).graph
        # Its dynamic shapes make compiling slow, which would be most of a run that refines a prompt.
        return (
            LoadedModel(
                OpenVinoRuntime(graph, False, load_options.streams, min_cached_nodes=0).start_compiling()
            )
            if graph
            else None
        )
    if load_options.layer is not None:
        if load_options.is_grad_cam:  # each layer would need a graph of its own
            return None
        entry = get_converted_model(model, "every layer", size)
        read = entry.create_layer_reader(load_options.layer)
        if not (entry.graph and read):
            return None
        return LoadedModel(OpenVinoRuntime(entry.graph, is_fast, load_options.streams, read=read))

    entry = get_converted_model(model, "grad-cam" if load_options.is_grad_cam else None, size)
    if not (graph := entry.graph):
        return None
    if is_fast and not load_options.is_grad_cam:
        is_fast, quantized = _select_fast_variant(model, graph, size)
        if quantized:
            return LoadedModel(OpenVinoRuntime(quantized, False, load_options.streams), entry.labels)
    runtime = OpenVinoRuntime(graph, is_fast, load_options.streams, model.winograd)
    return LoadedModel(runtime.start_compiling() if TASKS[model.task].is_prompted else runtime, entry.labels)


def _select_fast_variant(model: Model, graph: Path, size: tuple[int, int] | None) -> tuple[bool, Path | None]:
    import openvino as ov

    from cnncli.models.openvino.fast import get_fast_variant

    def preprocess(image: Array) -> Array:
        config = model.preprocess_config
        input_size = size or config.get_input_size(image.shape[0], image.shape[1], "native")
        return to_tensor(image, config, input_size)

    if model.preprocess_config.resample == "digit":
        return False, None
    return get_fast_variant(model, graph.parent.name, lambda: ov.Core().read_model(graph), preprocess)
