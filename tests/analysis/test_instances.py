"""Instance masks, box suppression and the guided filter, against independent references."""

import cv2
import numpy as np
import pytest
from pycocotools import mask as coco_mask
from scipy import ndimage

from cnncli.analysis.boxes import suppress_boxes
from cnncli.analysis.instances import paint_masks, to_detections
from cnncli.analysis.regions import measure_regions
from cnncli.core.masks import InstanceMask
from cnncli.core.strips import Strips
from cnncli.filters.guided_filter import apply_guided_filter
from cnncli.models.tasks.mask_refinement import remove_speckles, upsample_mask


@pytest.mark.parametrize("seed", range(40))
def test_mask_equals_pycocotools(seed):
    rng = np.random.default_rng(seed)
    height, width = rng.integers(1, 12, 2).tolist()
    top, left = (int(rng.integers(side)) * (seed % 2) for side in (height, width))
    crop = rng.random((height - top, width - left)) < rng.choice([0, 0.2, 0.9, 1])
    pixels = np.pad(crop, [(top, 0), (left, 0)])
    mask = InstanceMask.from_array(crop, (height, width), left, top)
    expected = coco_mask.encode(np.asfortranarray(pixels, np.uint8))
    assert mask.to_rle() == {"size": [height, width], "counts": expected["counts"].decode()}
    x, y, box_width, box_height = coco_mask.toBbox(expected)
    assert (mask.area, mask.box) == (pixels.sum(), (x, y, x + box_width, y + box_height))
    assert np.array_equal(InstanceMask.from_rle(mask.to_rle()).to_array((0, 0, width, height)), pixels)


def test_mask_memory_follows_its_outline():
    disc = cv2.circle(np.zeros((3000, 4000), np.uint8), (2000, 1500), 1400, 1, -1).view(bool)
    assert InstanceMask.from_array(disc, disc.shape).transitions.nbytes < 50_000


@pytest.mark.parametrize("seed", range(5))
def test_regions_equal_scipys_and_paint_the_map_again(seed):
    ids = np.random.default_rng(seed).integers(0, 4, (20, 30), np.uint8)
    regions = to_detections(measure_regions(Strips.from_array(ids)))
    assert len(regions) == sum(ndimage.label(ids == id, np.ones((3, 3)))[1] for id in (1, 2, 3))
    assert np.array_equal(paint_masks(regions.masks, regions.class_ids, ids.shape), ids)


def test_smaller_mask_is_painted_on_top():
    masks = [InstanceMask.from_array(np.ones((1, width), bool), (1, 5)) for width in (2, 4, 1)]
    assert paint_masks(masks, np.array([1, 2, 3]), (1, 5)).tolist() == [[3, 1, 2, 2, 0]]


def test_repeats_parts_and_groups_are_suppressed():
    boxes = {
        "first": ([0, 0, 10, 10], 0.9),
        "second": ([20, 0, 30, 10], 0.8),
        "repeat": ([1, 1, 11, 11], 0.7),
        "group": ([0, 0, 30, 11], 0.6),
        "in front": ([22, 2, 26, 6], 0.55),
        "part": ([2, 2, 5, 5], 0.2),
        "faint": ([40, 0, 50, 10], 0.1),
    }
    kept = suppress_boxes(*map(np.array, zip(*boxes.values(), strict=True)))
    assert [list(boxes)[index] for index in kept] == ["first", "second", "in front", "faint"]


def test_guided_filter_is_a_ridge_regression_in_each_window():
    rng = np.random.default_rng(0)
    guide, values = rng.integers(0, 256, (9, 9, 3), np.uint8), rng.random((9, 9), np.float32)
    predictions = []
    for y, x in np.ndindex(3, 3):
        window = np.s_[2 + y : 5 + y, 2 + x : 5 + x]
        colors, targets = guide[window].reshape(9, 3).astype(float), values[window].ravel()
        centered = colors - colors.mean(axis=0)
        weights = np.linalg.solve(centered.T @ centered / 9 + 50 * np.eye(3), centered.T @ targets / 9)
        predictions.append((guide[4, 4] - colors.mean(axis=0)) @ weights + targets.mean())
    assert apply_guided_filter(values, guide, 1, 50).to_array()[4, 4] == pytest.approx(
        np.mean(predictions), abs=1e-4
    )


def test_outline_follows_the_full_size_image():
    truth = np.zeros((1500, 2000), np.uint8)
    angles = np.linspace(0, 2 * np.pi, 2000)
    radii = 500 + 5 * np.sin(300 * angles)  # teeth that are finer than a logit's cell
    cv2.fillPoly(truth, [np.int32([1000 + radii * np.cos(angles), 750 + radii * np.sin(angles)]).T], 1)
    image = np.uint8([[30, 90, 40], [200, 60, 50]])[truth]
    logits = 8 * cv2.resize(truth.astype(np.float32), (256, 256), interpolation=cv2.INTER_AREA) - 4
    bilinear_errors = np.sum((cv2.resize(logits, (2000, 1500)) > 0) != truth)
    assert np.sum(upsample_mask(logits, image).to_array((0, 0, 2000, 1500)) != truth) < bilinear_errors / 4


def test_speckles_go_unless_a_point_is_on_them():
    logits = np.full((64, 64), -5, np.float32)
    logits[10:50, 10:50] = logits[2, 2] = logits[60, 5] = 5
    logits[20, 20] = logits[30, 40] = -5
    cleaned = remove_speckles(logits, np.array([[5, 60]]), np.array([[40, 30]]))
    assert np.argwhere((cleaned > 0) != (logits > 0)).tolist() == [[2, 2], [20, 20]]
