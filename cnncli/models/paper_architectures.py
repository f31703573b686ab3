"""The classic networks, in the layer notation, with the layer names of their papers."""


def _describe_vgg(*depths: int) -> str:
    layers = []
    for block, (depth, filters) in enumerate(zip(depths, (64, 128, 256, 512, 512), strict=True), 1):
        layers += [f"conv{block}_{n}=conv3-{filters}" for n in range(1, depth + 1)] + [f"pool{block}=pool2"]
    return " ".join([*layers, "fc6=fc4096 fc7=fc4096 fc8=fc1000"])


PAPER_ARCHITECTURES: dict[str, tuple[tuple[int, int, int], str]] = {
    "lenet5": ((32, 32, 1), "c1=conv5-6:p0 s2=pool2 c3=conv5-16:p0 s4=pool2 c5=fc120 f6=fc84 output=fc10"),
    # The single-tower AlexNet that torchvision has.
    "alexnet": (
        (224, 224, 3),
        "conv1=conv11-64:s4:p2 pool1=pool3:s2 conv2=conv5-192 pool2=pool3:s2 conv3=conv3-384 "
        "conv4=conv3-256 conv5=conv3-256 pool5=pool3:s2 fc6=fc4096 fc7=fc4096 fc8=fc1000",
    ),
    "vgg11": ((224, 224, 3), _describe_vgg(1, 1, 2, 2, 2)),
    "vgg13": ((224, 224, 3), _describe_vgg(2, 2, 2, 2, 2)),
    "vgg16": ((224, 224, 3), _describe_vgg(2, 2, 3, 3, 3)),
    "vgg19": ((224, 224, 3), _describe_vgg(2, 2, 4, 4, 4)),
}


def get_paper_layers(network: str) -> dict[str, str]:
    """Return each layer's notation, by layer name."""
    return dict(layer.split("=") for layer in PAPER_ARCHITECTURES[network][1].split())
