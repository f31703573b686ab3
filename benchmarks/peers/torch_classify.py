"""The plain timm script for a photo or a directory, with its weights at hand. Usage: MODEL WEIGHTS INPUT."""

import sys
from pathlib import Path

import timm
import torch
from PIL import Image

name, weights, source = sys.argv[1:]
model = timm.create_model(name, pretrained=True, pretrained_cfg_overlay={"file": weights}).eval()
transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
for photo in sorted(Path(source).glob("*.jpg")) or [source]:
    with torch.no_grad():
        print(model(transform(Image.open(photo).convert("RGB"))[None])[0].softmax(0).topk(5))
