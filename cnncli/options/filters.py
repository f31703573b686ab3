"""The options and help of the filter commands."""

from dataclasses import dataclass
from typing import Any

from cnncli.core.choices import Activation, Border, Direction, EdgeMethod, Operator, Pair, PoolMode
from cnncli.options.record import REQUIRED, StageOptions, option

OPERATOR_HELP = "The derivative kernel. Each is scaled so that a step edge of height h has a response of h."
EXPLAIN_HELP = (
    "Show how this output cell is computed, counting from 0. -o draws it as .png, .svg or .pdf; "
    "--format markdown or latex prints it as markup."
)
BORDER_HELP = "The border mode, for pixels outside the image. Left of 'a b c' they are 0, a, b or c."


def list_kernel_names() -> list[str]:
    from cnncli.filters.kernels import KERNELS

    return list(KERNELS)


@dataclass(kw_only=True, repr=False, eq=False)
class GradientMagnitudeOptions(StageOptions):
    """The gradient magnitude of the grayscale image.

    \b
    cnn gradient-magnitude photo.jpg
    cnn gradient-magnitude photos/ -o out/ --sigma 2
    cnn gradient-magnitude photo.jpg --range 0:100

    The value is sqrt(dx^2 + dy^2), drawn from black at 0 to white at its maximum.
    """

    operator: Operator = option("sobel", OPERATOR_HELP)
    sigma: float = option(0, "The standard deviation of a Gaussian blur that is applied first.", "PIXELS")
    border: Border = option("edge", BORDER_HELP)


@dataclass(kw_only=True, repr=False, eq=False)
class SobelOptions(GradientMagnitudeOptions):
    """Sobel filter: the signed derivative of the grayscale image.

    \b
    cnn sobel photo.jpg                     writes photo.sobel.png
    cnn sobel photo.jpg --axis y -o dy.npy  the exact numbers
    cnn sobel matrix.txt --explain 1,1      how one of them is computed
    echo "3 3 5 5 2 2" | cnn sobel          prints 0 2 2 -3 -3 0

    Drawn with red for negative, yellow for zero and green for positive.
    """

    axis: Direction = option("x", "x: positive where the image gets brighter to the right. y: downwards.")
    explain: str | None = option(None, EXPLAIN_HELP, "ROW,COL", scope="run")


@dataclass(kw_only=True, repr=False, eq=False)
class EdgesOptions(StageOptions):
    """Edge detection: a binary edge map, white on black.

    \b
    cnn edges photo.jpg                 writes photo.edges.png
    cnn edges photos/ -o edges/         a directory, on all cores
    cnn edges photo.jpg --detail 0.8    more edges
    cnn edges photo.jpg --threshold 50  a threshold on the gradient
    ffmpeg -i in.mp4 -f image2pipe -c:v ppm - | cnn edges | ffmpeg -framerate 30 -i - out.mp4

    A photo goes through a small network that ignores texture and needs no download. Text and line art use
    the Canny detector, which --sigma, --low and --high also select; omitted values are estimated per image.
    """

    method: EdgeMethod | None = option(
        None, "A small neural network, or the Canny detector.", default_text="learned for photos"
    )
    detail: float | None = option(None, "The learned detector's sensitivity.", "0..1", default_text="0.5")
    soft: bool = option(False, "Output each pixel's edge probability instead of thin edges.")
    sigma: float | None = option(
        None, "Canny's Gaussian blur. A larger one keeps only coarser edges.", "PIXELS"
    )
    low: float | None = option(None, "Canny's low hysteresis threshold: an edge continues above it.", "T")
    high: float | None = option(None, "Canny's high hysteresis threshold: an edge starts above it.", "T")
    threshold: float | None = option(None, "Mark every pixel whose gradient magnitude is above this.", "T")
    operator: Operator | None = option(None, f"With --threshold. {OPERATOR_HELP}", default_text="sobel")
    border: Border | None = option(None, f"With --threshold. {BORDER_HELP}", default_text="edge")


