"""Loading an `image` argument (a path, a Pillow image, an array or a result), and applying a command."""

import inspect
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from numpy.typing import ArrayLike

from cnncli.api.results import Drawable, Provenance, ResultArray
from cnncli.core.errors import InputError
from cnncli.core.frame import Frame
from cnncli.core.parsing import parse_range
from cnncli.core.ranges import Range
from cnncli.core.values import InputLocation, Raster
from cnncli.io.arrays.conversion import to_raster
from cnncli.io.formats import SNIFF_BYTES, detect_family
from cnncli.io.read import Reader, apply_input_range
from cnncli.operations.base import Operation, build_operation
from cnncli.options import COMMANDS
from cnncli.options.record import Options
from cnncli.options.shared import serialize_option
from cnncli.render.views import render_view

if TYPE_CHECKING:
    from PIL import Image

ImageLike: TypeAlias = "str | os.PathLike[str] | Image.Image | Drawable | ArrayLike"
InputRange: TypeAlias = tuple[float, float] | None
Function = TypeVar("Function", bound=Callable[..., Any])

INPUT_HELP = """image: A path, a Pillow image, an array of height x width [x channels], or a result.
        input_range: The input's black and white levels, in its own units. Estimated by default."""


def read_image(
    path: str | os.PathLike[str], *, grey: bool = False, input_range: InputRange = None
) -> ResultArray:
    """Read a file as the array that the filters receive.

    An image is rotated upright and composited over white; 8-bit and 16-bit samples are scaled to 0..255.
    A file that cnn wrote is decoded to its original values, such as class ids or signed numbers.

    Args:
        path: An image, an .npy array, a text matrix, or a video, of which the first frame is read.
        grey: Convert to grayscale: 0.299 R + 0.587 G + 0.114 B.
        input_range: The black and white levels, in the file's units, for functions that receive the result.

    Returns:
        Height x width [x channels].
    """
    provenance = open_image(path, grey, input_range)
    return ResultArray.from_values(provenance.frame.image.values.to_array().copy(), provenance)


def apply_command(
    command: str, image: ImageLike, input_range: InputRange, options: dict[str, Any]
) -> Provenance:
    return apply_operation(create_operation(command, options), image, input_range)


def create_operation(command: str, options: dict[str, Any]) -> Operation:
    for name in ("save", "explain"):
        if name in options:
            raise TypeError(f"{command}() got an unexpected keyword argument '{name}'")
    return build_operation(command, COMMANDS[command](**options))


def apply_operation(operation: Operation, image: ImageLike, input_range: InputRange) -> Provenance:
    frame, paths, *_ = open_image(image, operation.is_gray, input_range)
    dependencies = operation.dependencies
    paths += (*map(os.path.abspath, dependencies.paths), *dependencies.label_paths)
    if dependencies.companion and isinstance(image, str | os.PathLike):
        location = InputLocation.from_path(os.fspath(image))
        frame = Frame(frame.image.with_context(location=location))
        paths += (dependencies.companion.find_path(location) or os.devnull,)
    (frame,) = operation.apply([frame])
    return Provenance(frame, paths, title=operation.title)


def document_options(command: str) -> Callable[[Function], Function]:
    return document_fields(COMMANDS[command], INPUT_HELP)


def document_fields(record_type: type[Options], *first_lines: str) -> Callable[[Function], Function]:
    """Add the fields of `record_type` to a function's signature and to the Args of its docstring."""

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)
        parameters = [param for param in signature.parameters.values() if param.kind is not param.VAR_KEYWORD]
        lines = list(first_lines)
        for field in record_type.get_fields().values():
            if field.spec.scope == "run":
                continue
            lines.append(f"{field.name}: {field.spec.help}")
            if field.name not in signature.parameters:
                parameters.append(
                    inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=field.default)
                )
        summary, separator, rest = (function.__doc__ or "").partition("    Args:\n")
        function.__doc__ = summary + separator + "".join(f"        {line}\n" for line in lines) + rest
        function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        return function

    return decorate


def open_image(image: ImageLike, gray: bool, input_range: InputRange) -> Provenance:
    bounds = None
    if input_range is not None:
        bounds = parse_range("input_range", serialize_option("input_range", input_range))
    if isinstance(image, str | os.PathLike):
        raster = _read_file(os.fspath(image), Reader(gray, input_range=bounds))
        return Provenance(Frame(raster), (os.path.abspath(image),))
    pillow = sys.modules.get("PIL.Image")
    if pillow and isinstance(image, pillow.Image):
        from cnncli.io.images.pillow_formats import to_samples

        raster = Reader(gray, input_range=bounds).from_samples(to_samples(image))
        name = getattr(image, "filename", "")
        return Provenance(Frame(raster), (os.path.abspath(name),) if name else ())
    paths: tuple[str, ...] = ()
    if isinstance(image, Drawable):
        frame, paths, *_ = image._get_provenance()
        raster = render_view(frame, None)
    else:
        raster = to_raster(image)  # type: ignore[arg-type]
    return Provenance(Frame(apply_input_range(raster, Range(*bounds)) if bounds else raster), paths)


def _read_file(path: str, reader: Reader) -> Raster:
    try:
        with open(path, "rb") as file:
            if detect_family(head := file.read(SNIFF_BYTES)) == "video":
                return next(reader.open_video(path).frames).read()
            reader.check_head(head, os.fstat(file.fileno()).st_size)
            return reader.read(head + file.read())
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
