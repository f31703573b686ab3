"""The ONNX Runtime script for a model from `cnn train segment`. Usage: MODEL DIRECTORY OUTPUT."""

import os
import sys
import tomllib
from pathlib import Path

import cv2
import numpy as np
import onnxruntime

model, source, destination = sys.argv[1:]
settings = tomllib.loads(Path(model).with_suffix(".toml").read_text("utf-8"))
mean, std = np.float32(settings["mean"]), np.float32(settings["std"])
session = onnxruntime.InferenceSession(model)
os.makedirs(destination)
for name in sorted(os.listdir(source)):
    photo = cv2.imread(f"{source}/{name}", cv2.IMREAD_COLOR_RGB)
    image = (cv2.resize(photo, settings["size"][::-1]) / np.float32(255) - mean) / std
    ids = session.run(None, {"image": image.transpose(2, 0, 1)[None]})[0][0].argmax(0).astype(np.uint8)
    ids = cv2.resize(ids, photo.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    cv2.imwrite(f"{destination}/{Path(name).stem}.png", ids)