@dataclass(kw_only=True, repr=False, eq=False)
class WindowOptions(StageOptions):
    heading = "Kernels and pooling"

    gray: bool = option(False, "Filter the grayscale image, not each color channel.")
    explain: str | None = option(None, EXPLAIN_HELP, "ROW,COL", scope="run")


@dataclass(kw_only=True, repr=False, eq=False)
class CorrelateOptions(WindowOptions):
    """Cross-correlation: apply a kernel as written, as a CNN's layer does.

    \b
    cnn correlate photo.jpg -k sharpen
    cnn correlate photo.jpg -k "-1 0 1" --gray -o dx.npy
    cnn correlate photo.jpg -k layer.npy --activation relu --stride 2
    cnn correlate photo.jpg -k lenet5:c1 --gray --view figure
    cnn correlate matrix.txt -k laplacian --explain 1,1 -o example.pdf

    Weights are used as given, and results keep their sign. cnn convolve flips the kernel first.
    """

    kernel: Any = option(
        REQUIRED,
        'A name (see cnn kernels), numbers such as "1 2; 3 4", a text, JSON or .npy file, or MODEL:LAYER for '
        "learned weights and bias. A 4-D kernel, N x C x kh x kw, is a layer with N output channels.",
        "KERNEL",
        flags=("--kernel", "-k"),
        complete=list_kernel_names,
    )
    padding: str | Pair = option(
        "same",
        "The padding on each side, in pixels.",
        "same|valid|full|N",
        flags=("--padding", "-p"),
        separator="x",
    )
    border: Border = option("zero", BORDER_HELP)
    stride: str | Pair = option(1, "The step between windows.", "N", flags=("--stride", "-s"), separator="x")
    dilation: str | Pair = option(1, "The spacing of kernel elements (atrous rate).", "N", separator="x")
    bias: Any = option(0, "Added to each sum; for a layer, B or B1,B2,...", "B", separator=",")
    activation: Activation = option(
        "none", "The activation function, applied last. step is 1 above 0, else 0."
    )
    normalize: bool = option(False, "Divide the kernel by its sum.")


class ConvolveOptions(CorrelateOptions):
    """Convolution: apply a kernel flipped by 180 degrees, as in mathematics.

    \b
    cnn convolve photo.jpg -k gaussian:3 --border edge
    cnn convolve matrix.txt -k "-1 -2 -3; 0 0 0; 1 2 3"
    cnn convolve matrix.txt -k kernel.txt --explain 0,1
    echo "1 2 3; 4 5 6" | cnn convolve -k "1 0; 0 -1" --padding valid

    Weights are used as given, and results keep their sign. cnn correlate does not flip the kernel.
    """


@dataclass(kw_only=True, repr=False, eq=False)
class PoolOptions(WindowOptions):
    """Pooling: the maximum, average or sum of each window.

    \b
    cnn pool photo.jpg --mode avg --window 4
    cnn pool matrix.txt --explain 0,0
    cnn sobel photo.jpg then pool -o pooled.png
    """

    mode: PoolMode = option("max", "avg counts padding as zeros; max ignores it.")
    window: str | Pair = option(
        2, "The kernel size: N, or ROWSxCOLUMNS.", "N", flags=("--window", "-k"), separator="x"
    )
    stride: str | Pair | None = option(
        None,
        "The step between windows.",
        "N",
        flags=("--stride", "-s"),
        default_text="the window",
        separator="x",
    )
    padding: str | Pair = option(
        0, "The padding on each side, in pixels; or same.", "N", flags=("--padding", "-p"), separator="x"
    )


COMMANDS: dict[str, type[StageOptions]] = {
    "sobel": SobelOptions,
    "gradient-magnitude": GradientMagnitudeOptions,
    "edges": EdgesOptions,
    "convolve": ConvolveOptions,
    "correlate": CorrelateOptions,
    "pool": PoolOptions,
}
