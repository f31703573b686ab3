"""The plain script for MiDaS small (a file) or Depth Anything (a directory). Usage: WEIGHTS INPUT OUTPUT."""

import os
import sys

import cv2
import torch

weights, source, destination = sys.argv[1:]
photo = cv2.imread(source, cv2.IMREAD_COLOR_RGB) / 255
if os.path.isdir(weights):
    from transformers import AutoModelForDepthEstimation

    model = AutoModelForDepthEstimation.from_pretrained(weights)
    zoom, multiple = 518 / min(photo.shape[:2]), 14
else:
    from cnncli.models.pytorch.midas import MidasSmall  # torch.hub would fetch the same network from GitHub

    model = MidasSmall().eval()
    model.load_state_dict(torch.load(weights, weights_only=True))
    zoom, multiple = 256 / max(photo.shape[:2]), 32

size = [round(side * zoom / multiple) * multiple for side in photo.shape[1::-1]]
image = (cv2.resize(photo, size, interpolation=cv2.INTER_CUBIC) - [0.485, 0.456, 0.406]) / [
    0.229,
    0.224,
    0.225,
]
with torch.no_grad():
    coarse = model(torch.tensor(image).float().permute(2, 0, 1)[None])[0]
depth = torch.nn.functional.interpolate(coarse[None], photo.shape[:2], mode="bicubic")[0, 0].numpy()
levels = cv2.normalize(depth, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
cv2.imwrite(destination, cv2.applyColorMap(levels, cv2.COLORMAP_INFERNO))
