"""The resume keys of 0.3.0, recomputed so that its results are kept. They hashed reprs, pickles and paths.

tests/stored/0.3.0 fixes each formula here, and with it the pickled names of `Correlation` and `Window`.
"""

import json
import os
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import astuple
from typing import TYPE_CHECKING, Any

from cnncli.core.cache import compute_key
from cnncli.options.filters import CorrelateOptions
from cnncli.pipeline.records.settings import hash_files
from cnncli.pipeline.request import Stage

if TYPE_CHECKING:
    from cnncli.operations.depth_source import DepthSource

PREPROCESS_CONFIG_FIELDS = (
    "size",
    "fit",
    "multiple",
    "longest",
    "resample",
    "channels",
    "mean",
    "std",
    "crop",
    "crop_mode",
    "pad_to",
)
DEPTH_EXTENSIONS = (".tif", ".tiff", ".npy", ".pfm", ".exr", ".png", ".pnm", ".pgm")


def compute_legacy_keys(
    command: str, options: Mapping[str, Any], stages: Sequence[Stage], files: Sequence[str]
) -> tuple[str, str | None]:
    """Return the key of the records, and the marker's "content"."""
    stage_keys = [_hash_stage(stage) for stage in stages]
    stages_key = compute_key(*stage_keys) if len(stages) > 1 and any(stage_keys) else stage_keys[0]
    parts = [*hash_files(files), *filter(None, [stages_key])]
    content = compute_key(*parts) if parts else None
    stored = {**options, "content": content} if content else options
    is_model_after_model = sum(hasattr(stage.operation, "network") for stage in stages) > 1
    if is_model_after_model:  # in 0.3.0, the second model received the first one's result
        return "", None
    return compute_key(command, json.loads(json.dumps(stored, sort_keys=True))), content


def _hash_stage(stage: Stage) -> str | None:
    operation: Any = stage.operation
    if isinstance(stage.options, CorrelateOptions):
        kernel, path = stage.options.kernel, operation.kernel_file
        is_learned = isinstance(kernel, str) and _is_learned(kernel)
        is_transient = not isinstance(kernel, str | os.PathLike) or (path and not os.path.isfile(path))
        return compute_key(pickle.dumps(operation.filter)) if is_learned or is_transient else None
    if not hasattr(operation, "network"):
        return None
    model, names = operation.network.model, operation.network.label_set.names
    model_key = compute_key(names) if names else None
    if getattr(model.source, "repository", None) and not model.source.sha256:
        from cnncli.models.sources.checkpoints import compute_fingerprint

        fields = ", ".join(
            f"{name}={value!r}"
            for name, value in zip(PREPROCESS_CONFIG_FIELDS, astuple(model.preprocess_config), strict=False)
        )
        model_key = compute_key(compute_fingerprint(model.source), _Repr(f"Recipe({fields})"), names)
    maps_key = _hash_depth_source(operation.depth_source) if operation.depth_source else None
    return compute_key(model_key, maps_key) if maps_key else model_key


def _is_learned(kernel: str) -> bool:
    from cnncli.filters.kernels import is_layer_name

    return is_layer_name(kernel) and not os.path.exists(kernel)


def _hash_depth_source(source: "DepthSource") -> str | None:
    if not isinstance(source.path_or_depth, str):
        return source.hash_array()
    entries = []
    for directory, _, names in os.walk(source.path_or_depth):
        if source.is_sensor and directory != source.path_or_depth and ".cnn.json" in names:
            continue
        for name in names:
            if name.lower().endswith(DEPTH_EXTENSIONS):
                path = os.path.join(directory, name)
                file_stat = os.stat(path)
                entries.append(
                    (path.removeprefix(source.path_or_depth), file_stat.st_size, file_stat.st_mtime_ns)
                )
    return compute_key(sorted(entries)) if entries else None


class _Repr(str):
    def __repr__(self) -> str:
        return str(self)
