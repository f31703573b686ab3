"""The script on DETR's model card. Usage: PHOTO."""

import sys

import torch
from PIL import Image, ImageOps
from transformers import DetrForObjectDetection, DetrImageProcessor

photo = ImageOps.exif_transpose(Image.open(sys.argv[1]))
processor = DetrImageProcessor.from_pretrained("facebook/detr-resnet-50", local_files_only=True)
model = DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50", local_files_only=True)
with torch.inference_mode():
    outputs = model(**processor(photo, return_tensors="pt"))
print(processor.post_process_object_detection(outputs, 0.9, [photo.size[::-1]]))
