"""`train classify -m LAYERS`: from random weights to a classifier."""

import math
import time
from typing import Any

import numpy as np

from cnncli.core.context import get_reporter
from cnncli.core.errors import UsageError
from cnncli.core.notation import format_named_layers
from cnncli.core.parallel import map_parallel
from cnncli.core.spool import spool_arrays
from cnncli.core.strips import Array
from cnncli.core.text import format_count
from cnncli.datasets.classification import ClassDataset, Split
from cnncli.models.blueprint import Blueprint
from cnncli.models.devices import resolve_device
from cnncli.models.preprocessing.config import PreprocessConfig
from cnncli.models.preprocessing.digits import is_mnist_frame
from cnncli.models.preprocessing.tensors import to_tensor
from cnncli.options.training import TrainOptions
from cnncli.shapes.layers import Shape, format_shape
from cnncli.shapes.sources import parse_shape
from cnncli.training.backbone import check_input_size
from cnncli.training.classify import log_classes, score_predictions
from cnncli.training.model_files import ModelFiles, describe_model
from cnncli.training.typed_network import TypedNetwork

SAMPLE_COUNT = 200  # images that give the default input size, and whether they are digits
STATISTICS_VALUES = 5_000_000
MAX_DEFAULT_SIDE, MAX_PREPARED_SIDE = 128, 320
VALIDATION_FRACTION, MAX_VALIDATION_COUNT = 0.1, 2000
IMAGES_SEEN, MIN_EPOCHS, MAX_EPOCHS = 170_000, 3, 30  # by default
MIN_BATCHES, MIN_BATCH_SIZE, MAX_BATCH_SIZE = 30, 8, 128  # in an epoch, by default
MAX_LEARNING_RATE = 0.01
WEIGHT_DECAY = 0.05


