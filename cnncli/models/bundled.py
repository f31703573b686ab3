"""The small networks shipped with the package. They need no download, no conversion and no PyTorch."""

import functools
import os

from cnncli.core.strips import Array
from cnncli.models.loading import Runtime

DIRECTORY = os.path.dirname(__file__)


@functools.cache
def load_bundled_network(name: str) -> Runtime:
    """Return a runtime without a thread pool, which is safe to use from any thread or a forked process."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.enable_cpu_mem_arena = False  # the arena would never free the largest image's buffers
    session = onnxruntime.InferenceSession(
        os.path.join(DIRECTORY, f"{name}.onnx"), options, ["CPUExecutionProvider"]
    )

    def run(image: Array, *_: Array) -> tuple[Array, ...]:
        return tuple(session.run(None, {"image": image}))

    return run
