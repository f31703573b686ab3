"""`score` with annotations and exports as the ground truth. `train` reads them the same way."""

import contextlib
import io
import json
from pathlib import Path

import numpy as np
import pytest
from figures import read_svg_texts
from onnx_models import save_pointwise_model
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import cnncli

pytestmark = pytest.mark.usefixtures("in_empty_directory")
TRUE_IDS = np.zeros((40, 50), np.uint8)
TRUE_IDS[5:15, 10:30], TRUE_IDS[20:30, 5:15] = 1, 2  # a car and a person


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        Image.fromarray(content).save(name)
    else:
        Path(name).write_text(content if isinstance(content, str) else json.dumps(content))


def create_coco(file_name="a.jpg", **changes):
    annotations = [
        {
            "id": 9,
            "image_id": 4,
            "category_id": 3,
            "bbox": [10, 5, 20, 10],
            "segmentation": [[10, 5, 30, 5, 30, 15, 10, 15]],
        }
        | changes,
        {
            "id": 2,
            "image_id": 4,
            "category_id": 1,
            "iscrowd": 1,
            "segmentation": {"size": [40, 50], "counts": [220, *[10, 30] * 9, 10, 1410]},
        },
    ]
    categories = [{"id": 1, "name": "Person"}, {"id": 3, "name": "car"}]
    return {
        "images": [{"id": 4, "file_name": file_name, "width": 50, "height": 40}],
        "categories": categories,
        "annotations": annotations,
    }


def encode_brush(pixels):
    """Label Studio's RLE of RGBA, with runs of at most 256."""
    values = np.repeat(pixels.ravel() * 255, 4)
    bits = f"{len(values):032b}{7:05b}" + "0111" * 4
    for run in np.split(
        values, np.union1d(np.flatnonzero(np.diff(values)) + 1, range(256, len(values), 256))
    ):
        bits += f"100{len(run) - 1:08b}{run[0]:08b}"
    return [int(bits[start : start + 8].ljust(8, "0"), 2) for start in range(0, len(bits), 8)]


VOC_BOX = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
VOC_OBJECT = f"<object><name>{{}}</name>{VOC_BOX}</object>"
REGION = {"original_width": 50, "original_height": 40}
YOLO_ROWS = "1 0.4 0.25 0.4 0.25\n0 0.2 0.625 0.2 0.25\n"
LAYOUTS = {
    "coco": {"truth/instances.json": create_coco("C:\\data\\images\\a.jpg")},
    "yolo": {
        "truth/data.yaml": "names:\n  0: person\n  1: car\n",
        "truth/labels/a.txt": "\ufeff1 0.4 0.25 0.4 0.25\r\n0 0.1 0.5 0.3 0.5 0.3 0.75 0.1 0.75\r\n\r\n",
        "truth/images/a.png": TRUE_IDS * 0,
    },
    "yolo with its own YAML name": {
        "truth/cars.yaml": "names: [person, car]",
        "truth/labels/val/a.txt": YOLO_ROWS,
        "truth/README.txt": "notes",
    },
    "masks beside text": {"truth/a.png": TRUE_IDS, "truth/a.txt": "0 0.5 0.5 1 1", "truth/todo.txt": "notes"},
    "labelme": {
        "truth/a.png": TRUE_IDS * 0,
        "truth/unfinished.png": TRUE_IDS * 0,
        "truth/a.json": {
            "shapes": [
                {"label": "car", "points": [[29, 14], [10, 5]], "shape_type": "rectangle"},
                {"label": "person", "points": [[5, 20], [14, 20], [14, 29], [5, 29]]},
            ],
            "imagePath": "..\\..\\elsewhere\\a.jpg",
            "imageWidth": 50,
            "imageHeight": 40,
        },
    },
    "voc": {
        "truth/a.xml": "<annotation><size><width>50</width><height>40</height></size>"
        + VOC_OBJECT.format("car", 11, 6, 30, 15)
        + VOC_OBJECT.format("person", 6, 21, 15, 30)
        + "</annotation>"
    },
    "label studio": {
        "truth/project.json": [
            {
                "id": 1,
                "data": {"image": "/data/upload/3/0a1b2c3d-a.jpg"},
                "annotations": [
                    {
                        "result": [
                            REGION
                            | {
                                "type": "rectanglelabels",
                                "value": {
                                    "x": 20,
                                    "y": 12.5,
                                    "width": 40,
                                    "height": 25,
                                    "rectanglelabels": ["car"],
                                },
                            },
                            REGION
                            | {
                                "type": "brushlabels",
                                "value": {"rle": encode_brush(TRUE_IDS == 2), "brushlabels": ["person"]},
                            },
                        ]
                    }
                ],
            }
        ]
    },
    "cvat": {
        "truth/labelmap.txt": "# label:color_rgb:parts:actions\nbackground:0,0,0::\n"
        "person:0,0,250::\ncar:250,50,0::\n",
        "truth/SegmentationClass/a.png": np.uint8([(0, 0, 0), (250, 50, 0), (0, 0, 250)])[TRUE_IDS],
        "truth/SegmentationObject/a.png": TRUE_IDS * 0,
    },
    "roboflow": {
        "truth/_classes.csv": "Pixel Value, Class\n0, background\n1, person\n2, car\n",
        "truth/a_mask.png": np.uint8([0, 2, 1])[TRUE_IDS],
        "truth/a.jpg": TRUE_IDS * 0,
    },
    "cityscapes": {
        "truth/a_gtFine_labelIds.png": np.uint8([4, 26, 24])[TRUE_IDS],
        "truth/a_gtFine_color.png": np.dstack([TRUE_IDS] * 3),
        "truth/a_gtFine_polygons.json": {"imgHeight": 40, "objects": []},
    },
    "ilastik": {"truth/a_Labels.png": TRUE_IDS},
}


