"""The graphs of the prompted models: OWL-ViT's two towers, and SAM 2's encoder and decoder."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


class OwlImageTower(nn.Module):
    """Return each candidate's box, and the linear function that maps a text embedding to its logit."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        feature_map = self.model.image_embedder(image)[0]
        tokens, head = feature_map.flatten(1, 2), self.model.class_head
        scales = functional.elu(head.logit_scale(tokens)) + 1
        weights = functional.normalize(head.dense0(tokens), dim=-1) * scales
        return weights, head.logit_shift(tokens) * scales, self.model.box_predictor(tokens, feature_map)

    def build_prompt_network(self) -> nn.Module:
        return OwlTextTower(self.model)


class OwlTextTower(nn.Module):
    """Map padded token ids to unit embeddings. Attention is causal, so the padding needs no mask."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.clip = getattr(model, model.config.model_type)

    def generate_inputs(self, query_count: int) -> tuple[Tensor, ...]:
        config, generator = self.clip.config.text_config, torch.Generator().manual_seed(0)
        shape = query_count, config.max_position_embeddings
        return (torch.randperm(config.vocab_size, generator=generator)[: shape[0] * shape[1]].view(shape),)

    def forward(self, token_ids: Tensor) -> Tensor:
        pooled = self.clip.text_model(input_ids=token_ids).pooler_output
        return functional.normalize(self.clip.text_projection(pooled), dim=-1)


class SamEncoder(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        """Return the three feature maps. The library's method also transposes each of them twice."""
        model = self.model
        fine, medium, coarse = model.vision_encoder(image).fpn_hidden_states
        return (
            model.mask_decoder.conv_s0(fine),
            model.mask_decoder.conv_s1(medium),
            coarse + model.no_memory_embedding.view(1, -1, 1, 1),
        )

    def build_prompt_network(self) -> nn.Module:
        return SamDecoder(self.model)


class SamDecoder(nn.Module):
    """Return the logits and the predicted IoU of all four masks for one object's points."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        # The library would return the first mask or the other three. Its selection step is the only hook.
        model.mask_decoder.dynamic_multimask_via_stability = True
        model.mask_decoder._dynamic_multimask_via_stability = lambda masks, ious: (masks, ious)

    def generate_inputs(self, point_count: int) -> tuple[Tensor, ...]:
        model, generator = self.model, torch.Generator().manual_seed(0)
        decoder = model.mask_decoder
        channel_counts = decoder.conv_s0.out_channels, decoder.conv_s1.out_channels, decoder.hidden_size
        feature_maps = [
            torch.randn(1, channel_count, *size, generator=generator)
            for channel_count, size in zip(channel_counts, model.backbone_feature_sizes, strict=True)
        ]
        points = torch.rand(1, point_count, 2, generator=generator) * model.prompt_encoder.input_image_size
        return *feature_maps, points, torch.arange(1, point_count + 1)[None] % 4

    def forward(
        self, fine: Tensor, medium: Tensor, coarse: Tensor, points: Tensor, labels: Tensor
    ) -> tuple[Tensor, Tensor]:
        outputs = self.model(
            image_embeddings=[fine, medium, coarse],
            input_points=points[None],
            input_labels=labels[None],
            multimask_output=False,
        )
        return outputs.pred_masks[0], outputs.iou_scores[0]
