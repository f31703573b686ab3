"""`Network`: a model with its run options, loaded lazily."""

import functools
import os
import threading
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, cast

from cnncli.core import limits
from cnncli.core.cache import get_stat_signature
from cnncli.core.choices import Device, Precision, Size, check_choice
from cnncli.core.context import get_thread_limit
from cnncli.core.errors import CnnError, InputError, UsageError
from cnncli.core.geometry import Box
from cnncli.core.strips import Array
from cnncli.models import weights_backend
from cnncli.models.catalog import TASKS
from cnncli.models.class_names import generate_class_names
from cnncli.models.devices import choose_device
from cnncli.models.labels.label_set import LabelsArgument, LabelSet, read_labels
from cnncli.models.loading import LoadedModel, LoadOptions, create_model_changed_error
from cnncli.models.model import INPUT, Local, Model, TaskName
from cnncli.models.onnx import backend as onnx_backend
from cnncli.models.preprocessing.config import PreprocessConfig
from cnncli.models.preprocessing.digits import extract_mnist_frame, locate_digit, preprocess_digit
from cnncli.models.preprocessing.tensors import get_crop_box, to_tensor
from cnncli.models.sources.lookup import find_model

# Streams gain up to 12% on a light network. On a heavy one they gain under 4%, for up to 50% more memory.
LIGHT_GIGAMACS = 20
MAX_STREAMS = 8
MIN_IMAGES_PER_STREAM = 16
DEFAULT_GPU_BATCH_SIZE = 8

Tensors = dict[str, Any]  # by name: arrays with a batch axis, or for "image" a `RawBatch`

_load_lock = threading.Lock()
_call_counts = Counter[str]()


