"""The fast guided filter of He and Sun (2015), in operations that every ONNX runtime has."""

import torch
from torch import Tensor
from torch.nn import functional

RADIUS = 2  # in pixels of the small maps
EPSILON = 0.002  # a variance of normalized color, below which there is no edge to follow


def apply_guided_filter(maps: Tensor, small_guide: Tensor, guide: Tensor) -> Tensor:
    """Upsample `maps` to the size of an RGB `guide`, aligning their edges with the guide's.

    Around each pixel, a map is modelled as a linear function of the color. That function is fitted on
    `small_guide`, which has the size of `maps`, and applied to `guide`.
    """
    channels = small_guide.split(1, dim=1)  # type: ignore[no-untyped-call]
    mean_maps = _compute_local_mean(maps)
    mean_color = _compute_local_mean(small_guide)
    means = mean_color.split(1, dim=1)  # type: ignore[no-untyped-call]
    covariances = [
        _compute_local_mean(channel * maps) - mean * mean_maps
        for channel, mean in zip(channels, means, strict=True)
    ]
    ridge = EPSILON * torch.eye(3, device=guide.device).reshape(3, 1, 3, 1, 1)
    rows = [
        _compute_local_mean(channels[i] * small_guide) - means[i] * mean_color + ridge[i] for i in range(3)
    ]
    # A 3x3 matrix's inverse is the cross products of its rows, over its determinant.
    cofactors = [_compute_cross_product(rows[(i + 1) % 3], rows[(i + 2) % 3]) for i in range(3)]
    determinant = (rows[0] * cofactors[0]).sum(dim=1, keepdim=True)
    inverse = [(cofactor / determinant).split(1, dim=1) for cofactor in cofactors]
    slopes = [row[0] * covariances[0] + row[1] * covariances[1] + row[2] * covariances[2] for row in inverse]
    offset = mean_maps - slopes[0] * means[0] - slopes[1] * means[1] - slopes[2] * means[2]

    def upsample(values: Tensor) -> Tensor:
        return functional.interpolate(_compute_local_mean(values), guide.shape[2:], mode="bilinear")

    result = upsample(offset)
    for index, slope in enumerate(slopes):
        result = result + upsample(slope) * guide[:, index : index + 1]
    return result


def _compute_local_mean(values: Tensor) -> Tensor:
    return functional.avg_pool2d(values, 2 * RADIUS + 1, 1, RADIUS, count_include_pad=False)


def _compute_cross_product(first: Tensor, second: Tensor) -> Tensor:
    following, preceding = [1, 2, 0], [2, 0, 1]
    return first[:, following] * second[:, preceding] - first[:, preceding] * second[:, following]
