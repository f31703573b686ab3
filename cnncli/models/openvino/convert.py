"""Converting a model to OpenVINO, and caching the result."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import openvino as ov

from cnncli.core import cache
from cnncli.core.context import get_reporter
from cnncli.models.entries import get_entry_name
from cnncli.models.model import Model
from cnncli.models.openvino import winograd
from cnncli.models.sources.checkpoints import compute_fingerprint, fetch

# The outputs that replace the network's own. These values are part of the cache key.
OutputMode = Literal["every layer", "grad-cam", "prompt"]

GRAPH_FILE, LABELS_FILE, LAYERS_FILE = "model.xml", "labels.json", "layers.json"
REVISION = 2  # increment when the same checkpoint would be converted differently


@dataclass(frozen=True)
class ConvertedModel:
    graph: Path | None  # None if OpenVINO cannot run this model
    labels: tuple[str, ...]  # the library's class names, if any

    def create_layer_reader(self, layer: str) -> Callable[[], ov.Model] | None:
        """Return a function that reads an "every layer" graph up to `layer`, or None if it is absent."""
        file = self.graph
        output_index = json.loads(file.with_name(LAYERS_FILE).read_bytes()).get(layer) if file else None

        def read() -> ov.Model:
            full_graph = ov.Core().read_model(file)
            return ov.Model([full_graph.get_results()[output_index]], full_graph.get_parameters())

        return None if output_index is None else read


def get_converted_model(
    model: Model, mode: OutputMode | None, fixed_size: tuple[int, int] | None
) -> ConvertedModel:
    """Return the cached conversion, built on first use. Without `fixed_size`, it accepts any input size."""
    key = cache.compute_key(
        compute_fingerprint(model.source), model.architecture, mode, fixed_size, ov.__version__, REVISION
    )
    directory = cache.get_or_build_entry(
        get_entry_name(model, key), lambda staging: _convert(model, mode, fixed_size, staging)
    )
    graph = directory / GRAPH_FILE
    labels = tuple(json.loads((directory / LABELS_FILE).read_bytes()))
    return ConvertedModel(graph if graph.exists() else None, labels)


def _convert(
    model: Model, mode: OutputMode | None, fixed_size: tuple[int, int] | None, directory: Path
) -> None:
    fetch(model.source)  # a failed download need not wait for the imports
    with get_reporter().report_step(f"step 1 of 3: loading {model.name} in PyTorch"):
        from cnncli.models.pytorch.architectures import (
            load_all_layer_outputs,
            load_network,
            load_prompt_network,
        )
        from cnncli.models.pytorch.export import export

        if mode == "every layer":
            module: Any = load_all_layer_outputs(model)
            labels: tuple[str, ...] = ()
            (directory / LAYERS_FILE).write_text(json.dumps(module.output_indices))
        elif mode == "prompt":
            module, labels = load_prompt_network(model)
        else:
            module, labels = load_network(model, None, is_grad_cam=mode == "grad-cam")
    (directory / LABELS_FILE).write_text(json.dumps(labels))
    part = f"the prompt network of {model.name}" if mode == "prompt" else model.name
    get_reporter().log_message(f"converting {part} for this computer (first use only)")
    with get_reporter().report_step("step 2 of 3: tracing and verifying the graph"):
        graph = export(module, model.preprocess_config, fixed_size)
    if not graph:
        get_reporter().log_message(f"{model.name} cannot be converted, so PyTorch will run it, more slowly")
        return
    with get_reporter().report_step("step 3 of 3: saving the graph"):
        ov.save_model(graph, directory / GRAPH_FILE, compress_to_fp16=False)
        if model.winograd:
            winograd.save_weights(ov.Core().read_model(directory / GRAPH_FILE), directory)