def segment_scene(name="a"):
    write(f"images/{name}.png", np.eye(3, dtype=np.uint8)[TRUE_IDS] * 255)
    description = 'size = [40, 50]\nmean = 0\nstd = 1\nlabels = ["background", "car", "person"]'
    cnncli.run("segment", "images", "results/", model=save_pointwise_model("m", np.eye(3), description))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_is_the_same_ground_truth(layout):
    segment_scene()
    for name, content in LAYOUTS[layout].items():
        write(name, content)
    score = cnncli.score("segment", "results", "truth")
    has_background = layout not in ("cityscapes", "ilastik")
    assert {entry["label"].lower(): entry["iou"] for entry in score["classes"]} == dict.fromkeys(
        ["car", "person", *["background"] * has_background], 1
    )


@pytest.mark.parametrize("name", ["a", "test", "license_plate"])
def test_yolo_labels_without_names(name):
    segment_scene(name)
    write(f"labels/{name}.txt", YOLO_ROWS)
    for labels in ("person,car", "background,person,car"):
        assert cnncli.score("segment", "results", "labels", labels=labels)["miou"] == 1
    write("found.json", create_coco(f"{name}.jpg"))
    assert cnncli.score("detect", "found.json", "labels")["ap"] == pytest.approx(1)
    cnncli.run("segment", "images", "bare/", model="m.onnx", labels="background,class 1,class 0")
    assert cnncli.score("segment", "bare", "labels")["miou"] == 1


def test_own_default_names_are_read_back_and_other_names_are_not_overruled(cnn):
    segment_scene()
    cnn("segment", "images/a.png", "-m", "m.onnx", "--format", "labelme")
    write("truth/a.segment.json", Path("a.segment.json").read_text())
    assert cnncli.score("segment", "results", "truth")["miou"] == 1
    write("labels/classes.txt", "person\ncar\n")
    assert (
        "other classes"
        in cnn("segment", "images", "-m", "m.onnx", "--format", "yolo", "-o", "labels/", status=1).stderr
    )


def test_label_studios_png_export_pairs_by_task():
    segment_scene("task-7")
    for id, label in ((1, "car"), (2, "person")):
        write(f"truth/task-7-annotation-3-by-1-tag-{label}-0.png", (id == TRUE_IDS) * np.uint8(255))
    assert cnncli.score("segment", "results", "truth")["miou"] == 1


