"""`cnn shapes` and `cnn shape-calc`: the output sizes of layers."""

import os
import shutil
import sys
from dataclasses import replace
from typing import Annotated, cast

from typer import Argument, Option

from cnncli.cli.messages import print_status, set_verbosity
from cnncli.cli.options import Debug
from cnncli.core.choices import Format, TableFormat
from cnncli.core.errors import UsageError
from cnncli.core.parsing import parse_padding, parse_pair
from cnncli.core.text import strip_directories
from cnncli.models.paper_architectures import PAPER_ARCHITECTURES
from cnncli.models.sources.lookup import list_model_names

FIGURE_FORMATS = ("svg", "png", "pdf")
EXTENSIONS = {
    **{f".{format}": format for format in FIGURE_FORMATS},
    ".json": "json",
    ".csv": "csv",
    ".md": "markdown",
    ".txt": "table",
}


def shapes(
    network: Annotated[
        list[str],
        Argument(
            metavar="NETWORK",
            help="lenet5, alexnet, vgg11, vgg13, vgg16, vgg19; a name from torchvision or cnn models; "
            "timm:NAME; FILE.py:NAME; FILE.onnx; or layer notation, inline or in a text file.",
            autocompletion=lambda: list(dict.fromkeys([*PAPER_ARCHITECTURES, *list_model_names()])),
        ),
    ],
    input: Annotated[
        str | None, Option(metavar="HxWxC", help="The input's size.", show_default="the network's own")
    ] = None,
    depth: Annotated[
        int | None,
        Option(
            min=0, metavar="N", help="Fold blocks N levels down; 0 shows every layer.", show_default="to fit"
        ),
    ] = None,
    explain: Annotated[
        bool, Option("--explain", help="Add each layer's formulas, with their numbers.")
    ] = False,
    format: Annotated[TableFormat | None, Option(help="The output format.", show_default="table")] = None,
    json: Annotated[bool, Option("--json", help="The same as --format json.")] = False,
    output: Annotated[
        str,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Write it to .json, .csv, .md or .txt, or draw it as .svg, .png or .pdf.",
        ),
    ] = "-",
    debug: Debug = False,
) -> None:
    """The output size, parameters and MACs of every layer of a network.

    \b
    cnn shapes vgg16
    cnn shapes resnet50 --depth 3
    cnn shapes lenet5 --explain
    cnn shapes model.py:Net --input 32x32x3 -o net.svg
    cnn shapes conv3-64 conv3-64 pool2 gap fc10 --input 224x224x3

    \b
    convK-N    N filters of KxK, padded by (K - 1) x dilation / 2
    deconvK-N  a transposed convolution, not padded
    poolK      also maxpoolK and avgpoolK: stride K, not padded
    fcN        a dense layer with N outputs
    gap, bn, flatten, dropout, relu and other activations

    Add :sS, :pP, :dD, :gG or :nobias for stride, padding, dilation, groups or no bias: conv7-64:s2:p3.
    """
    from cnncli.core.notation import is_layer_notation
    from cnncli.io import files
    from cnncli.io.formats import OUTPUT_EXTENSIONS, TEXT_FORMATS, get_extension
    from cnncli.shapes.layers import ShapeMismatchError
    from cnncli.shapes.sources import find_source_file, parse_shape, summarize_network
    from cnncli.shapes.tables import render

    set_verbosity(quiet=False, debug=debug)
    output = files.resolve_output_path(output)
    requested_formats = {format, "json" if json else None, EXTENSIONS.get(get_extension(output))} - {None}
    if len(requested_formats) > 1:
        raise UsageError("--json, --format and the extension of -o disagree; give only one")
    if OUTPUT_EXTENSIONS.get(get_extension(output), "txt") not in (*TEXT_FORMATS, *FIGURE_FORMATS):
        raise UsageError(f"-o {output}: a network is drawn as .svg, .png or .pdf")
    if output != "-" and not requested_formats:
        raise UsageError(f"-o {output}: end it in one of {' '.join(EXTENSIONS)}, or add --format")
    output_format = next(filter(None, requested_formats), "table")
    # In layer notation, all arguments form one network. Otherwise each argument is a network.
    names = [" ".join(network)] if any(map(is_layer_notation, network)) else network
    if len(names) > 1 and output_format in (*FIGURE_FORMATS, "csv"):
        raise UsageError(f"{output_format} holds one network; name only one")
    if output_format in ("png", "pdf") and output == "-" and sys.stdout.isatty():
        raise UsageError(f"{output_format} is binary and stdout is a terminal; name a file with -o")
    if os.path.isfile(output):
        files.check_inputs_not_replaced([output], map(find_source_file, names))

    size = None if input is None else parse_shape(input)
    width = shutil.get_terminal_size((80, 24)).columns
    if size and len(size) == 3 and size[0] <= 3 and min(size[1:]) > 8:
        print_status(f"Note: --input is height x width x channels, so this has {size[2]} channels.")
    try:
        summaries = [summarize_network(name, size) for name in names]
        summaries = [replace(summary, name=strip_directories(summary.name)) for summary in summaries]
    except ShapeMismatchError as error:
        text_format = output_format if output == "-" and output_format not in FIGURE_FORMATS else "table"
        print(
            render(error.partial_summary, text_format, depth, explain, width, is_whole=False),
            end="",
            flush=True,
        )
        raise
    if output_format in FIGURE_FORMATS:
        from cnncli.pipeline.output import encode_page
        from cnncli.render.figures.network import build_network_figure

        page = build_network_figure(summaries[0], depth)
        files.write(output, encode_page(page, cast(Format, output_format)).data)
    else:
        texts = [render(summary, output_format, depth, explain, width) for summary in summaries]
        files.write(output, [("" if output_format == "json" else "\n").join(texts).encode()])
    if output != "-":
        print_status(f"wrote {output}")


