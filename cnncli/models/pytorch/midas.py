"""MiDaS v2.1 small (Ranftl et al., 2020). Attribute names are those of the published checkpoint."""

import timm
from torch import Tensor, nn
from torch.nn import functional

STAGE_CHANNELS = (32, 48, 136, 384)
FUSED_CHANNELS = (64, 128, 256, 512)


def _build_conv3(in_channels: int, out_channels: int, bias: bool = True) -> nn.Conv2d:
    return nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=bias)


class Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = _build_conv3(channels, channels), _build_conv3(channels, channels)

    def forward(self, features: Tensor) -> Tensor:
        residual: Tensor = self.conv2(self.conv1(features.relu()).relu())
        return features + residual


class Fusion(nn.Module):
    """Add one encoder stage to the fused coarser stages, and upsample by 2."""

    def __init__(self, channels: int, out_channels: int) -> None:
        super().__init__()
        self.resConfUnit1, self.resConfUnit2 = Residual(channels), Residual(channels)
        self.out_conv = nn.Conv2d(channels, out_channels, 1)

    def forward(self, stage: Tensor, coarser: Tensor | None) -> Tensor:
        fused = self.resConfUnit2(stage if coarser is None else coarser + self.resConfUnit1(stage))
        # A 1x1 convolution commutes with upsampling, and costs a quarter as much before it.
        return functional.interpolate(
            self.out_conv(fused), scale_factor=2, mode="bilinear", align_corners=True
        )


class MidasSmall(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        encoder = timm.create_model("tf_efficientnet_lite3")
        stem = [encoder.conv_stem, encoder.bn1, nn.Identity()]  # timm's bn1 includes the activation
        blocks = encoder.blocks
        stages = (stem + list(blocks[:2]), blocks[2:3], blocks[3:5], blocks[5:7])
        self.pretrained = nn.ModuleDict(
            {f"layer{n}": nn.Sequential(*stage) for n, stage in enumerate(stages, 1)}
        )

        self.scratch = nn.ModuleDict()
        for n, (in_channels, channels) in enumerate(zip(STAGE_CHANNELS, FUSED_CHANNELS, strict=True), 1):
            self.scratch[f"layer{n}_rn"] = _build_conv3(in_channels, channels, bias=False)
            self.scratch[f"refinenet{n}"] = Fusion(channels, max(channels // 2, FUSED_CHANNELS[0]))
        self.scratch["output_conv"] = nn.Sequential(
            _build_conv3(64, 32),
            nn.Upsample(scale_factor=2, mode="bilinear", align_corners=False),
            _build_conv3(32, 32),
            nn.ReLU(),
            nn.Conv2d(32, 1, 1),
            nn.ReLU(),
        )

    def forward(self, image: Tensor) -> Tensor:
        stages = [image]
        for layer in self.pretrained.values():
            stages.append(layer(stages[-1]))
        fused = None
        for n in (4, 3, 2, 1):
            fused = self.scratch[f"refinenet{n}"](self.scratch[f"layer{n}_rn"](stages[n]), fused)
        depth: Tensor = self.scratch["output_conv"](fused)
        return depth
