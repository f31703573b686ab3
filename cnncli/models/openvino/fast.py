"""--precision fast: the fastest variant of a graph on this CPU whose outputs stay close to float32."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import openvino as ov

from cnncli.core import cache
from cnncli.core.context import get_reporter
from cnncli.core.strips import Array
from cnncli.models.entries import get_entry_name
from cnncli.models.loading import Runtime
from cnncli.models.model import Model
from cnncli.models.openvino.runtime import get_processor_key

GRAPH_FILE, CHOICE_FILE = "model.xml", "choice.json"
REVISION = 3  # increment when the same graph would get a different variant


class FastVariant(NamedTuple):
    uses_16_bits: bool  # bfloat16 or float16, whichever the processor has
    quantized: Path | None  # an 8-bit graph that replaces the original


def get_fast_variant(
    model: Model,
    graph_key: str,
    read: Callable[[], ov.Model],
    preprocess: Callable[[Array], Array],
    load_reference: Callable[[], Runtime] | None = None,
) -> FastVariant:
    """Return the cached variant, benchmarking the candidates on first use.

    `read` returns the graph, which `graph_key` identifies. `preprocess` converts an image to its input.
    `load_reference` loads the runtime of --precision exact, if that is not OpenVINO.
    """

    def run_trials(directory: Path) -> None:
        from cnncli.models.openvino.trials import find_best_trial

        with get_reporter().report_step(f"timing {model.name} in lower precision (first use only)"):
            best = find_best_trial(model, read, preprocess, load_reference() if load_reference else None)
        if best.quantized:
            ov.save_model(best.quantized, directory / GRAPH_FILE, compress_to_fp16=False)
        (directory / CHOICE_FILE).write_text(json.dumps(best.uses_16_bits))
        get_reporter().log_message(f"--precision fast: {model.name} {best.summary}")

    max_isa = os.environ.get("ONEDNN_MAX_CPU_ISA")  # restricts the CPU to an older instruction set
    key = cache.compute_key(
        graph_key, model.preprocess_config, get_processor_key(ov.Core()), max_isa, ov.__version__, REVISION
    )
    directory = cache.get_or_build_entry(get_entry_name(model, f"fast-{key}"), run_trials)
    graph = directory / GRAPH_FILE
    return FastVariant(json.loads((directory / CHOICE_FILE).read_bytes()), graph if graph.exists() else None)
