"""Reference detections from transformers, and an assertion that compares cnn's with them."""

import numpy as np
import pi_heif
import torch
import transformers
from PIL import Image, ImageOps


def detect_with_transformers(name, photos, threshold, **options):
    processor = transformers.AutoImageProcessor.from_pretrained(name, **options)
    model = transformers.AutoModelForObjectDetection.from_pretrained(name)
    pi_heif.register_heif_opener()
    for path in photos:
        photo = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
        with torch.no_grad():
            outputs = model(**processor(photo, return_tensors="pt"))
        (result,) = processor.post_process_object_detection(outputs, threshold, [photo.size[::-1]])
        rows = zip(*(result[key].tolist() for key in ("scores", "labels", "boxes")), strict=True)
        yield [(score, id, model.config.id2label[id], box) for score, id, box in rows]


def assert_same_detections(objects, expected, score_tolerance, box_tolerance):
    assert len(objects) == len(expected)
    assert [actual["score"] for actual in objects] == sorted(
        (actual["score"] for actual in objects), reverse=True
    )
    for score, id, label, box in expected:
        assert any(
            (actual["id"], actual["label"]) == (id, label)
            and abs(actual["score"] - score) <= score_tolerance
            and abs(np.subtract(actual["box"], box)).max() <= box_tolerance
            for actual in objects
        )
