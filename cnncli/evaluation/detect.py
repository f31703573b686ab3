"""`score detect`: average precision by COCO's rule, computed by pycocotools."""

import contextlib
import io
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from cnncli.core.context import get_reporter
from cnncli.core.errors import CnnError, InputError
from cnncli.core.strips import Array
from cnncli.core.text import format_count
from cnncli.datasets.annotation_files import read_annotations, read_json
from cnncli.datasets.annotation_pairs import match_names
from cnncli.datasets.drawn_masks import draw_object, get_pixel_box
from cnncli.evaluation.confusion import normalize_class_name
from cnncli.io.annotations import coco
from cnncli.io.annotations.labelme import IGNORE
from cnncli.io.annotations.records import AnnotatedImage, Annotations, Size, name_errors

NOMINAL_SIZE = (1024, 1024)  # where both sides have only fractions of the size, which does not affect an IoU
IOU_50, IOU_75 = 0, 5  # indices into COCO's thresholds

ImagePair = tuple[AnnotatedImage | None, AnnotatedImage | None]  # a result and its ground truth


def score_objects(
    result_paths: Sequence[str], truth_path: str, names: Sequence[str], uses_masks: bool
) -> dict[str, Any]:
    truth = _read_objects([truth_path], names)
    results = _read_result_lists(result_paths, truth) or _read_objects(result_paths, names)
    pairs = _pair_images(results, truth)
    true_ids, result_ids, labels = _match_classes(results, truth)

    true_entries, result_entries = [], []
    for image_id, (result, true) in enumerate(pairs):
        sizes = {image.size for image in (result, true) if image and image.size}
        if len(sizes) > 1 and result and true:
            actual, expected = ("{1}x{0}".format(*image.size or ()) for image in (result, true))
            raise InputError(f"{true.name} is {actual} in {result.path}, but {expected} in {true.path}")
        size = next(iter(sizes), NOMINAL_SIZE)
        true_entries += _to_entries(true, image_id, size, true_ids, uses_masks)
        result_entries += _to_entries(result, image_id, size, result_ids, uses_masks)
    precisions = _compute_precisions(result_entries, true_entries, len(pairs), sorted(labels), uses_masks)
    is_scored = precisions[0, 0] >= 0
    if not is_scored.any():
        raise CnnError(f"{truth_path} has no objects")
    classes = [
        {
            "id": id,
            "label": labels[id],
            **_summarize(precisions[..., index]),
            "precision": precisions[IOU_50, :, index].tolist(),
        }
        for index, id in enumerate(sorted(labels))
        if is_scored[index]
    ]
    return {"pictures": len(pairs), **_summarize(precisions[..., is_scored]), "classes": classes}


def _summarize(precisions: Array) -> dict[str, float]:
    return {
        "ap": float(precisions.mean()),
        "ap50": float(precisions[IOU_50].mean()),
        "ap75": float(precisions[IOU_75].mean()),
    }


def _read_objects(paths: Sequence[str], names: Sequence[str]) -> Annotations:
    annotations = read_annotations(paths, names, image_root=paths[0])
    if not annotations:
        raise CnnError(
            f"{paths[0]} has no annotations in the format of COCO, YOLO, LabelMe, Label Studio or Pascal VOC"
        )
    return annotations


def _read_result_lists(paths: Sequence[str], truth: Annotations) -> Annotations | None:
    """Read COCO's results format: a bare list of objects, which refer to the ground truth's ids."""
    images = {image.id: replace(image, path=paths[0], objects=[]) for image in truth.images}
    for path in paths:
        if not (os.path.isfile(path) and path.lower().endswith(".json")):
            return None
        with open(path, "rb") as file:
            if not file.read(100).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"["):
                return None
        entries = read_json(path)
        with name_errors(path):
            if entries and "image_id" not in entries[0]:
                return None
            coco.add_objects(entries, images, truth.categories)
    return Annotations(list(images.values()), truth.categories)


def _pair_images(results: Annotations, truth: Annotations) -> list[ImagePair]:
    """Return the pairs in the order of the truth's ids, by which COCO breaks ties of scores."""
    true_images = truth.images
    if all(isinstance(image.id, int) for image in true_images):
        true_images = sorted(true_images, key=lambda image: image.id)
    if len(true_images) == len(results.images) == 1:
        return [(results.images[0], true_images[0])]
    matches = match_names(true_images, [(image.name, image.name) for image in results.images])
    if not (matched := set(matches) - {None}):
        raise CnnError(f"no result is for an image of the ground truth, such as {true_images[0].name}")
    pairs: list[ImagePair] = [
        (None if index is None else results.images[index], image)
        for index, image in zip(matches, true_images, strict=True)
    ]
    others = [image for index, image in enumerate(results.images) if index not in matched]
    log = get_reporter().log_message
    if missing_count := matches.count(None):
        log(f"there is no result for {format_count(missing_count, 'image')}, whose objects count as missed")
    if others and _is_yolo(truth):
        log(f"there is no label file for {format_count(len(others), 'image')}, and so no object")
        return pairs + [(image, None) for image in others]
    if others:
        log(f"skipping {format_count(len(others), 'result')} without ground truth")
    return pairs