def test_ignore_0_leaves_out_the_background(cnn):
    segment_scene()
    write("truth.json", create_coco())
    score = json.loads(
        cnn("score", "segment", "results", "truth.json", "--ignore", 0, "--json", "-o", "matrix.svg").text
    )
    assert score["confusion"] == [[100, 0], [0, 200]]
    assert {"Person", "car", "100%"} <= set(read_svg_texts(Path("matrix.svg")))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.json", create_coco(category_id=5), "t.json: annotation 9: there is no category with the id 5"),
        ("t.json", create_coco(segmentation=[[1, 2, 3, 4, 5]]), "t.json: annotation 9: expected the x and y"),
        (
            "t.json",
            create_coco(segmentation={"size": [40, 50], "counts": [3, 4]}),
            "annotation 9: its run lengths",
        ),
        ("t.json", create_coco("other.jpg"), "t.json: there is no result for other.jpg"),
        ("t.json", '{"images": [', "t.json: not valid JSON"),
        (
            "a.json",
            {"shapes": [{"label": "x", "points": [[1, 2]]}]},
            "a.json: shape 1: expected the x and y of at least 3",
        ),
        ("a.json", {"shapes": [], "imageHeight": 50, "imageWidth": 40}, "is 40x50, but"),
        ("a.txt", "0 0.5 0.5 0.1 0.1\n0 20 20 10 10\n", "a.txt: line 2: expected coordinates from 0 to 1"),
        ("a.xml", "<annotation><size>", "a.xml: not valid XML"),
    ],
)
def test_unusable_annotations_are_named(refused, name, content, message):
    segment_scene()
    write(name, content)
    assert message in refused("score", "segment", "results", name)


def generate_coco_pair(rng):
    def generate_object(image_id, box, category_id):
        x, y, width, height = np.round(box, 1).tolist()
        polygon = [[x, y, x + width, y, x + width / 2, y + height]]
        return {
            "image_id": image_id,
            "category_id": int(category_id),
            "bbox": [x, y, width, height],
            "segmentation": polygon,
            "area": width * height / 2,
        }

    image_ids, truth, results = rng.permutation(50)[:8].tolist(), [], []
    for image_id in image_ids * 4:
        box, category_id = rng.uniform(8, 50, 4), rng.choice([1, 4, 9])
        truth.append(
            generate_object(image_id, box, category_id)
            | {"id": len(truth) + 1, "iscrowd": int(rng.random() < 0.1)}
        )
        for _ in range(rng.integers(3)):
            found = generate_object(
                image_id, abs(box + rng.normal(0, 2, 4)), rng.choice([category_id, category_id, 1, 12])
            )
            rle = coco_mask.frPyObjects(found["segmentation"], 100, 120)[0]
            results.append(
                found
                | {"score": round(rng.random(), 1), "segmentation": rle | {"counts": rle["counts"].decode()}}
            )
    images = [{"id": id, "file_name": f"{id}.jpg", "width": 120, "height": 100} for id in image_ids]
    return {
        "info": {},
        "images": images,
        "categories": [{"id": id, "name": f"c{id}"} for id in (1, 4, 9, 12)],
        "annotations": truth,
    }, results


@pytest.mark.parametrize("seed", range(10))
def test_average_precision_equals_pycocotools(seed):
    truth, results = generate_coco_pair(np.random.default_rng(seed))
    write("truth.json", truth)
    write("list.json", results)
    # As a data set of its own, whose images and classes have other ids.
    renumbered = {
        key: [entry | {"id": 99 - entry["id"]} for entry in truth[key]] for key in ("images", "categories")
    }
    renumbered["annotations"] = [
        entry | {key: 99 - entry[key] for key in ("image_id", "category_id")} for entry in results
    ]
    write("dataset.json", renumbered)
    with contextlib.redirect_stdout(io.StringIO()):
        index = COCO("truth.json")
        evaluator = COCOeval(index, index.loadRes("list.json"), "segm" if seed % 2 else "bbox")
        evaluator.evaluate()
        evaluator.accumulate()
        evaluator.summarize()
    for name in ("list.json", "dataset.json"):
        score = cnncli.score("detect", name, "truth.json", masks=bool(seed % 2))
        assert [score["ap"], score["ap50"], score["ap75"]] == pytest.approx(evaluator.stats[:3], abs=1e-9)


def test_score_detect_prints_a_table_and_draws_curves(cnn, refused):
    truth, results = generate_coco_pair(np.random.default_rng(0))
    write("truth.json", truth)
    write("list.json", results)
    assert "AP50" in cnn("score", "detect", "list.json", "truth.json", "-o", "curves.svg").text
    assert {"recall", "precision"} <= set(read_svg_texts(Path("curves.svg")))
    write("labels/a.txt", "0 0.5 0.5 0.2 0.2\n")
    assert cnncli.score("detect", "labels", "labels")["ap"] == pytest.approx(1)
    assert "has no mask" in refused("score", "detect", "labels", "labels", "--masks")
