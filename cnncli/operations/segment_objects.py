"""`segment` by instance masks: of a detector's objects, or of the user's points and boxes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cnncli.analysis.instances import paint_masks
from cnncli.core.errors import ImageSizeError, UsageError
from cnncli.core.frame import Frame
from cnncli.core.parsing import parse_coordinates
from cnncli.core.ranges import Range
from cnncli.core.results import PROMPTED_LABEL, Classes, Detections, LabelMap
from cnncli.core.strips import Array, Strips
from cnncli.core.values import Kind, Raster
from cnncli.models.class_names import UNUSED
from cnncli.models.network import Network
from cnncli.models.tasks.mask_refinement import upsample_mask
from cnncli.models.tasks.prompted_masks import MaskLogits, MaskModel, Prompt
from cnncli.models.tasks.segmentation import ClassScores
from cnncli.operations.classes import parse_classes, resolve_class_ids
from cnncli.operations.models import SegmentOperation
from cnncli.operations.objects import ObjectOperation, check_min_score, create_mask_model
from cnncli.options.models import SegmentOptions

ABSENT_LOGIT = -20


@dataclass(frozen=True)
class SegmentDetections(ObjectOperation, SegmentOperation):
    def compute_results(self, frames: Sequence[Frame]) -> list[Raster]:
        batch = self.detect_objects(frames)
        labels = self.network.get_known_labels()
        classes = self.get_classes(labels)
        results = []
        for frame, detections in zip(frames, batch, strict=True):
            image = frame.image.values
            detections = replace(
                detections, class_ids=detections.class_ids + len(classes.names) - len(labels)
            )
            # Of a detector's 80 classes, the others would only cut holes, as a tie does in a person.
            if classes.selected and 0 not in classes.selected and self.network.model.task != "find":
                detections = detections.select(np.isin(detections.class_ids, classes.selected))
            if self.is_soft:
                masks = self.iter_logits(image.to_array(), detections.boxes)
                results.append(_build_probabilities(frame.image, detections.class_ids, masks, classes))
            else:
                results.append(
                    _build_label_map(frame.image, self.add_object_masks(image, detections), classes)
                )
        return results

    def get_classes(self, labels: tuple[str, ...]) -> Classes:
        """The background takes id 0. The detector's ids move up by one, unless it leaves 0 unused."""
        first_index = int(labels[:1] == (UNUSED,))
        names = ("background", *labels[first_index:])
        return Classes(names, resolve_class_ids(self.requested_classes, names, self.network.model))


@dataclass(frozen=True)
class SegmentPrompts(SegmentOperation):
    """`network` is the mask model. Each prompt is one object, with a class of its own."""

    prompts: tuple[Prompt, ...]
    classes: Classes
    caches_embeddings: bool = True

    def compute_results(self, frames: Sequence[Frame]) -> list[Raster]:
        return [self._segment_image(frame.image) for frame in frames]

    def _segment_image(self, image: Raster) -> Raster:
        pixels, class_ids = image.values.to_array(), np.arange(1, len(self.prompts) + 1)
        prompts = [_fit_prompt(prompt, *image.size) for prompt in self.prompts]
        outputs = list(MaskModel(self.network, self.caches_embeddings).iter_logits(pixels, prompts))
        if self.is_soft:
            return _build_probabilities(image, class_ids, outputs, self.classes)
        masks = [upsample_mask(output.logits, pixels) for output in outputs]
        objects = Detections(
            np.array([mask.box for mask in masks], float),
            np.array([output.predicted_iou for output in outputs]),
            class_ids,
            np.full(len(masks), PROMPTED_LABEL, object),
            masks=np.array(masks, object),
        )
        return _build_label_map(image, objects, self.classes)

    def configure_for_job(self, image_count: int, concurrency: int) -> Self:
        return replace(
            super().configure_for_job(image_count, concurrency), caches_embeddings=image_count == 1
        )


def _build_label_map(image: Raster, objects: Detections, classes: Classes) -> LabelMap:
    assert objects.masks is not None
    ids = paint_masks(objects.masks.tolist(), objects.class_ids, image.size).astype(
        classes.id_type, copy=False
    )
    return LabelMap(
        Strips.from_array(ids),
        Kind.LABELS,
        Range(0, len(classes.names) - 1),
        classes=classes,
        instances=objects,
        context=image.context,
    )


