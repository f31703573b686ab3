"""`cnn kernels`: the named kernels, and those that a network has learned."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from cnncli.cli.messages import print_status, set_verbosity
from cnncli.cli.options import Debug, Quiet
from cnncli.core.errors import UsageError
from cnncli.core.text import format_number, strip_directories
from cnncli.options.filters import list_kernel_names

if TYPE_CHECKING:
    from cnncli.core.strips import Array


def kernels(
    name: Annotated[
        str | None,
        Argument(metavar="NAME", help="A named kernel, or MODEL:LAYER.", autocompletion=list_kernel_names),
    ] = None,
    output: Annotated[
        str,
        Option(
            "--output", "-o", metavar="FILE", help="Draw it as .png, .svg or .pdf, or write .npy or .txt."
        ),
    ] = "-",
    cmap: Annotated[str | None, Option(metavar="NAME", help="The colormap of the figure.")] = None,
    quiet: Quiet = False,
    debug: Debug = False,
) -> None:
    """List the named kernels, or print or draw one.

    \b
    cnn kernels
    cnn kernels sobel-x
    cnn kernels gaussian:0.5 > mine.txt
    cnn kernels vgg16:conv1_1 -o kernels.png    that layer's learned kernels, in color
    """
    from cnncli.filters.kernels import KERNELS, get_named_kernel, is_layer_name
    from cnncli.io import files
    from cnncli.io.formats import FIGURE_EXTENSIONS, resolve_format

    set_verbosity(quiet, debug)
    output = files.resolve_output_path(output)
    format = resolve_format(output, None, {**FIGURE_EXTENSIONS, ".npy": "npy", ".txt": "txt"}, "txt")
    if name is None:
        if output != files.STANDARD_STREAM:
            raise UsageError("-o needs a kernel's name; 'cnn kernels' lists them")
        for stem, kernel in KERNELS.items():
            usage = f"{stem}[:{kernel.parameter}]" if kernel.parameter else stem
            default = f" ({kernel.parameter} is {kernel.default:g} by default)" if kernel.parameter else ""
            print(f"{usage:<18}{kernel.purpose}{default}")
        return

    learned = None
    if is_layer_name(name):
        from cnncli.models.learned_kernels import load_learned_kernel

        learned = load_learned_kernel(name)
    weights = learned.weights if learned else get_named_kernel(name)
    if format == "txt":
        lines = _format_layer_lines(weights, learned.bias) if learned else _format_lines(weights)
        files.write(output, (f"{line}\n".encode() for line in lines))
    else:
        array = learned.dense if learned and format == "npy" else weights
        files.write(output, _encode_kernel(name, array, format, cmap))
    if output != files.STANDARD_STREAM:
        omits_bias = format == "npy" and learned and learned.bias.any()
        print_status(f"wrote {output}, without the layer's bias" if omits_bias else f"wrote {output}")
    if learned and learned.options:
        print_status(f"in its network, this layer has {learned.options}")


def _encode_kernel(name: str, weights: "Array", format: Any, cmap: str | None) -> Iterable[bytes]:
    from cnncli.core.strips import Strips
    from cnncli.io.arrays import npy
    from cnncli.pipeline.output import encode_page
    from cnncli.render.palettes import resolve_colormap

    if format == "npy":
        return npy.encode(Strips.from_array(weights), None)
    from cnncli.render.figures.kernels import build_kernel_figure

    page = build_kernel_figure(strip_directories(name), weights, cmap and resolve_colormap(cmap))
    chunks: Iterable[bytes] = encode_page(page, format).data
    return chunks


def _format_layer_lines(weights: "Array", bias: "Array") -> Iterator[str]:
    for index, filter_weights in enumerate(weights):
        for channel, kernel in enumerate(filter_weights):
            bias_text = "" if channel else f"; its bias is {format_number(bias[index])}"
            yield f"filter {index}, channel {channel}{bias_text}"
            yield from _format_lines(kernel)
            yield ""


def _format_lines(kernel: "Array") -> Iterator[str]:
    cells = [[format_number(weight) for weight in row] for row in kernel]
    width = max(len(cell) for row in cells for cell in row)
    return (" ".join(cell.rjust(width) for cell in row) for row in cells)


COMMANDS = {"kernels": kernels}
