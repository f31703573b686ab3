"""Accuracy of masks, words and prompts on COCO's `val` images. Usage: DIRECTORY [WORD...].

DIRECTORY has val2017/ and annotations/instances_val2017.json. A WORD selects masks, words or prompts.
"""

import contextlib
import io
import sys
from pathlib import Path

import cv2
import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import cnncli

MIN_PROMPTED_AREA = 32 * 32  # COCO's limit for small objects


def compute_ap(coco: COCO, paths: dict[int, Path], kind: str, **options: object) -> float:
    category_ids = {category["name"]: id for id, category in coco.cats.items()}
    results = []
    for image_id, path in paths.items():
        for detection in cnncli.detect(path, **options):
            x0, y0, x1, y1 = detection["box"]
            shape = (
                {"segmentation": detection["mask"]}
                if kind == "segm"
                else {"bbox": [x0, y0, x1 - x0, y1 - y0]}
            )
            category_id = category_ids[detection["label"]]
            results.append(
                {"image_id": image_id, "category_id": category_id, "score": detection["score"], **shape}
            )
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(coco, coco.loadRes(results), kind)
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return evaluation.stats[0]


def compute_prompt_ious(coco: COCO, paths: dict[int, Path]) -> np.ndarray:
    """Return objects x 2: the IoU from the true box, and from the point farthest from the outline."""
    ious = []
    for image_id, path in paths.items():
        for annotation in coco.imgToAnns[image_id]:
            if annotation["iscrowd"] or annotation["area"] <= MIN_PROMPTED_AREA:
                continue
            truth = coco.annToMask(annotation)
            distances = cv2.distanceTransform(np.pad(truth, 1), cv2.DIST_L2, 5)[1:-1, 1:-1]
            row, column = np.unravel_index(distances.argmax(), distances.shape)
            x, y, width, height = annotation["bbox"]
            prompts = {"box": (x, y, x + width, y + height)}, {"point": (column, row)}
            masks = [cnncli.segment(path, **prompt).ids for prompt in prompts]
            ious.append([(mask & truth).sum() / (mask | truth).sum() for mask in masks])
    return np.array(ious)


def main() -> None:
    directory, parts = Path(sys.argv[1]), sys.argv[2:] or ["masks", "words", "prompts"]
    with contextlib.redirect_stdout(io.StringIO()):
        coco = COCO(directory / "annotations" / "instances_val2017.json")
    paths = {id: directory / "val2017" / image["file_name"] for id, image in coco.imgs.items()}
    if "words" in parts:
        names = [category["name"] for category in coco.cats.values()]
        box_ap = compute_ap(coco, paths, "bbox", find=names, min_score=0.01)
        print(f"--find, 80 names, --min-score 0.01: box AP {box_ap:.4f}")
    if "prompts" in parts:
        ious = compute_prompt_ious(coco, paths)
        box_iou, point_iou = ious.mean(axis=0)
        print(f"{len(ious)} objects: IoU {box_iou:.4f} from a box, {point_iou:.4f} from a point")
    if "masks" in parts:
        mask_ap = compute_ap(coco, paths, "segm", masks=True, min_score=0.5)
        print(f"--masks --min-score 0.5: mask AP {mask_ap:.4f}")


if __name__ == "__main__":
    main()
