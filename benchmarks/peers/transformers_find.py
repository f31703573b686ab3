"""Masks by word, with transformers' OWL-ViT and SAM 2.

Usage: OWL_DIRECTORY SAM_DIRECTORY WORDS INPUT OUTPUT.
"""

import sys
from pathlib import Path

import torch
from PIL import Image
from torchvision.ops import batched_nms
from transformers import OwlViTForObjectDetection, OwlViTProcessor, Sam2Model, Sam2Processor

owl_directory, sam_directory, words, source, destination = sys.argv[1:]
owl, owl_processor = (
    loader.from_pretrained(owl_directory) for loader in (OwlViTForObjectDetection, OwlViTProcessor)
)
sam, sam_processor = (loader.from_pretrained(sam_directory) for loader in (Sam2Model, Sam2Processor))
queries = [[f"a photo of a {word}" for word in words.split(",")]]
Path(destination).mkdir()
torch.set_grad_enabled(False)

for path in sorted(Path(source).glob("*.jpg")) if Path(source).is_dir() else [Path(source)]:
    photo = Image.open(path).convert("RGB")
    outputs = owl(**owl_processor(text=queries, images=photo, return_tensors="pt"))
    (objects,) = owl_processor.post_process_grounded_object_detection(outputs, 0.1, [photo.size[::-1]])
    kept = batched_nms(objects["boxes"], objects["scores"], objects["labels"], 0.4)
    ids = torch.zeros(photo.size[::-1], dtype=torch.uint8)
    if len(kept):
        inputs = sam_processor(
            images=photo, input_boxes=[objects["boxes"][kept].tolist()], return_tensors="pt"
        )
        logits = sam(**inputs, multimask_output=False).pred_masks
        (masks,) = sam_processor.post_process_masks(logits, inputs["original_sizes"])
        for mask, label in sorted(
            zip(masks, objects["labels"][kept], strict=True), key=lambda pair: -pair[0].sum()
        ):
            ids[mask[0]] = label + 1
    Image.fromarray(ids.numpy()).save(Path(destination, f"{path.stem}.png"))
