"""The results of the API functions, which can be saved and drawn like a command's."""

import os
import warnings
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from cnncli.analysis.instances import paint_masks
from cnncli.core.choices import Format, View
from cnncli.core.errors import UsageError
from cnncli.core.frame import Frame, StageResult
from cnncli.core.regions import Regions
from cnncli.core.results import (
    ClassFraction,
    DepthMap,
    Detection,
    Detections,
    FeatureMaps,
    Heatmap,
    LabelMap,
    Prediction,
)
from cnncli.core.strips import Array, Strips
from cnncli.core.values import Kind, Raster
from cnncli.io.arrays.conversion import to_raster
from cnncli.models.class_names import generate_class_names
from cnncli.models.model import DepthKind
from cnncli.options.shared import RunOptions, serialize_option

if TYPE_CHECKING:
    from PIL import Image

    from cnncli.render.draw import Style

NOTEBOOK_SIZE = (512, 768)  # at most, as height and width
SAMPLED_VALUES = 128
NO_VALUES = Strips.from_array(np.zeros((1, 1)))
MAX_PRINTED_SIDE = 16  # a notebook shows the numbers of a matrix up to this size


class Provenance(NamedTuple):
    """A result's `Frame`, with the paths of the files that it was computed from."""

    frame: Frame
    files: tuple[str, ...] = ()
    view: View | None = None  # the default of `save` and `draw`
    title: str = ""

    @property
    def raster(self) -> Raster:
        output = self.frame.output
        return output if isinstance(output, Raster) else self.frame.image

    def with_values(self, values: Array, **changes: Any) -> "Provenance":
        """Return a copy with `values`, which the caller may have edited since it received them."""
        return self._replace(
            frame=self.frame.with_output(replace(self.raster, values=Strips.from_array(values), **changes))
        )


class Drawable:
    """A result that can be saved and drawn. A notebook displays it as an image."""

    def _get_provenance(self) -> Provenance:
        raise NotImplementedError

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        format: Format | None = None,
        view: View | None = None,
        range: tuple[float, float] | None = None,
        cmap: str | None = None,
        bits: int | None = None,
        background: str | tuple[int, int, int] | None = None,
        trim: bool = False,
        invert: bool = False,
    ) -> None:
        """Write the result, as `-o path` would. It never replaces a file that it was made from.

        Args:
            path: The file. Its extension selects the format: an image, exact values, or a point cloud.
            format: The format, for a path whose extension does not identify one.
            view: "figure", as for .svg and .pdf. For objects, also "overlay", "cutout" or "blur"; for a
                segmentation, "mask" too.
            range: The values at the two ends of the color scale.
            cmap: The colormap, such as "gray" or any of Matplotlib's.
            bits: 8 or 16, for PNG and netpbm.
            background: A color in place of a cutout's transparency.
            trim: Crop a cutout to its objects.
            invert: Blur everything but the objects.
        """
        from cnncli.io import files, formats
        from cnncli.pipeline import output
        from cnncli.render import views

        provenance = self._get_provenance()
        name = files.resolve_output_path(os.fspath(path))
        extension_format = formats.OUTPUT_EXTENSIONS.get(formats.get_extension(name))
        output_format = extension_format or format
        view = view or ("figure" if output_format in formats.VECTOR_FORMATS else provenance.view)
        style = _build_style(
            view=view, range=range, cmap=cmap, bits=bits, background=background, trim=trim, invert=invert
        )
        if format not in (None, output_format):
            raise UsageError(
                f"{name} is {extension_format} by its extension, but format is {format!r}; omit format"
            )
        if output_format not in formats.STILL_FORMATS:
            raise UsageError(f"{name}: end it in one of .{' .'.join(formats.STILL_FORMATS)}, or pass format=")
        if output_format == "geojson" and not isinstance(self, ObjectsResult):
            raise UsageError(f"{name}: only objects are saved as GeoJSON")
        output.check_style(style, output_format)
        frame = provenance.frame
        if isinstance(frame.output, Detections | Regions) and output_format not in (
            *formats.FIGURE_FORMATS,
            "geojson",
        ):
            raise UsageError(
                f"{name}: objects are saved as an image; for their rows, use csv or json on the list"
            )
        if output_format != "geojson":
            views.check_view([type(frame.output)], style, output_format)
        if os.path.exists(name):
            files.check_inputs_not_replaced([name], provenance.files)
        files.write(name, _encode_result(provenance, output_format, style))

    def draw(
        self,
        *,
        view: View | None = None,
        range: tuple[float, float] | None = None,
        cmap: str | None = None,
        background: str | tuple[int, int, int] | None = None,
        trim: bool = False,
        invert: bool = False,
    ) -> "Image.Image":
        """Return the image that the command would write as an 8-bit PNG. The options are those of `save`."""
        provenance = self._get_provenance()
        view = view or provenance.view
        style = _build_style(
            view=view, range=range, cmap=cmap, bits=8, background=background, trim=trim, invert=invert
        )
        return _decode_png(b"".join(_encode_result(provenance, "png", style)))

    def _repr_png_(self) -> bytes | None:
        from cnncli.core.rendered_image import RenderedImage
        from cnncli.io.images import png_writer
        from cnncli.render.draw import Style, draw
        from cnncli.render.thumbnail import create_thumbnail
        from cnncli.render.views import render_view

        provenance = self._get_provenance()
        frame, view = provenance.frame, provenance.view
        if view == "figure":
            return b"".join(_encode_result(provenance, "png", Style(view=view)))
        if max(provenance.raster.size) <= MAX_PRINTED_SIDE:
            return None
        has_overlay = frame.results and isinstance(frame.output, LabelMap | Heatmap)
        raster = render_view(frame, view or ("overlay" if has_overlay else None))
        thumbnail = create_thumbnail(draw(raster, Style(bits=8)), raster.kind, *NOTEBOOK_SIZE)
        return b"".join(png_writer.encode(RenderedImage(Strips.from_array(thumbnail))))