def shape_calc(
    input: Annotated[str, Argument(metavar="HxWxC", help="The input's height, width and channels.")],
    kernel: Annotated[str, Option("--kernel", "-k", metavar="K", help="The window: 3, or 3x5.")],
    stride: Annotated[
        str | None, Option("--stride", "-s", metavar="S", show_default="1; K with --pool", help="The stride.")
    ] = None,
    padding: Annotated[
        str, Option("--padding", "-p", metavar="P", help="Cells on each side; or same, valid or full.")
    ] = "0",
    dilation: Annotated[str, Option(metavar="D", help="The distance between the kernel's cells.")] = "1",
    filters: Annotated[
        int | None, Option(min=1, metavar="N", show_default="C", help="Output channels.")
    ] = None,
    pool: Annotated[bool, Option("--pool", help="A pooling layer, not a convolution.")] = False,
    json: Annotated[bool, Option("--json", help="Print the layer as cnn shapes --json does.")] = False,
    debug: Debug = False,
) -> None:
    """Calculate one layer's output size and parameters, with formulas.

    \b
    cnn shape-calc 224x224x3 --kernel 3 --padding 1 --filters 64
    cnn shape-calc 55x55x96 --kernel 3 --stride 2 --pool
    """
    from cnncli.core.geometry import Window
    from cnncli.core.notation import LayerSpec
    from cnncli.shapes.layers import format_shape
    from cnncli.shapes.sequential import summarize_layers
    from cnncli.shapes.sources import parse_shape
    from cnncli.shapes.tables import format_formula_lines, render

    set_verbosity(quiet=False, debug=debug)
    if pool and filters:
        raise UsageError("a pooling layer keeps its channels, so --filters cannot be used with --pool")
    shape, size = parse_shape(input), parse_pair("--kernel", kernel)
    shape = (*shape, 1) if len(shape) == 2 else shape
    strides = parse_pair("--stride", stride or (kernel if pool else "1"))
    window = Window.from_options(size, strides, parse_pair("--dilation", dilation), parse_padding(padding))
    spec = LayerSpec("maxpool", 0, window) if pool else LayerSpec("conv", filters or shape[-1], window)
    summary = summarize_layers("layer", [replace(spec, name="the layer")], shape)
    layer = summary.layers[0]
    span = "span" if any(name == "span" for name, _ in layer.formulas) else "kernel"
    is_symmetric = all(slide.before == slide.after for slide in (window.rows, window.columns))
    padding_term = "2 x padding" if is_symmetric else "both paddings"
    formulas = [("size", f"floor((input + {padding_term} - {span}) / stride) + 1")]
    formulas += [line for line in layer.formulas if line[0] != "field"]
    formulas.append(("output", format_shape(layer.output)))
    print(render(summary, "json").rstrip() if json else "\n".join(format_formula_lines(tuple(formulas))))
    if layer.note:
        print_status(f"Note: the layer {layer.note}.")


COMMANDS = {"shapes": shapes, "shape-calc": shape_calc}
