"""The ONNX Runtime script for a photo, a directory or a video. Usage: MODEL INPUT OUTPUT.

A model of fixed size is the small test model; any other is DeepLabV3, which runs at the photo's size.
"""

import os
import sys

import cv2
import numpy as np
import onnxruntime


def load_segmenter(model):
    session = onnxruntime.InferenceSession(model)
    size = session.get_inputs()[0].shape[2:]
    is_fixed = isinstance(size[0], int)
    mean, std = np.float32([[0.5] * 3] * 2 if is_fixed else [[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])

    def segment(photo):
        image = cv2.resize(photo, size[::-1], interpolation=cv2.INTER_AREA) if is_fixed else photo
        logits = session.run(
            None, {"image": ((image / np.float32(255) - mean) / std).transpose(2, 0, 1)[None]}
        )
        # Upsampling the ids is the common shortcut, and gives blocky outlines. cnn upsamples the logits.
        ids = logits[0][0].argmax(0).astype(np.uint8)
        return cv2.resize(ids, photo.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)

    return segment


def list_photos(source):
    if os.path.isdir(source):
        for name in sorted(os.listdir(source)):
            yield cv2.imread(f"{source}/{name}", cv2.IMREAD_COLOR_RGB)
    else:
        video = cv2.VideoCapture(source)
        while (frame := video.read()[1]) is not None:
            yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)


if __name__ == "__main__":
    model, source, destination = sys.argv[1:]
    segment = load_segmenter(model)
    if destination.endswith(".png"):
        cv2.imwrite(destination, segment(cv2.imread(source, cv2.IMREAD_COLOR_RGB)))
    else:
        os.makedirs(destination)
        for index, photo in enumerate(list_photos(source)):
            cv2.imwrite(f"{destination}/{index:06}.png", segment(photo))
