"""Untrained weights for comparing two implementations of a network. Usage: NAME FILE_OR_DIRECTORY."""

import sys
from pathlib import Path

import torch
import torchvision
import transformers
from PIL import Image

PHOTO = Path(__file__).parents[1] / "samples" / "coffee.jpg"
# Settings of the small detectors.
NAMES = ["=cat", "dog", "tea cup"]
SMALL = {"d_model": 32, "decoder_layers": 2, "decoder_ffn_dim": 32, "encoder_ffn_dim": 32, "num_queries": 12}
REAL_TIME = {"encoder_hidden_dim": 32, "decoder_in_channels": [32] * 3, "num_denoising": 0}
STAGES = ["stage2", "stage3", "stage4"]


def build_torchvision_segmenter(name):
    torch.manual_seed(0)
    extra = {} if name.startswith("lraspp") else {"aux_loss": True}
    return calibrate_batch_norm(
        torchvision.models.get_model(name, weights=None, weights_backbone=None, **extra)
    )


def calibrate_batch_norm(model, size=(240, 160)):
    """Fit the batch norms to a photo, so that a random model's masks have many classes."""
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = None
        if hasattr(module, "bn3"):  # small residual branches, as after training
            torch.nn.init.constant_(module.bn3.weight, 0.2)
    photo = torchvision.transforms.functional.to_tensor(Image.open(PHOTO).resize(size)) * 4 - 2
    with torch.no_grad():
        model(torch.stack([photo, photo.flip(0, 1) / 2]))
    return model.eval()


def build_upernet():
    """Build the catalog's architecture with fewer blocks and channels."""
    torch.manual_seed(0)
    widths, depths = [16, 32, 48, 64], [1, 1, 2, 1]
    stages = [f"stage{n}" for n in (1, 2, 3, 4)]
    backbone = transformers.ConvNextConfig(hidden_sizes=widths, depths=depths, out_features=stages)
    config = transformers.UperNetConfig(
        backbone_config=backbone, num_labels=150, auxiliary_in_channels=widths[2], hidden_size=256
    )
    return calibrate_batch_norm(transformers.UperNetForSemanticSegmentation(config))


def build_small_dpt(**settings):
    torch.manual_seed(0)
    widths = {"neck_hidden_sizes": [8, 16, 32, 32], "fusion_hidden_size": 16, "initializer_range": 0.1}
    defaults = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 64, "num_hidden_layers": 4}
    defaults |= {"image_size": 96, "backbone_out_indices": [0, 1, 2, 3]}
    model = transformers.DPTForDepthEstimation(transformers.DPTConfig(**widths, **(settings or defaults)))
    torch.nn.init.constant_(model.head.head[-2].bias, 3)  # so that the last ReLU's output is nonzero
    return model.eval().requires_grad_(False)


def save_small_detector(family, directory):
    torch.manual_seed(0)
    options = SMALL | {"id2label": dict(enumerate(NAMES))}
    resnet = {"embedding_size": 8, "hidden_sizes": [8, 16, 24, 32], "depths": [1] * 4}
    processor = transformers.RTDetrImageProcessor(size={"height": 128, "width": 128})
    if family == "Detr":
        backbone = transformers.ResNetConfig(**resnet, out_features=["stage4"])
        options |= {"encoder_layers": 1, "init_std": 0.3}
        processor = transformers.DetrImageProcessor(size={"shortest_edge": 96, "longest_edge": 160})
    elif family == "DFine":
        backbone = transformers.HGNetV2Config(
            stem_channels=[3, 8, 8],
            stage_in_channels=[8, 8, 16, 24],
            stage_mid_channels=[8] * 4,
            stage_out_channels=resnet["hidden_sizes"],
            hidden_sizes=resnet["hidden_sizes"],
            stage_num_blocks=[1] * 4,
            stage_numb_of_layers=[1] * 4,
            out_features=STAGES,
        )
        options |= REAL_TIME | {"encoder_in_channels": [16, 24, 32]}
    else:
        backbone = transformers.RTDetrResNetConfig(**resnet, out_features=STAGES)
        options |= REAL_TIME | {"encoder_in_channels": [16, 24, 32]}
    config = getattr(transformers, f"{family}Config")(backbone_config=backbone, **options)
    model = getattr(transformers, f"{family}ForObjectDetection")(config)
    with torch.no_grad():  # with the default initialization, all queries have the same output
        for weights in model.parameters():
            if weights.ndim > 1:
                weights.normal_(0, weights[0].numel() ** -0.5)
        if family == "Detr":
            model.model.query_position_embeddings.weight.normal_(0, 3)
        for module in model.modules():
            if type(module).__name__.endswith("BatchNorm2d"):
                module.running_var.fill_(0.5)
    model.save_pretrained(directory)
    processor.save_pretrained(directory)
    return directory


def build_depth_anything():
    from cnncli.models.pytorch.adapters.transformers import build_architecture
    from cnncli.models.sources.lookup import find_model

    return build_architecture(find_model("depth-anything-v2-small"))


if __name__ == "__main__":
    name, path = sys.argv[1:]
    if name == "depth_anything":
        build_depth_anything().save_pretrained(path)
    elif name == "midas_small":
        from cnncli.models.pytorch.midas import MidasSmall

        torch.save(MidasSmall().state_dict(), path)
    elif name == "resnet50":
        import timm

        torch.save(calibrate_batch_norm(timm.create_model(name)).state_dict(), path)
    else:
        torch.save(build_torchvision_segmenter(name).state_dict(), path)
