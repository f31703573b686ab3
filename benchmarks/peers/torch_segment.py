"""The plain PyTorch script for DeepLabV3 at the photo's own size. Usage: WEIGHTS INPUT OUTPUT."""

import sys

import torch
from PIL import Image
from torchvision.models.segmentation import deeplabv3_resnet50
from torchvision.transforms.functional import normalize, to_tensor

weights, source, destination = sys.argv[1:]
model = deeplabv3_resnet50(weights=None, weights_backbone=None, aux_loss=True).eval()
model.load_state_dict(torch.load(weights, weights_only=True))
image = normalize(to_tensor(Image.open(source).convert("RGB")), [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
with torch.no_grad():
    ids = model(image[None])["out"][0].argmax(0)
Image.fromarray(ids.byte().numpy()).save(destination)
