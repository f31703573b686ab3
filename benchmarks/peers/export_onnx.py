"""Exports DeepLabV3-ResNet50 for ONNX Runtime, at any size. Usage: WEIGHTS OUTPUT."""

import sys

import torch
from torchvision.models.segmentation import deeplabv3_resnet50

model = deeplabv3_resnet50(weights=None, weights_backbone=None).eval()
model.load_state_dict(torch.load(sys.argv[1], weights_only=True), strict=False)  # less the auxiliary head
sizes = {"image": {2: "height", 3: "width"}}
torch.onnx.export(
    model, (torch.zeros(1, 3, 64, 64),), sys.argv[2], input_names=["image"], dynamic_axes=sizes, dynamo=False
)
