"""A competent PyTorch script for a GPU: DataLoader workers, batches, and threads for saving.

Usage: TASK WEIGHTS INPUT OUTPUT exact|fast. The images must have one size.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import torch
from PIL import Image
from torch.nn.functional import interpolate

task, weights, source, destination, precision = sys.argv[1:]
paths = sorted(Path(source).glob("*.jpg"))
size = Image.open(paths[0]).size[::-1]
Path(destination).mkdir()
torch.set_grad_enabled(False)
torch.backends.cudnn.allow_tf32 = precision == "fast"

if task == "classify":
    import timm

    model = timm.create_model("resnet50.a1_in1k")
    model.load_state_dict(torch.load(weights))
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
elif task == "segment":
    from torchvision.models.segmentation import DeepLabV3_ResNet50_Weights, deeplabv3_resnet50

    model = deeplabv3_resnet50(weights=None, weights_backbone=None, aux_loss=True)
    model.load_state_dict(torch.load(weights))
    model.aux_classifier, transform = None, DeepLabV3_ResNet50_Weights.DEFAULT.transforms()
else:
    from transformers import AutoModelForDepthEstimation, DPTImageProcessor

    model = AutoModelForDepthEstimation.from_pretrained(weights)
    processor = DPTImageProcessor(size=518, keep_aspect_ratio=True, ensure_multiple_of=14)

    def transform(photo):
        return processor(photo, return_tensors="pt").pixel_values[0]


class Photos(torch.utils.data.Dataset):
    def __len__(self):
        return len(paths)

    def __getitem__(self, index):
        return paths[index].stem, transform(Image.open(paths[index]).convert("RGB"))


def save(stem, levels):
    if task == "depth":
        levels = cv2.applyColorMap(
            cv2.normalize(levels, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U), cv2.COLORMAP_INFERNO
        )
    cv2.imwrite(f"{destination}/{stem}.png", levels)


model = model.eval().to("cuda", memory_format=torch.channels_last)
loader = torch.utils.data.DataLoader(
    Photos(), 16, num_workers=os.cpu_count() // 2, pin_memory=True, multiprocessing_context="fork"
)
with ThreadPoolExecutor() as pool, torch.autocast("cuda", torch.bfloat16, enabled=precision == "fast"):
    for stems, batch in loader:
        output = model(batch.to("cuda", non_blocking=True, memory_format=torch.channels_last))
        if task == "classify":
            top = output.softmax(1).topk(5)
            print(*zip(stems, top.indices.tolist(), top.values.tolist(), strict=True), sep="\n")
            continue
        maps = output["out"] if task == "segment" else output.predicted_depth[:, None]
        maps = interpolate(maps, size, mode="bilinear")
        results = maps.argmax(1).byte() if task == "segment" else maps[:, 0].float()
        for stem, levels in zip(stems, results.cpu().numpy(), strict=True):
            pool.submit(save, stem, levels)
