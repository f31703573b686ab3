"""`train segment --distill`: a trained segmenter labels more images, and a small network learns from all."""

import contextlib
import math
import os
import tempfile
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import cv2
import numpy as np

from cnncli.core.choices import Device
from cnncli.core.context import get_reporter
from cnncli.core.parallel import map_parallel
from cnncli.core.pixels import resize_image, to_bytes, to_rgb
from cnncli.core.spool import spool_arrays
from cnncli.core.strips import Array
from cnncli.core.text import format_count
from cnncli.models.blueprint import Blueprint
from cnncli.models.devices import resolve_device
from cnncli.models.network import Network
from cnncli.models.predictor import predict
from cnncli.models.preprocessing.config import PreprocessConfig
from cnncli.models.tasks.segmentation import Segmenter, SoftSegmenter
from cnncli.options.training import TrainOptions
from cnncli.training.examples import Examples, score_examples
from cnncli.training.model_files import ModelFiles, describe_model

SIZE_RATIO = 0.76  # of the student's input side to the teacher's
SIDE_MULTIPLE = 8
MACS_PER_PIXEL = 31_000
MAX_STEPS, MIN_STEPS, STEPS_PER_ROOT_IMAGE = 2200, 200, 110
TIMED_IMAGES = 5


class Teacher(NamedTuple):
    module: Any
    blueprint: Blueprint
    config: PreprocessConfig
    fields: dict[str, object]  # of its description
    score: dict[str, Any] | None  # on the held-out images, before it learned from them


def distill(
    teacher: Teacher,
    examples: Examples,
    held_out: set[int],
    unlabelled: Array,
    files: ModelFiles,
    options: TrainOptions,
) -> dict[str, Any]:
    """Train and write the student, and return the --json fields. It does not see `held_out`."""

    from cnncli.models.pytorch.architectures import load_network
    from cnncli.models.pytorch.threads import enable_determinism
    from cnncli.models.pytorch.trained.student import ENCODER, Student
    from cnncli.training.student_fit import BATCH_SIZE, CROP_SIDE, TARGET_STRIDE, fit_student

    height, width = (
        max(2, round(side * SIZE_RATIO / SIDE_MULTIPLE)) * SIDE_MULTIPLE for side in teacher.config.size
    )
    config = PreprocessConfig((height, width), "area", SIDE_MULTIPLE)
    target_size = height // TARGET_STRIDE, width // TARGET_STRIDE
    labelled = [example for index, example in enumerate(examples.members) if index not in held_out]
    image_count = len(labelled) + len(unlabelled)
    resnet = load_network(Network.from_options("classify", ENCODER).model, None)[0].requires_grad_(True)

    device = options.device if teacher.blueprint["backbone"] else "cpu"
    with _open_copy(teacher.module, teacher.blueprint, teacher.fields, device) as copy:
        network = copy.configure_for_job(image_count)
        network.load()

        def predict_target(image: Array) -> Array:
            (scores,) = predict(SoftSegmenter(network), [image])
            return np.array(
                [
                    cv2.resize(scores.maps[id], target_size[::-1], interpolation=cv2.INTER_AREA)
                    for id in examples.ids
                ]
            )

        def create_sample(index: int) -> Array:
            """Return the image's bytes and its target's. Labels overrule the teacher."""
            if index >= len(labelled):
                image = np.array(unlabelled[index - len(labelled)])
                target = predict_target(image)
            else:
                image, class_ids = (
                    examples.read_image(labelled[index]),
                    examples.read_class_ids(labelled[index]),
                )
                planes = ((class_ids == channel).astype(np.float32) for channel in range(len(examples.ids)))
                target = np.array(
                    [cv2.resize(plane, target_size[::-1], interpolation=cv2.INTER_AREA) for plane in planes]
                )
                target += (1 - target.sum(axis=0)) * predict_target(image)
            pixels = to_rgb(to_bytes(resize_image(image, config.size), 0, 255))
            return np.concatenate([pixels.ravel(), np.rint(255 * target.clip(0, 1)).astype(np.uint8).ravel()])

        get_reporter().log_message(f"the teacher labels {format_count(len(unlabelled), 'more image')}")
        samples = get_reporter().track_progress(
            map_parallel(create_sample, range(image_count)), "labelling", image_count
        )
        pixel_bytes = 3 * height * width
        spooled = spool_arrays(samples, (pixel_bytes + len(examples.ids) * math.prod(target_size),))
        images = spooled[:, :pixel_bytes].reshape(-1, height, width, 3)
        targets = spooled[:, pixel_bytes:].reshape(image_count, -1, *target_size)
        teacher_report = _evaluate(network, examples, set()) | {"held_out": teacher.score}

    step_count = int(np.clip(STEPS_PER_ROOT_IMAGE * image_count**0.5, MIN_STEPS, MAX_STEPS))
    device = resolve_device(options.device, 3 * step_count * BATCH_SIZE * CROP_SIDE**2 * MACS_PER_PIXEL / 1e9)
    max_seconds, seed = 60 * (options.minutes or math.inf), options.seed or 0
    with enable_determinism(seed, max_threads=None):
        student = Student(resnet, examples.ids, len(examples.names))
        step_count = fit_student(
            student, images, targets, config, step_count, max_seconds, device, options.learning_rate, seed
        )
    gigamacs = height * width * MACS_PER_PIXEL / 1e9
    blueprint = Blueprint(
        kind="student", gigamacs=gigamacs, ids=examples.ids, class_count=len(examples.names)
    )
    fields = teacher.fields | describe_model(config, examples.names, "logits")
    with _open_copy(student, blueprint, fields, network.device) as copy:
        student_report = _evaluate(copy, examples, held_out)
    files.write(student, blueprint, fields)  # last, so that an interrupted run writes nothing
    return {
        "held_out": student_report["held_out"],
        "unlabelled": len(unlabelled),
        "steps": step_count,
        "teacher": teacher_report,
        "student": student_report,
    }


@contextlib.contextmanager
def _open_copy(
    module: Any, blueprint: Blueprint, fields: dict[str, object], device: Device
) -> Iterator[Network]:
    """Yield the network as `segment` would run it, from temporary files."""
    with tempfile.TemporaryDirectory() as directory:
        files = ModelFiles(os.path.join(directory, "copy.onnx"))
        files.write(module, blueprint, fields)
        yield Network.from_options("segment", files.graph, device=device)


def _evaluate(network: Network, examples: Examples, held_out: set[int]) -> dict[str, Any]:
    """Return the score on the `held_out` examples, and the median time for a frame."""
    predictions, seconds = {}, []
    for index in [*sorted(held_out), *[0] * (TIMED_IMAGES - len(held_out))]:
        image = examples.read_image(examples.members[index])
        start_time = time.perf_counter()
        (label_map,) = predict(Segmenter(network), [image])
        seconds.append(time.perf_counter() - start_time)
        if index in held_out:
            predictions[index] = np.searchsorted(examples.ids, label_map.values.to_array()).astype(np.uint8)
    return {
        "held_out": score_examples(examples, predictions) if predictions else None,
        "seconds": float(np.median(seconds)),
    }
