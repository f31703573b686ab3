"""A stand-in for DETR's network that finds colored blobs, so that tests know every true box."""

import cv2
import numpy as np
import pytest

from cnncli.models.network import Network

CAR, BUS, TRUCK = 3, 6, 8  # COCO's ids, for red, green and blue
QUERY_COUNT, CLASS_COUNT = 100, 92


@pytest.fixture
def blob_detector(monkeypatch):
    """A channel's level above 100 is an object of its class, with the score level / 255."""
    forward = Network.forward

    def find_blobs(network, inputs):
        if network.model.task != "detect":
            return forward(network, inputs)
        config = network.preprocess_config
        planes = inputs["image"][0] * np.reshape(config.std, (3, 1, 1)) + np.reshape(config.mean, (3, 1, 1))
        probabilities, boxes = np.full((QUERY_COUNT, CLASS_COUNT), 1e-9), np.zeros((QUERY_COUNT, 4))
        probabilities[:, -1], query = 1, 0
        for plane, class_id in zip(planes, (CAR, BUS, TRUCK), strict=True):
            _, labels, stats, _ = cv2.connectedComponentsWithStats((plane > 0.4).view(np.uint8))
            for label, (x, y, width, height, _) in enumerate(stats[1:], 1):
                score = min(
                    0.999,
                    np.median(
                        plane[y : y + height, x : x + width][labels[y : y + height, x : x + width] == label]
                    ),
                )
                probabilities[query, [class_id, -1]] = score, 1 - score
                boxes[query] = np.divide(
                    [x + width / 2, y + height / 2, width, height], plane.shape[::-1] * 2
                )
                query += 1
        return {"scores": np.log(probabilities)[None], "boxes": boxes[None]}

    monkeypatch.setattr(Network, "forward", find_blobs)
