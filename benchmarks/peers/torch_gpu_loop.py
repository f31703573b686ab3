"""The plain PyTorch loop over a directory, on a GPU, with its defaults. Usage: TASK WEIGHTS INPUT OUTPUT."""

import sys
from pathlib import Path

import torch
from PIL import Image
from torch.nn.functional import interpolate

task, weights, source, destination = sys.argv[1:]
photos = ((path, Image.open(path).convert("RGB")) for path in sorted(Path(source).glob("*.jpg")))
Path(destination).mkdir()
torch.set_grad_enabled(False)

if task == "classify":
    import timm

    model = timm.create_model("resnet50.a1_in1k").eval().cuda()
    model.load_state_dict(torch.load(weights))
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    for path, photo in photos:
        top = model(transform(photo)[None].cuda())[0].softmax(0).topk(5)
        print(path, top.indices.tolist(), top.values.tolist())
elif task == "segment":
    from torchvision.models.segmentation import DeepLabV3_ResNet50_Weights, deeplabv3_resnet50

    model = deeplabv3_resnet50(weights=None, weights_backbone=None, aux_loss=True).eval().cuda()
    model.load_state_dict(torch.load(weights))
    transform = DeepLabV3_ResNet50_Weights.DEFAULT.transforms()
    for path, photo in photos:
        logits = interpolate(model(transform(photo)[None].cuda())["out"], photo.size[::-1], mode="bilinear")
        Image.fromarray(logits[0].argmax(0).byte().cpu().numpy()).save(Path(destination, f"{path.stem}.png"))
else:
    import cv2
    from transformers import AutoModelForDepthEstimation, DPTImageProcessor

    model = AutoModelForDepthEstimation.from_pretrained(weights).cuda()
    processor = DPTImageProcessor(size=518, keep_aspect_ratio=True, ensure_multiple_of=14)
    for path, photo in photos:
        coarse = model(**processor(photo, return_tensors="pt").to("cuda")).predicted_depth
        depth = interpolate(coarse[None], photo.size[::-1], mode="bilinear", align_corners=True)[0, 0]
        levels = cv2.normalize(depth.cpu().numpy(), None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
        cv2.imwrite(f"{destination}/{path.stem}.png", cv2.applyColorMap(levels, cv2.COLORMAP_INFERNO))
