"""Fitting and evaluating a sequence of layers on 8-bit images."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cnncli.core.strips import Array
from cnncli.models.preprocessing.config import PreprocessConfig
from cnncli.training.loop import Trainer


class ImageClassifier:
    def __init__(self, module: nn.Sequential, config: PreprocessConfig, device: str) -> None:
        for layer in module:
            if isinstance(
                layer, nn.Conv2d
            ):  # PyTorch's default is too small for a deep network to start learning
                nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
        layers = list(module.to(device, memory_format=torch.channels_last))  # type: ignore[call-overload]
        if isinstance(layers[-1], nn.Softmax):  # the loss includes it
            layers.pop()
        # A ReLU commutes with max pooling, after which it has less to do.
        for index in range(len(layers) - 1):
            if isinstance(layers[index], nn.ReLU) and isinstance(layers[index + 1], nn.MaxPool2d):
                layers[index], layers[index + 1] = layers[index + 1], layers[index]
        self._network = nn.Sequential(*layers, nn.Flatten())
        self._normalize = create_normalizer(config, device)
        self._device = device

    def fit_epoch(
        self, trainer: Trainer, pixels: Array, class_ids: Array, batches: Sequence[Array], title: str
    ) -> dict[str, float]:
        """`batches` are indices into `pixels` and `class_ids`. Return the mean loss and accuracy."""
        correct_count = torch.zeros((), device=self._device)

        def compute_loss(indices: Array) -> Tensor:
            logits = self._network(self._normalize(pixels[indices]))
            true_ids = torch.from_numpy(class_ids[indices]).to(self._device)
            correct_count.add_((logits.argmax(dim=1) == true_ids).sum())
            return functional.cross_entropy(logits, true_ids)

        self._network.train()
        loss = trainer.run_steps(batches, compute_loss, title, len(batches))
        return {"loss": loss, "accuracy": correct_count.item() / sum(map(len, batches))}

    def compute_logits(self, pixels: Array, indices: Array, batch_size: int) -> Tensor:
        self._network.eval()
        batches = np.split(indices, range(batch_size, len(indices), batch_size))
        with torch.no_grad():
            return torch.cat([self._network(self._normalize(pixels[batch])).cpu() for batch in batches])


def create_normalizer(config: PreprocessConfig, device: str) -> Callable[[Array], Tensor]:
    """Return a function from N x height x width x channels in bytes to a network's input on `device`."""
    channel_count = config.get_tensor_shape(config.size)[1]
    mean, std = (
        255 * torch.tensor(values[:channel_count], device=device) for values in (config.mean, config.std)
    )
    return lambda pixels: ((torch.from_numpy(pixels).to(device) - mean) / std).permute(0, 3, 1, 2)
