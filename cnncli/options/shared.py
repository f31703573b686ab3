"""The options common to all image commands. They apply to a whole chain."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

from cnncli.core import limits
from cnncli.core.choices import BuiltinColormap, Format, Markup, View
from cnncli.options.record import Options, option

OUTPUT, MANY, RUN = "Output", "Many inputs", "Run"
# On a stage before the last, these go with its --save.
VIEW_OPTIONS = {
    "background": ("cutout", "crops"),
    "trim": ("cutout",),
    "invert": ("blur",),
    "margin": ("crops",),
}
STYLE_OPTIONS = ("format", "range", "cmap", "bits", "view", "audio", *VIEW_OPTIONS)


@dataclass(kw_only=True, repr=False, eq=False)
class RunOptions(Options):
    """The options of both the command line and `cnncli.run`."""

    output: str | None = option(
        None,
        "A file, a directory, or - for stdout.",
        "PATH",
        flags=("--output", "-o"),
        panel=OUTPUT,
        scope="run",
    )
    format: Literal[Format, Markup] | None = option(None, "The output format.", "FORMAT", panel=OUTPUT)
    range: str | None = option(
        None, "The color scale's minimum and maximum.", "LO:HI", separator=":", panel=OUTPUT
    )
    cmap: str | None = option(
        None,
        "The colormap: gray, red-green, blue-red, or Matplotlib's, such as Greys, viridis or RdYlGn_r.",
        "NAME",
        complete=lambda: list(get_args(BuiltinColormap)),
        panel=OUTPUT,
    )
    bits: Literal["8", "16"] | None = option(
        None, "16 writes 16-bit gray, as png or pnm. Metres become millimetres.", panel=OUTPUT
    )
    view: View | None = option(None, "The visualization of the result.", panel=OUTPUT)
    background: str | None = option(
        None, "For a cutout or crops: a color in place of transparency.", "COLOR", separator=",", panel=OUTPUT
    )
    trim: bool = option(False, "Crop a cutout to its objects.", panel=OUTPUT)
    invert: bool = option(False, "Blur everything but the objects.", panel=OUTPUT)
    margin: str | None = option(
        None, "Widen crops on each side, by this much of their size.", "PERCENT", panel=OUTPUT
    )
    force: bool = option(
        False, "Overwrite files even if edited, or not from these inputs.", panel=OUTPUT, scope="run"
    )
    audio: bool = option(False, "Copy a video's audio.", panel=OUTPUT)
    fps: str | None = option(
        None,
        "The frame rate of a directory, a stream or pages.",
        "RATE",
        default_text="their own, or 25",
        panel=OUTPUT,
    )
    every: int | None = option(
        None, "Take every Nth frame of a video or a stream.", "N", minimum=1, panel=OUTPUT
    )
    files_from: str | None = option(
        None, "Read the input paths, one per line; - is stdin.", "FILE", panel=MANY, scope="run"
    )
    null: bool = option(
        False, "Those paths are separated by NUL bytes.", flags=("--null", "-0"), panel=MANY, scope="run"
    )
    resume: bool = option(False, "Skip outputs that are already up to date.", panel=MANY, scope="run")
    shard: str | None = option(
        None, "Process only shard I of N, counting from 0.", "I/N", separator="/", panel=MANY, scope="run"
    )
    cluster: str | None = option(
        None, "Run on this Dask scheduler's workers.", "ADDRESS", panel=MANY, scope="run"
    )
    input_range: str | None = option(
        None, "The input values that map to black and white.", "LO:HI", separator=":", panel=RUN
    )
    jobs: int | None = option(
        None,
        "The number of cores to use.",
        "N",
        flags=("--jobs", "-j"),
        minimum=1,
        default_text="all",
        panel=RUN,
        scope="run",
    )
    max_pixels: int = option(limits.PIXELS, "Reject larger images.", "N", minimum=1, panel=RUN, scope="run")


@dataclass(kw_only=True, repr=False, eq=False)
class TerminalOptions(Options):
    """The options of the command line only."""

    json: bool = option(
        False, "Print a JSON line for each input, or for each frame of a model.", panel=OUTPUT
    )
    no_preview: bool = option(False, "Do not show a single result in the terminal.", panel=OUTPUT)
    quiet: bool = option(False, "Print only errors.", flags=("--quiet", "-q"), panel=RUN)
    debug: bool = option(False, "Show the traceback of an error.", panel=RUN)


def serialize_option(name: str, value: Any) -> Any:
    """Return the Python `value` of a `RunOptions` field in its command-line form."""
    return RunOptions.get_fields()[name].serialize(value)