class ObjectsResult(Drawable):
    """A result that has objects."""

    def crops(
        self, *, margin: float = 0, background: str | tuple[int, int, int] | None = None
    ) -> dict[str, "Image.Image"]:
        """Return an image of each object by its name, LABEL-N. `margin` widens each side, in percent."""
        from cnncli.pipeline.crops import encode_crops

        style = _build_style(view="crops", margin=margin, background=background)
        files = encode_crops(self._get_provenance().frame, "png", style).crops or {}
        return {name.removesuffix(".png"): _decode_png(data) for name, data in files.items()}


def _build_style(**options: Any) -> "Style":
    from cnncli.pipeline.output import build_style

    return build_style(RunOptions(**{name: serialize_option(name, value) for name, value in options.items()}))


def _decode_png(data: bytes) -> "Image.Image":
    from cnncli.io.images.pillow_formats import open_image

    image: Image.Image = open_image(data)
    image.load()
    return image


def _encode_result(provenance: Provenance, format: Format, style: "Style") -> Any:
    """Return the encoded chunks. A figure includes the input only if `provenance` retains it."""
    from cnncli.pipeline import output

    frame = provenance.frame
    if style.view != "figure":
        encoded = output.encode(frame, format, style)
        if encoded.out_of_range_count:
            warnings.warn(output.describe_out_of_range(encoded.out_of_range_count), stacklevel=3)
        return encoded.data
    from cnncli.render.figures.results import build_figure

    stage_results = [StageResult(provenance.title, frame)]
    if frame.results and not isinstance(frame.output, Detections):
        stage_results.insert(0, StageResult("input", Frame(frame.image)))
    return output.encode_page(build_figure(stage_results, style), format).data


