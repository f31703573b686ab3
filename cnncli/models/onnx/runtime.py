"""Running a user's ONNX file on the CPU."""

import os
import threading
from pathlib import Path
from typing import Any

import numpy as np

from cnncli.core import cache
from cnncli.core.cache import compute_digest, compute_key
from cnncli.core.context import get_thread_limit
from cnncli.core.errors import CnnError, wrap_library_error
from cnncli.core.strips import Array
from cnncli.models.loading import LoadOptions, Runtime, create_model_changed_error
from cnncli.models.onnx.description import read_signature
from cnncli.models.preprocessing.tensors import to_tensor

LOG_LEVEL_FATAL = 4  # ONNX Runtime also raises its errors as exceptions


class OnnxRuntime:
    """Map a 1 x C x H x W float tensor to a dequantized output, for any input layout and type.

    ONNX Runtime is the default, because exporters and quantizers test against it. OpenVINO is faster, and is
    used for graphs from `cnn train`, for `--precision fast`, and for graphs that ONNX Runtime cannot load.
    """

    def __init__(self, path: str, load_options: LoadOptions) -> None:
        config = load_options.model.preprocess_config
        is_fast = load_options.precision == "fast"
        self._path = path
        self._streams = load_options.streams
        self._stream_semaphore = threading.Semaphore(load_options.streams)
        self.signature = signature = read_signature(path, load_options.layer)
        has_fixed_shape = signature.is_own_large_graph or (config.fit == "stretch" and is_fast)
        is_single_nchw = signature.axes == "NCHW" and (signature.get_axis_length("N") or 1) == 1
        self._default_shape = (
            config.get_tensor_shape(config.size) if has_fixed_shape and is_single_nchw else None
        )
        prefers_openvino = (is_fast or signature.is_own_large_graph) and signature.is_portable
        fast_runtime = self._load_fast(load_options) if prefers_openvino else None
        self._run = fast_runtime or self._load_exact(is_truncated=load_options.layer is not None)

    def __call__(self, tensor: Array, *_: Array) -> tuple[Array]:
        signature = self.signature
        graph_input = self._prepare_input(tensor)
        with self._stream_semaphore:
            (output,) = self._run(graph_input)
        if signature.output_quantization:
            scale, zero_point = signature.output_quantization
            output = (output.astype(np.float32) - zero_point) * scale
        if "N" not in signature.axes:
            return (output if output.shape[:1] == (1,) else output[None],)
        return (output[:1] if output.shape[:1] == graph_input.shape[:1] else output,)

    def _prepare_input(self, tensor: Array) -> Array:
        signature = self.signature
        if signature.has_pixel_input:
            tensor = np.rint(tensor * 255)
        elif signature.input_quantization:
            scale, zero_point = signature.input_quantization
            bounds = np.iinfo(signature.dtype)
            tensor = (np.rint(tensor / scale) + zero_point).clip(bounds.min, bounds.max)
        if (batch_size := signature.get_axis_length("N") or 1) > 1:
            tensor = tensor.repeat(batch_size, axis=0)
        graph_input = np.ascontiguousarray(np.einsum(f"NCHW->{signature.axes}", tensor), signature.dtype)
        if any(
            fixed not in (None, length)
            for fixed, length in zip(signature.lengths, graph_input.shape, strict=True)
        ):
            expected = ", ".join(str(length or "any") for length in signature.lengths)
            raise CnnError(
                f"{self._path} expects input of shape [{expected}], not {list(graph_input.shape)}",
                "Check the size in its .toml file, and --size.",
            )
        return graph_input

    def _load_onnx_runtime(self, is_truncated: bool) -> Runtime:
        # The onnx package writes the newest opset, which ONNX Runtime may still reject as unreleased.
        os.environ.setdefault("ALLOW_RELEASED_ONNX_OPSET_ONLY", "0")
        import onnxruntime

        signature = self.signature
        options = onnxruntime.SessionOptions()
        options.log_severity_level = LOG_LEVEL_FATAL
        options.intra_op_num_threads = max(1, get_thread_limit() - self._streams + 1)  # callers also compute
        options.add_session_config_entry(
            "session.intra_op.allow_spinning", "0"
        )  # leave the cores to decoding
        # Without this, 8-bit products overflow on CPUs without VNNI.
        options.add_session_config_entry("session.x64quantprecision", "1")
        model: str | bytes = self._path
        if is_truncated:
            from cnncli.models.onnx.inspection import truncate_graph

            model = truncate_graph(self._path, signature.output)
            options.add_session_config_entry(
                "session.model_external_initializers_file_folder_path", os.path.dirname(self._path)
            )
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])

        def run(graph_input: Array, *_: Array) -> tuple[Array, ...]:
            try:
                return tuple(session.run([signature.output], {signature.input: graph_input}))
            except Exception as error:
                raise wrap_library_error(
                    f"{self._path} fails on input of shape {list(graph_input.shape)}", error
                ) from error

        return run

    def _load_exact(self, is_truncated: bool) -> Runtime:
        try:
            return self._load_onnx_runtime(is_truncated)
        except Exception as error:  # ONNX Runtime has no common error type
            if not self.signature.is_portable:
                raise wrap_library_error(f"{self._path} cannot be run", error) from error
            return self._load_openvino(False, self.signature.output)

    def _load_fast(self, load_options: LoadOptions) -> Runtime | None:
        """Return an OpenVINO runtime, or None if --precision fast has no variant that beats float32."""
        output, features = self.signature.output, self.signature.own_features
        if load_options.precision == "exact" or load_options.layer is not None:
            return self._load_openvino(load_options.precision == "fast", output)
        if features:
            # The head stays in float32: in 16 bits, rounding dominates the guided filter's variances,
            # which changes a seventh of a mask.
            backbone = self._load_openvino(True, features)
            head = self._load_openvino(False, output, features)
            return lambda graph_input, *_: head(graph_input, *backbone(graph_input))

        from cnncli.models.openvino.fast import get_fast_variant
        from cnncli.models.openvino.onnx_reader import read_onnx
        from cnncli.models.openvino.runtime import OpenVinoRuntime

        def preprocess(image: Array) -> Array:
            config = load_options.model.preprocess_config
            size = config.get_input_size(image.shape[0], image.shape[1])
            return self._prepare_input(to_tensor(image, config, size))

        file = Path(self._path)
        graph_key = compute_key(
            *map(compute_digest, (file, *(file.parent / name for name in self.signature.data_files)))
        )
        variant = get_fast_variant(
            load_options.model,
            graph_key,
            lambda: read_onnx(file, output),
            preprocess,
            lambda: self._load_exact(False),
        )
        if variant.quantized:
            return OpenVinoRuntime(variant.quantized, False, self._streams, default_shape=self._default_shape)
        return self._load_openvino(True, output) if variant.uses_16_bits else None

    def _load_openvino(self, uses_16_bits: bool, end: str, start: str | None = None) -> Runtime:
        from cnncli.models.openvino.onnx_reader import read_onnx
        from cnncli.models.openvino.runtime import OpenVinoRuntime

        file = Path(self._path)
        shape = None if start else self._default_shape
        stat_signature = cache.get_stat_signature(file)

        def read() -> Any:  # called again for each new input shape
            if cache.get_stat_signature(file) != stat_signature:
                raise create_model_changed_error(self._path)
            return read_onnx(file, end, start)

        return OpenVinoRuntime(file, uses_16_bits, self._streams, read=read, default_shape=shape)