def _match_classes(
    results: Annotations, truth: Annotations
) -> tuple[dict[str, int], dict[str, int], dict[int, str]]:
    """Return the truth's id for each of its labels and each result's label, and the label of each id."""
    true_ids, own_ids = _number_labels(truth), _number_labels(results)
    by_name = {normalize_class_name(label): id for label, id in true_ids.items()}
    result_ids = {label: true_ids.get(label, by_name.get(normalize_class_name(label))) for label in own_ids}
    has_bare_truth, has_bare_results = (
        bool(ids) and _has_bare_ids(side) for side, ids in ((truth, true_ids), (results, own_ids))
    )
    if has_bare_truth != has_bare_results and own_ids:  # YOLO's ids count the other side's listed classes
        listed = sorted((results if has_bare_truth else truth).categories.items())
        if not listed:
            raise CnnError("the YOLO labels have no class names; add a data.yaml, or --labels")
        if has_bare_truth:
            result_ids = {name: true_ids.get(f"class {index}") for index, (_, name) in enumerate(listed)}
        else:
            result_ids = {f"class {index}": id for index, (id, _) in enumerate(listed)}
    used_labels = {entry.label for image in results.images for entry in image.objects}
    if unknown := sorted(label for label in used_labels if result_ids.get(label) is None):
        if all(id is None for id in result_ids.values()):
            raise CnnError(
                f"the results have classes such as {unknown[0]}, "
                f"but the ground truth has {', '.join(list(true_ids)[:5]) or 'none'}"
            )
        get_reporter().log_message(
            f"skipping results of classes that the ground truth lacks: {', '.join(unknown[:10])}"
        )
    matched_ids = {label: id for label, id in result_ids.items() if id is not None}
    return true_ids, matched_ids, {id: label for label, id in true_ids.items()}


def _has_bare_ids(annotations: Annotations) -> bool:
    """Return whether these are YOLO labels without names. Elsewhere, "class 1" is a name like any other."""
    return not annotations.categories and _is_yolo(annotations)


def _is_yolo(annotations: Annotations) -> bool:
    return all(image.path.endswith(".txt") for image in annotations.images)


def _number_labels(annotations: Annotations) -> dict[str, int]:
    ids = {label: id for id, label in annotations.categories.items()}
    has_bare_ids = _has_bare_ids(annotations)
    for label in sorted({entry.label for image in annotations.images for entry in image.objects} - {IGNORE}):
        id = int(label.removeprefix("class ")) if has_bare_ids else max(ids.values(), default=0) + 1
        ids.setdefault(label, id)
    return ids


def _to_entries(
    image: AnnotatedImage | None, image_id: int, size: Size, ids: dict[str, int], uses_masks: bool
) -> list[dict[str, Any]]:
    if not image:
        return []
    entries = []
    for number, found in enumerate(image.objects, 1):
        entry: dict[str, Any] = {"image_id": image_id, "iscrowd": int(found.is_crowd), "area": 1}
        entry["score"] = 1 if found.score is None else found.score
        if not uses_masks:
            left, top, right, bottom = get_pixel_box(image, found, size)
            entry["bbox"] = [left, top, right - left, bottom - top]
        elif found.draw_mask:
            entry["segmentation"] = draw_object(image, found, size).to_rle()
        else:
            raise InputError(
                f"{image.path}: object {number} of {image.name} has no mask, which --masks needs"
            )
        class_ids = (
            set(ids.values()) if found.label == IGNORE else {ids[found.label]} if found.label in ids else ()
        )
        entries += [entry | {"category_id": id} for id in class_ids]
    return entries


def _compute_precisions(
    results: list[dict[str, Any]],
    truth: list[dict[str, Any]],
    image_count: int,
    class_ids: list[int],
    uses_masks: bool,
) -> Array:
    """Return IoU thresholds x recalls x classes, with -1 for a class without objects."""

    def build_index(entries: list[dict[str, Any]]) -> Any:
        index = COCO()
        index.dataset = {
            "images": [
                {"id": id, "height": 0, "width": 0} for id in range(image_count)
            ],  # an RLE has its size
            "categories": [{"id": id} for id in class_ids],
            "annotations": [entry | {"id": id} for id, entry in enumerate(entries, 1)],
        }
        index.createIndex()
        return index

    with contextlib.redirect_stdout(io.StringIO()):
        evaluator = COCOeval(build_index(truth), build_index(results), "segm" if uses_masks else "bbox")
        evaluator.params.areaRng, evaluator.params.maxDets = evaluator.params.areaRng[:1], [100]
        evaluator.evaluate()
        evaluator.accumulate()
    return np.asarray(evaluator.eval["precision"][..., 0, 0])