class ResultArray(Drawable, np.ndarray[Any, Any]):
    """A NumPy array that carries its kind and value range to the next function.

    A copy keeps this metadata. An array that is sliced, rescaled or otherwise modified loses it.
    """

    _provenance: Provenance | None = None  # without the values, so that a copy does not keep them alive
    _sample: object = None  # of the original values, to detect modification

    @classmethod
    def from_values(cls, values: Array, provenance: Provenance) -> "ResultArray":
        result = values.view(cls)
        frame = Frame(replace(provenance.raster, values=NO_VALUES))
        result._provenance = Provenance(frame, provenance.files, title=provenance.title)
        result._sample = _sample_values(values)
        return result

    def _get_provenance(self) -> Provenance:
        values, provenance = np.asarray(self), self._provenance
        if not provenance or _sample_values(values) != self._sample:
            return Provenance(Frame(to_raster(values)), provenance.files if provenance else ())
        raster = replace(provenance.raster, values=Strips.from_array(np.ascontiguousarray(values)))
        if raster.kind in (Kind.MASK, Kind.LABELS):  # pooling returns these as floats
            raster = replace(raster, values=raster.exact)
        return provenance._replace(frame=Frame(raster))

    @property
    def channels(self) -> tuple[int, ...]:
        """For a selection of feature maps: the index of each in its layer."""
        raster = self._get_provenance().raster
        return raster.channel_ids if isinstance(raster, FeatureMaps) else ()

    def __array_finalize__(self, parent: Any) -> None:
        if isinstance(parent, ResultArray):
            self._provenance, self._sample = parent._provenance, parent._sample

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """Return a plain array or scalar from arithmetic, unless it is in place."""
        if return_scalar:
            return array[()]
        return array if array is self else np.asarray(array)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Pickle as a plain array, which loads without cnncli."""
        return np.asarray(self).__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def _repr_png_(self) -> bytes | None:
        return super()._repr_png_() if _sample_values(np.asarray(self)) == self._sample else None


def _sample_values(values: Array) -> object:
    """Return a sample that detects a change to the whole array, even by OpenCV or PyTorch."""
    return values.shape, values.flat[:: values.size // SAMPLED_VALUES | 1].tobytes()


@dataclass(frozen=True, eq=False)
class Segmentation(ObjectsResult):
    """A class id for every pixel."""

    ids: Array  # height x width
    labels: tuple[str, ...]  # the names, by id
    _provenance: Provenance = field(repr=False)

    def classes(self) -> list[ClassFraction]:
        """List the classes that occur, largest first, each as {"id", "label", "share"}."""
        return cast(LabelMap, self._get_provenance().raster).class_fractions

    @property
    def objects(self) -> list[Detection]:
        """The objects of `find`, `point`, `box` or a detector, as `detect` returns them with `masks`."""
        instances = cast(LabelMap, self._provenance.raster).instances
        return instances.to_dicts() if instances else []

    @property
    def mask(self) -> Array:
        """255 where a pixel is in the selected `classes` (by default, all but background), else 0."""
        from cnncli.render.summaries import get_visible_classes

        classes = cast(LabelMap, self._get_provenance().raster).classes
        return (get_visible_classes(classes, None) * np.uint8(255)).take(self.ids)

    def _get_provenance(self) -> Provenance:
        """Use the current `ids`: the caller may have edited them, or added an id such as 255."""
        added_names = generate_class_names(int(self.ids.max()) + 1)[len(self.labels) :]
        label_map = cast(LabelMap, self._provenance.raster)
        classes = replace(label_map.classes, names=(*self.labels, *added_names))
        instances = label_map.instances
        if instances is not None and instances.masks is not None:
            original_ids = paint_masks(instances.masks.tolist(), instances.class_ids, label_map.size)
            instances = instances if np.array_equal(self.ids, original_ids) else None
        return self._provenance.with_values(self.ids, classes=classes, instances=instances)


@dataclass(frozen=True, eq=False)
class DepthResult(Drawable):
    """A depth for every pixel."""

    values: Array  # float32, height x width
    kind: DepthKind  # "inverse-depth": larger is nearer. "depth": larger is farther
    _provenance: Provenance = field(repr=False)

    @property
    def unit(self) -> str | None:
        """The unit: "m" for metres, or None."""
        return cast(DepthMap, self._provenance.raster).unit

    @property
    def error(self) -> float | None:
        """The mean relative error at the known points, without outliers. None if none were given."""
        fit = cast(DepthMap, self._provenance.raster).fit
        return fit.error if fit else None

    def points(self) -> tuple[Array, Array]:
        """Return the point cloud that a .ply file would hold: N x 3 of x, y and z, and N x 3 of RGB."""
        from numpy.lib.recfunctions import structured_to_unstructured

        from cnncli.render.clouds import build_cloud

        cloud = build_cloud(self._get_provenance().frame)
        vertices = np.concatenate(list(cloud.vertices.map_strips(lambda strip: strip)))
        coordinates, colors = (vertices[names] for names in (["x", "y", "z"], ["red", "green", "blue"]))
        return structured_to_unstructured(coordinates).copy(), structured_to_unstructured(colors).copy()

    def _get_provenance(self) -> Provenance:
        return self._provenance.with_values(self.values)


@dataclass(frozen=True, eq=False)
class HeatmapResult(Drawable):
    """A Grad-CAM heatmap for one class. It is saved and drawn over the input image."""

    values: Array  # float32, height x width, from 0 to 1
    guess: Prediction  # the class, as {"id", "label", "probability"}
    seen: tuple[int, int, int, int]  # x0, y0, x1, y1 of the crop that the network received
    _provenance: Provenance = field(repr=False)

    def _get_provenance(self) -> Provenance:
        return self._provenance.with_values(self.values)


class DetectionList(ObjectsResult, list[Detection]):
    """A list of detections. It is saved and drawn as the input image with the list's current boxes."""

    def __init__(self, objects: list[Detection], provenance: Provenance) -> None:
        super().__init__(objects)
        self._provenance = provenance

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Pickle as a plain list, without the image."""
        return list, (list(self),)

    def _get_provenance(self) -> Provenance:
        categories = {**cast(Detections, self._provenance.frame.output).categories}
        categories |= {entry["id"]: entry["label"] for entry in self}
        frame = Frame(
            self._provenance.frame.image, (replace(Detections.from_dicts(self), categories=categories),)
        )
        return self._provenance._replace(frame=frame)


class RegionList(ObjectsResult, list[dict[str, Any]]):
    """The rows of `measure`. It is saved and drawn as the regions that it still has."""

    def __init__(self, provenance: Provenance) -> None:
        fields = provenance.frame.output.json_fields
        super().__init__(fields["objects"])
        self.unit: str = fields["unit"]
        self._provenance = provenance

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Pickle as a plain list, without the image."""
        return list, (list(self),)

    def _get_provenance(self) -> Provenance:
        frame = self._provenance.frame
        regions = cast(Regions, frame.output)
        is_kept = np.isin(np.arange(1, len(regions) + 1), [row["number"] for row in self])
        return self._provenance._replace(frame=Frame(frame.image, (regions.select(is_kept),)))
