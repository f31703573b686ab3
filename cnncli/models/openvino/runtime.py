"""Running a network on the CPU."""

import contextlib
import contextvars
import functools
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import numpy as np
import openvino as ov

from cnncli.core import cache
from cnncli.core.context import get_thread_limit
from cnncli.core.errors import CnnError, wrap_library_error
from cnncli.core.strips import Array
from cnncli.models.openvino import winograd

PROCESSOR_PROPERTIES = ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")
MIN_CACHED_NODES = 1000  # compiling takes about 0.3 ms per node; caching doubles the disk usage

# OpenVINO initializes its dtype tables on first use, and deadlocks if two threads do so concurrently.
ov.Tensor(np.zeros(1, np.float32), shared_memory=True).data.copy()


def get_float_type(uses_16_bits: bool) -> Any:
    """Return float32 or, if `uses_16_bits`, OpenVINO's default: 16 bits if the CPU supports them."""
    return ov.Core().get_property("CPU", "INFERENCE_PRECISION_HINT") if uses_16_bits else ov.Type.f32


def get_processor_key(core: ov.Core) -> str:
    return cache.compute_key(*(core.get_property("CPU", name) for name in PROCESSOR_PROPERTIES))


class OpenVinoRuntime:
    """Run the OpenVINO graph in `file`, or the one that `read` returns for a file in another format.

    Inputs of `default_shape` use a copy compiled for that static shape, which fuses more operations.
    """

    def __init__(
        self,
        file: Path,
        uses_16_bits: bool,
        streams: int,
        has_winograd_weights: bool = False,
        read: Callable[[], ov.Model] | None = None,
        default_shape: tuple[int, ...] | None = None,
        min_cached_nodes: int = MIN_CACHED_NODES,
    ) -> None:
        self._file, self._read, self._core = file, read, ov.Core()
        self._stream_semaphore = threading.Semaphore(streams)
        self._compile_lock = threading.Lock()
        hint = get_float_type(uses_16_bits)
        self._config = {
            "INFERENCE_PRECISION_HINT": hint,
            "INFERENCE_NUM_THREADS": get_thread_limit(),
            "NUM_STREAMS": streams,  # the threads are divided among them
            "ENABLE_CPU_PINNING": False,  # concurrent runs would be pinned to the same cores
        }
        self._min_cached_nodes = min_cached_nodes
        self._uses_winograd = has_winograd_weights and hint == ov.Type.f32
        self._streams, self._default_shape = streams, default_shape
        self._get_requests = functools.lru_cache(2)(self._compile)  # landscape and portrait

    def __call__(self, tensor: Array, *others: Array) -> tuple[Array, ...]:
        with self._stream_semaphore:
            with self._compile_lock:
                # A fixed shape is about 10% faster, but a directory of mixed sizes would keep recompiling.
                is_fixed = self._uses_winograd or tensor.shape == self._default_shape
                idle_requests = self._get_requests(tensor.shape if is_fixed else None)
            request = idle_requests.pop()
            try:
                return self._infer(request, tensor, *others)
            finally:
                idle_requests.append(request)

    def start_compiling(self) -> Self:
        """Compile the graph's own shape on another thread, since that takes only one core."""

        def compile_graph() -> None:
            with self._compile_lock, contextlib.suppress(CnnError):  # the first call raises it again
                self._get_requests(None)

        threading.Thread(target=contextvars.copy_context().run, args=(compile_graph,)).start()
        return self

    def _infer(self, request: Any, tensor: Array, *others: Array) -> tuple[Array, ...]:
        try:
            return tuple(request.infer([tensor, *others], share_inputs=True).to_tuple())
        except RuntimeError as error:
            raise wrap_library_error(
                f"{self._file} fails on input of shape {list(tensor.shape)}", error
            ) from error

    def _compile(self, shape: tuple[int, ...] | None) -> list[Any]:
        """Compile the graph for `shape`, or its own shape if None, and return one request per stream."""
        try:
            graph = self._read() if self._read else self._core.read_model(self._file)
            is_shape_independent = not self._read and not (shape and graph.is_dynamic())
            is_cached = is_shape_independent and len(graph.get_ops()) >= self._min_cached_nodes
            if shape:
                graph.reshape(list(shape))
            if self._uses_winograd:
                winograd.rewrite(graph, self._file.parent)
            cached = self._compile_cached(graph) if is_cached else None
            compiled = cached or self._core.compile_model(graph, "CPU", self._config)
            return [compiled.create_infer_request() for _ in range(self._streams)]
        except Exception as error:  # OpenVINO's readers have no common error type
            raise wrap_library_error(f"{self._file} cannot be run", error) from error

    def _compile_cached(self, graph: ov.Model) -> Any:
        """Compile `graph` through a cache entry for this CPU. Return None if the cache is read-only."""

        def compile_in(directory: Path) -> Any:
            # With an id, OpenVINO does not hash all the weights to find its file.
            cache_config = {"CACHE_DIR": str(directory), "CACHE_BLOB_ID": 1}
            return self._core.compile_model(graph, "CPU", self._config | cache_config)

        def build(directory: Path) -> None:
            compile_in(directory)
            for file in directory.iterdir():
                file.chmod(self._file.stat().st_mode)  # OpenVINO makes it read-only, and private

        key = cache.compute_key(get_processor_key(self._core), str(self._config["INFERENCE_PRECISION_HINT"]))
        with contextlib.suppress(cache.CacheError):
            return compile_in(
                cache.get_or_build_entry(f"models/{self._file.parent.name}-compiled-{key}", build)
            )
        return None