def _build_probabilities(
    image: Raster, class_ids: Array, masks: Iterable[MaskLogits], classes: Classes
) -> Raster:
    """Combine the objects' logits by class, against a background of 0. The smaller object lies on top."""
    all_logits, class_count = [mask.logits for mask in masks], len(classes.names)
    scores = np.full(
        (class_count, *(all_logits[0].shape if all_logits else (1, 1))), ABSENT_LOGIT, np.float32
    )
    for class_id, logits in sorted(
        zip(class_ids, all_logits, strict=True), key=lambda pair: -(pair[1] > 0).sum()
    ):
        own_scores = np.maximum(scores[class_id], logits)
        np.minimum(scores, -logits, out=scores, where=logits > 0)
        scores[class_id] = own_scores
    scores[0] = 0
    return ClassScores(scores, [image.size], classes).to_probabilities(image.context)


def _fit_prompt(prompt: Prompt, height: int, width: int) -> Prompt:
    """Clip the box to the image. Raise if a point, or the whole box, lies outside it."""
    for option, points in (("--point", prompt.points), ("--not-point", prompt.excluded_points)):
        for x, y in points:
            if not (0 <= x < width and 0 <= y < height):
                raise ImageSizeError(f"{option} {x:g},{y:g} is outside the image, which is {width}x{height}")
    if prompt.box is None:
        return prompt
    box = np.clip(prompt.box, 0, [width, height] * 2)
    if (box[2:] <= box[:2]).any():
        text = ",".join(f"{value:g}" for value in prompt.box)
        raise ImageSizeError(f"--box {text} is outside the image, which is {width}x{height}")
    return prompt._replace(box=box.tolist())


def build_from_detector(options: SegmentOptions, network: Network) -> SegmentDetections:
    check_min_score(options.min_score)
    if options.soft and options.tile:
        raise UsageError("--soft and --tile go together only with a segmenter, and not with a detector")
    mask_model = create_mask_model(options, options.mask_model)
    operation = SegmentDetections(
        network,
        parse_classes(options.classes),
        options.min_score,
        mask_model,
        options.tile,
        is_soft=options.soft,
    )
    if network.declared_labels:  # an unknown class fails before any download
        operation.get_classes(network.declared_labels)
    return operation


def build_from_prompts(options: SegmentOptions) -> SegmentPrompts:
    for name in ("find", "min_score", "labels", "weights", "size", "tile"):
        if getattr(options, name) is not None:
            raise UsageError(f"--{name.replace('_', '-')} cannot be used with --point or --box")
    if options.model is not None and options.mask_model is not None:
        raise UsageError("with --point or --box, -m and --mask-model both name the mask model; omit one")
    points, excluded_points = (
        [(x, y) for x, y in parse_coordinates(option, value, "X,Y")]
        for option, value in (("--point", options.point), ("--not-point", options.not_point))
    )
    boxes = parse_coordinates("--box", options.box, "X0,Y0,X1,Y1")
    for x0, y0, x1, y1 in boxes:
        if x1 <= x0 or y1 <= y0:
            raise UsageError(
                f"--box {x0:g},{y0:g},{x1:g},{y1:g}: expected two corners, with X0 < X1 and Y0 < Y1"
            )
    if not (points or boxes):
        raise UsageError("--not-point only refines an object; add --point or --box")
    if len(boxes) > 1 and (points or excluded_points):
        raise UsageError(f"points refine a single --box, but there are {len(boxes)}")
    prompts = tuple(Prompt(box, points, excluded_points) for box in boxes)
    prompts = prompts or (Prompt(None, points, excluded_points),)
    numbered_names = [f"{PROMPTED_LABEL} {number}" for number in range(1, len(prompts) + 1)]
    names = ("background", *(numbered_names if len(prompts) > 1 else [PROMPTED_LABEL]))
    network = create_mask_model(options, options.model or options.mask_model).network
    classes = Classes(names, resolve_class_ids(parse_classes(options.classes), names, network.model))
    return SegmentPrompts(network, prompts, classes, is_soft=options.soft)
