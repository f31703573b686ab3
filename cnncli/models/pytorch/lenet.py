"""LeNet-5 (LeCun et al., 1998) in its usual modern form, with ReLU and max pooling."""

from torch import nn

from cnncli.core.notation import parse_named_layers
from cnncli.models.pytorch.trained.layers import build_layers

LAYERS = "c1=conv5-6:p0 relu1=relu s2=pool2 c3=conv5-16:p0 relu3=relu s4=pool2 flatten=flatten"
DENSE_LAYERS = "c5=fc120 relu5=relu f6=fc84 relu6=relu"


def build_lenet5(class_count: int = 10) -> nn.Sequential:
    """Build LeNet-5 with the layer names that `cnn shapes lenet5` prints."""
    return build_layers(parse_named_layers(f"{LAYERS} {DENSE_LAYERS} output=fc{class_count}"), (32, 32, 1))