def train_layers(
    dataset: ClassDataset, network: TypedNetwork, files: ModelFiles, options: TrainOptions
) -> dict[str, Any]:
    """Train and write the model, and return the --json fields."""
    count = len(dataset.train.class_ids)
    sample_shapes, are_digits = [], []
    for image in map_parallel(dataset.train.read_image, range(0, count, 1 + count // SAMPLE_COUNT)):
        sample_shapes.append(image.shape)
        are_digits.append(is_mnist_frame(image))
    shape = _choose_input_shape(options.input, sample_shapes)
    specs, summary = network.fit_to_data(shape, len(dataset.names))
    entries = log_classes(dataset)
    train, validation, test = (_spool_pixels(split, shape) for split in dataset.splits)
    rng = np.random.default_rng(options.seed or 0)
    train_indices, validation_indices = np.arange(count), np.arange(len(validation))
    validation_ids = dataset.validation.class_ids
    if not len(validation):
        train_indices, validation_indices = _hold_out(dataset.train.class_ids, rng)
        validation, validation_ids = train, dataset.train.class_ids
    config = _compute_normalization(train, shape)
    epoch_count = options.epochs or int(np.clip(round(IMAGES_SEEN / count), MIN_EPOCHS, MAX_EPOCHS))
    batch_size = options.batch_size or int(np.clip(count // MIN_BATCHES, MIN_BATCH_SIZE, MAX_BATCH_SIZE))
    learning_rate = options.learning_rate or float(f"{min(MAX_LEARNING_RATE, 2 / summary.params**0.5):.1g}")
    batch_count = math.ceil(len(train_indices) / batch_size)
    if len(train_indices) < 2 * batch_count and any(spec.type == "bn" for spec in specs):
        raise UsageError("bn1 needs at least 2 images in every batch; raise --batch-size")
    device = resolve_device(options.device, 3 * summary.macs * count * epoch_count / 1e9)
    log = get_reporter().log_message
    log(f"holding out {format_count(len(validation_indices), 'image')} for validation")
    log(f"{summary.params:,} parameters, on inputs of {format_shape(shape)}, on the {device} device")
    log(f"--epochs {epoch_count} --batch-size {batch_size} --learning-rate {learning_rate:g}")

    import torch

    from cnncli.models.pytorch.threads import enable_determinism
    from cnncli.models.pytorch.trained.layers import build_layers
    from cnncli.training.image_classifier import ImageClassifier
    from cnncli.training.loop import Trainer

    epochs: list[dict[str, Any]] = []
    with enable_determinism(options.seed or 0, max_threads=None):
        module = build_layers(specs, shape)
        classifier = ImageClassifier(module, config, device)
        trainer = Trainer({module: learning_rate}, epoch_count * batch_count, WEIGHT_DECAY)
        for epoch in range(1, epoch_count + 1):
            start_time = time.monotonic()
            batches = np.array_split(rng.permutation(train_indices), batch_count)
            title = f"epoch {epoch}/{epoch_count}"
            training_scores = classifier.fit_epoch(trainer, train, dataset.train.class_ids, batches, title)
            true_ids = torch.from_numpy(validation_ids[validation_indices])
            logits = classifier.compute_logits(validation, validation_indices, batch_size)
            score = score_predictions(logits.argmax(dim=1), true_ids, dataset.names)
            validation_scores = {
                "loss": torch.nn.functional.cross_entropy(logits, true_ids).item(),
                "accuracy": score["accuracy"],
            }
            trainer.check_loss(validation_scores["loss"])
            epochs.append({"epoch": epoch, "training": training_scores, "validation": validation_scores})
            log(
                f"{title}: loss {training_scores['loss']:.4f}, validation accuracy {score['accuracy']:.2%}, "
                f"{time.monotonic() - start_time:.0f} s"
            )
        report = {
            "model": files.graph,
            "pictures": count,
            "classes": entries,
            "held_out": score,
            "accuracy": score["accuracy"],
        }
        if len(test):
            predicted_ids = classifier.compute_logits(test, np.arange(len(test)), batch_size).argmax(dim=1)
            report["test_accuracy"] = float((predicted_ids.numpy() == dataset.test.class_ids).mean())

    fields = describe_model(
        config, dataset.names, "probabilities" if specs[-1].type == "softmax" else "logits"
    )
    if np.mean(are_digits) > 0.9:
        fields["digits"] = True
    blueprint = Blueprint(
        kind="layers", gigamacs=summary.macs / 1e9, layers=format_named_layers(specs), input=list(shape)
    )
    files.write(module.to(memory_format=torch.contiguous_format), blueprint, fields)
    return report | {"epochs": epochs}


def _choose_input_shape(text: Any, shapes: list[Shape]) -> Shape:
    channel_count = 3 if any(len(shape) == 3 for shape in shapes) else 1
    if text is None:
        sizes = np.array([shape[:2] for shape in shapes])
        size = np.median(sizes, axis=0)
        if np.ptp(sizes, axis=0).any() or size.max() > MAX_PREPARED_SIDE:  # plain photos
            size *= min(1, MAX_DEFAULT_SIDE / size.max())
        return *(max(1, round(side)) for side in size), channel_count
    shape = parse_shape(text if isinstance(text, str) else "x".join(map(str, text)))
    if len(shape) not in (2, 3) or shape[2:] not in ((), (1,), (3,)):
        raise UsageError(
            f"--input {format_shape(shape)}: expected HEIGHTxWIDTHxCHANNELS, with 1 or 3 channels"
        )
    check_input_size(shape[0], shape[1], "--input")
    return (*shape, channel_count)[:3]


def _spool_pixels(split: Split, shape: Shape) -> Array:
    """Decode and resize each image once, as `classify` will. Return N x height x width x channels."""
    count, size = len(split.class_ids), (shape[0], shape[1])
    if not isinstance(split.images, list) and (*split.images.shape[1:], 1)[:3] == shape:
        return split.images if split.images.ndim == 4 else split.images[..., None]
    config = PreprocessConfig(
        size, channels="grey" if shape[2] == 1 else "rgb", mean=(0, 0, 0), std=(1 / 255,) * 3
    )
    images = map_parallel(
        lambda index: np.rint(to_tensor(split.read_image(index), config, size)[0].transpose(1, 2, 0)),
        range(count),
    )
    return spool_arrays(get_reporter().track_progress(images, "reading", count) if count else (), shape)


def _hold_out(class_ids: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return the indices for training and for validation, which has the same mix of classes."""
    order = np.lexsort((rng.random(len(class_ids)), class_ids))
    count = max(1, min(MAX_VALIDATION_COUNT, round(VALIDATION_FRACTION * len(order))))
    positions = (2 * np.arange(count) + 1) * len(order) // (2 * count)
    return np.delete(order, positions), np.sort(order[positions])


def _compute_normalization(pixels: Array, shape: Shape) -> PreprocessConfig:
    sample = pixels[:: 1 + pixels.size // STATISTICS_VALUES].reshape(-1, shape[2]) / 255
    mean, std = (
        tuple(np.resize(values.round(4), 3).tolist())
        for values in (sample.mean(axis=0), sample.std(axis=0).clip(0.01))
    )
    return PreprocessConfig(
        (shape[0], shape[1]), channels="grey" if shape[2] == 1 else "rgb", mean=mean, std=std
    )
