"""Loading a user's ONNX file. `weights_backend.py` loads all other models."""

import os

from cnncli.models.loading import LoadedModel, LoadOptions
from cnncli.models.model import Local
from cnncli.models.onnx.description import get_description_path, read_signature


def list_files(path: str) -> tuple[str, ...]:
    """Return the paths of the graph, its TOML description and its external weights."""
    data_paths = (os.path.join(os.path.dirname(path), name) for name in read_signature(path).data_files)
    return path, get_description_path(path), *data_paths


def load(load_options: LoadOptions) -> LoadedModel:
    from cnncli.models.onnx.runtime import OnnxRuntime

    source = load_options.model.source
    assert isinstance(source, Local)
    runtime = OnnxRuntime(source.path, load_options)
    return LoadedModel(runtime, channel_axis=runtime.signature.channel_axis)
