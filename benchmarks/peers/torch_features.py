"""The plain timm script for the maps of ResNet-50's second stage. Usage: WEIGHTS INPUT OUTPUT."""

import sys

import numpy as np
import timm
import torch
from PIL import Image

weights, source, destination = sys.argv[1:]
options = {"pretrained_cfg_overlay": {"file": weights}, "features_only": True, "out_indices": [2]}
model = timm.create_model("resnet50.a1_in1k", pretrained=True, **options).eval()
transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
with torch.no_grad():
    np.save(destination, model(transform(Image.open(source).convert("RGB"))[None])[0][0].permute(1, 2, 0))
