"""DINOv2 as a source of features, in a form that can be traced for images of any size."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

TAPS = 3  # the number of layers whose features are returned


class Tokens(nn.Module):
    """Return N x (1 + patches) x features: the class token, and then the patches in row-major order.

    The features of three layers are concatenated in layer order. The early one preserves thin structures.
    """

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.whole = network
        depth = network.config.num_hidden_layers
        self.output_depths = (depth // 4, 3 * depth // 4, depth)

    def forward(self, image: Tensor) -> Tensor:
        embeddings = self.whole.embeddings
        patches = embeddings.patch_embeddings.projection(image)
        patches = patches.flatten(2).transpose(1, 2) + self._interpolate_positions(*patches.shape[2:])
        class_token = embeddings.cls_token + embeddings.position_embeddings[:, :1]
        states = [torch.cat([class_token.expand(image.shape[0], -1, -1), patches], dim=1)]
        for layer in self.whole.encoder.layer:
            states.append(layer(states[-1]))
        return torch.cat([self.whole.layernorm(states[depth]) for depth in self.output_depths], dim=2)

    def _interpolate_positions(self, rows: int, columns: int) -> Tensor:
        """Return the position embeddings, resized bicubically to `rows` x `columns`, as patches x features.

        It uses two matrix products, because OpenVINO takes ten seconds to resize a constant of this size.
        """
        table = self.whole.embeddings.position_embeddings[0, 1:]
        side = self.whole.config.image_size // self.whole.config.patch_size
        identity = torch.eye(side, device=table.device)[None, None]
        row_weights = functional.interpolate(identity, (rows, side), mode="bicubic")[0, 0]
        column_weights = functional.interpolate(identity, (columns, side), mode="bicubic")[0, 0]
        resized_rows = (row_weights @ table.reshape(side, -1)).reshape(-1, side, table.shape[1])
        positions: Tensor = column_weights @ resized_rows
        return positions.flatten(0, 1)