@dataclass(frozen=True)
class Network(LoadOptions):
    """A callable model. It is small and picklable; the weights are loaded on first use."""

    label_set: LabelSet = field(default_factory=LabelSet)  # from --labels
    file_signatures: tuple[str, ...] = ()  # of `files`, when the model's description was read

    @classmethod
    def from_options(
        cls,
        task: TaskName | tuple[TaskName, ...],
        model: str | os.PathLike[str] | None = None,
        weights: str | os.PathLike[str] | None = None,
        size: Size | str = None,
        precision: Precision = "exact",
        device: Device = "auto",
        labels: LabelsArgument = None,
        batch_size: int | None = None,
    ) -> "Network":
        check_choice("precision", precision, Precision)
        check_choice("device", device, Device)
        size = int(size) if isinstance(size, str) and size.isdecimal() else cast(Size, size)
        if size not in (None, "native") and not (isinstance(size, int) and size > 0):
            raise UsageError(f"--size {size}: expected a number of pixels, such as 520, or native")
        record = find_model(None if model is None else os.fspath(model), task)
        if size is not None and record.preprocess_config.resample == "digit":
            raise UsageError(f"{record.name} has a fixed 32x32 input, so --size cannot be used with it")
        if TASKS[record.task].is_prompted and (size or labels):
            raise UsageError(f"--{'size' if size else 'labels'} cannot be used with {record.name}")
        if record.library == "onnx" and not record.blueprint:
            if device not in ("auto", "cpu"):
                raise UsageError(
                    "a .onnx model runs only on the CPU, unless this release's cnn train wrote it"
                )
            device = "cpu"
        if weights is not None:
            if not record.is_checkpoint:
                raise UsageError(
                    f"--weights cannot be used with {record.name}, which is not a checkpoint",
                    "Pass a .onnx file or a directory with -m, or choose a checkpoint from 'cnn models'.",
                )
            record = replace(record, source=Local(os.fspath(weights)), has_custom_weights=True)
        if isinstance(record.source, Local):  # it may be loaded by a worker in another directory
            record = replace(record, source=Local(os.path.abspath(record.source.path)))
        return cls(
            record,
            size,
            precision,
            device,
            batch_size=batch_size,
            label_set=read_labels(labels),
            file_signatures=_get_signatures(_list_files(record)),
        )

    def configure_for_job(self, image_count: int, concurrency: int = 1) -> "Network":
        """Return a copy with the device and streams for `image_count` images, `concurrency` at a time."""
        device = choose_device(image_count * self.model.gigamacs) if self.device == "auto" else self.device
        # A light network scales badly over cores, and its copies need little memory.
        is_light = self.model.gigamacs <= LIGHT_GIGAMACS and self.size is None
        streams = min(concurrency, MAX_STREAMS, image_count // MIN_IMAGES_PER_STREAM) if is_light else 1
        allows_cpu_fallback = self.allows_cpu_fallback or device not in (self.device, "cpu")
        return replace(self, device=device, streams=max(streams, 1), allows_cpu_fallback=allows_cpu_fallback)

    @functools.cached_property
    def files(self) -> tuple[str, ...]:
        """The local files that make up the model."""
        return _list_files(self.model)

    @functools.cached_property
    def prompt_network(self) -> "Network":
        """A prompted model's second graph. It is small, so it runs in float32, and for text on the CPU."""
        device = "cpu" if self.model.task == "find" else self.device
        return replace(self, is_prompt_graph=True, precision="exact", device=device)

    @property
    def max_batch_size(self) -> int:
        """1 on the CPU, whose graphs are compiled for one image and run concurrently as streams."""
        return 1 if self.device in ("auto", "cpu") else self.batch_size or DEFAULT_GPU_BATCH_SIZE

    @property
    def is_on_gpu(self) -> bool:
        return self.device not in ("auto", "cpu") and self.layer != INPUT and self.load().accepts_batches

    def forward(self, inputs: Tensors) -> Tensors:
        """Run the network on "image" and any further inputs, and return its named outputs."""
        names = TASKS[self.model.task].outputs if self.layer is None else ("features",)
        if self.is_grad_cam:
            names = ("scores", "heatmap")
        return dict(zip(names, self.load().run(*inputs.values()), strict=True))

    def preprocess(self, image: Array) -> Array:
        config = self.preprocess_config
        is_checked = self.layer is None or self.is_grad_cam  # feature maps are valid for any image
        if config.resample == "digit":
            return preprocess_digit(image, is_checked)
        if config.resample == "mnist":
            image, config = extract_mnist_frame(image, is_checked)[0], replace(config, resample="bilinear")
        return to_tensor(image, config, self.get_input_size(image))

    def get_crop_box(self, image: Array) -> Box:
        """Return the region of `image` that becomes the input. It may extend beyond the image."""
        if self.preprocess_config.resample == "digit":
            return locate_digit(image)
        if self.preprocess_config.resample == "mnist":
            return extract_mnist_frame(image, is_checked=False)[1]
        return get_crop_box(
            image.shape[0], image.shape[1], self.preprocess_config, self.get_input_size(image)
        )

    @property
    def preprocess_config(self) -> PreprocessConfig:
        config = self.model.preprocess_config
        return replace(config, crop=None) if self.size == "native" else config

    def get_input_size(self, image: Array) -> tuple[int, int]:
        height, width = self.model.preprocess_config.get_input_size(image.shape[0], image.shape[1], self.size)
        if height * width > limits.NETWORK_PIXELS:
            raise InputError(
                f"the network's input would be {width}x{height}, more than "
                f"{limits.NETWORK_PIXELS:,} pixels; choose a smaller --size"
            )
        return height, width

    @property
    def declared_labels(self) -> tuple[str, ...]:
        """The class names, if they are known without loading the weights."""
        return self.label_set.names or (() if self.model.has_custom_weights else self.model.labels)

    def get_known_labels(self) -> tuple[str, ...]:
        """Return the class names, if any. Weights with a different class count have placeholder names."""
        return self.declared_labels or self.load().labels or self.model.labels

    def resolve_labels(self, score_count: int) -> tuple[str, ...]:
        """Return one name per class for `score_count` scores. A single score represents two classes."""
        labels = self.get_known_labels()
        class_count = max(score_count, 2)
        if len(labels) == score_count == 1 and labels != generate_class_names(1):
            return "background" if TASKS[self.model.task].is_dense else f"not {labels[0]}", labels[0]
        if len(labels) not in (0, score_count, class_count):
            label_source = "--labels names" if self.label_set.names else "has"
            raise CnnError(
                f"{self.model.name} outputs {class_count} classes, but {label_source} {len(labels)} labels"
            )
        return labels if len(labels) == class_count else generate_class_names(class_count)

    def load(self) -> LoadedModel:
        """Load the network on first use. It stays loaded even if its files change later."""
        return self._loaded

    @functools.cached_property
    def _loaded(self) -> LoadedModel:
        with _load_lock:
            network = self
            if self.device == "auto":  # a Python loop moves to the GPU once it has run long enough to gain
                _call_counts[self.model.name] += 1
                network = replace(self.configure_for_job(_call_counts[self.model.name]), streams=1)
            return _load(replace(network, label_set=LabelSet(), batch_size=None), get_thread_limit())


@functools.lru_cache(6)
def _load(network: Network, thread_count: int) -> LoadedModel:
    """`thread_count` is only part of the cache key."""
    needs_pytorch = network.is_grad_cam or (network.device != "cpu" and network.layer is None)
    backend = onnx_backend if network.model.library == "onnx" and not needs_pytorch else weights_backend
    loaded: LoadedModel = backend.load(network)
    if network.file_signatures and network.file_signatures != _get_signatures(network.files):
        raise create_model_changed_error(network.model.name)
    return loaded


def _list_files(model: Model) -> tuple[str, ...]:
    if not isinstance(model.source, Local):
        return ()
    list_files = onnx_backend.list_files if model.library == "onnx" else weights_backend.list_files
    return list_files(model.source.path)


def _get_signatures(paths: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(get_stat_signature(path) for path in paths if os.path.isfile(path))
