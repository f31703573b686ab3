"""Grad-CAM of ResNet-50 by autograd, laid over the photo. Usage: WEIGHTS INPUT OUTPUT."""

import sys

import cv2
import timm
import torch
from PIL import Image

weights, source, destination = sys.argv[1:]
model = timm.create_model(
    "resnet50.a1_in1k", pretrained=True, pretrained_cfg_overlay={"file": weights}
).eval()
transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
with torch.no_grad():
    maps = model.forward_features(transform(Image.open(source).convert("RGB"))[None])
(gradient,) = torch.autograd.grad(model.forward_head(maps.requires_grad_()).max(), maps)
heat = (gradient.mean((2, 3), keepdim=True) * maps).sum(1)[0].relu().detach().numpy()
photo = cv2.imread(source)
heat = cv2.convertScaleAbs(cv2.resize(heat, photo.shape[1::-1]), alpha=255 / float(heat.max()))
cv2.imwrite(destination, cv2.addWeighted(photo, 0.5, cv2.applyColorMap(heat, cv2.COLORMAP_INFERNO), 0.5, 0))
