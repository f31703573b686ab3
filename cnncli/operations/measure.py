"""`measure`: a row of properties for each region of a mask, or for each instance."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cnncli.analysis.regions import measure_regions
from cnncli.core.colors import parse_color
from cnncli.core.errors import InputError, UsageError, suggest_name
from cnncli.core.frame import Frame
from cnncli.core.parsing import split_list
from cnncli.core.pixel_size import PixelSize, get_pixel_size, parse_pixel_size
from cnncli.core.pixels import convert_to_gray
from cnncli.core.regions import Regions
from cnncli.core.results import PROMPTED_LABEL, Classes, Detections, LabelMap
from cnncli.core.strips import Array, Strips
from cnncli.core.values import Kind, Raster
from cnncli.operations.base import Dependencies, Operation
from cnncli.operations.image_source import ImageSource
from cnncli.options.analysis import MeasureOptions

BINARY_CLASSES = Classes(("background", PROMPTED_LABEL))
LENGTH_KEYS = ("perimeter", "major_axis", "minor_axis")
MAX_ID = 2**31
MIN_PHOTO_LEVELS, MIN_PHOTO_STEP_FRACTION = 50, 0.4
NOT_A_MASK = "measure needs a mask, but {}. For a photo, run: cnn segment PHOTO then measure"


@dataclass(frozen=True)
class Measure(Operation):
    image_source: ImageSource | None
    requested_classes: tuple[str, ...]
    min_area: float
    splits: bool
    pixel_size: PixelSize | None

    result_type = Regions
    reads_masks = True
    title = "regions"

    @property
    def dependencies(self) -> Dependencies:
        source = self.image_source
        return Dependencies(source.files, companion=source) if source else Dependencies()

    def apply(self, frames: Sequence[Frame]) -> list[Frame]:
        return list(map(self._measure_frame, frames))

    def _measure_frame(self, frame: Frame) -> Frame:
        subject = frame.output
        mask = subject if isinstance(subject, Raster) else frame.image
        image = frame.image if frame.results and frame.image.size == mask.size else None
        if self.image_source:
            image = self.image_source.read_image(frame.image.context.location)
            if image.size != mask.size:
                sizes = ["{1}x{0}".format(*raster.size) for raster in (mask, image)]
                raise InputError("the mask is {}, but its --image is {}".format(*sizes))
        intensities = _get_intensities(image) if image else None

        instances = subject.instances if isinstance(subject, LabelMap) else subject
        regions, classes = (
            _measure_instances(instances, subject, intensities)
            if isinstance(instances, Detections)
            else _measure_mask(mask, intensities)
        )
        has_many_steps = len(regions.runs) > MIN_PHOTO_STEP_FRACTION * mask.size[0] * mask.size[1]
        if has_many_steps and len(np.unique(regions.class_ids)) > MIN_PHOTO_LEVELS:
            raise InputError(NOT_A_MASK.format("it has no flat regions"))
        regions = replace(regions, image_size=mask.size, class_names=classes.names)
        class_ids = _resolve_classes(self.requested_classes, classes.names) or classes.selected
        if class_ids:
            regions = regions.select(np.isin(regions.class_ids, class_ids))
        if self.splits:
            regions = _split_regions(regions, intensities)
        georeference = mask.context.georeference or (image.context.georeference if image else None)
        regions = _apply_pixel_size(regions, self.pixel_size or get_pixel_size(georeference))
        if self.min_area:
            regions = regions.select(regions.properties["area"] >= self.min_area)
        category_ids = sorted(class_ids) or range(classes.has_background, len(classes.names))
        categories = {
            id: classes.names[id] for id in category_ids if id < len(classes.names) and classes.names[id]
        }
        return Frame(image or mask, (*frame.results, replace(regions, categories=categories)))


def _get_intensities(image: Raster) -> Strips:
    """Return the file's own sample values: the luma of RGB, and the mean of other channels."""

    def convert(strip: Array) -> Array:
        if strip.ndim == 3:
            strip = convert_to_gray(strip[..., :3]) if image.is_rgb else strip.mean(axis=2)
        return strip if image.storage.gain == 1 else np.rint(strip * image.storage.gain)

    return image.values.map(convert, image.size)


def _measure_mask(mask: Raster, intensities: Strips | None) -> tuple[Regions, Classes]:
    if isinstance(mask, LabelMap):
        classes = mask.classes
        if classes.has_background and 0 not in classes.selected:
            return measure_regions(mask.exact, intensities), classes
        regions = measure_regions(mask.exact.map(lambda ids: ids + np.int32(1)), intensities)
        return replace(regions, class_ids=regions.class_ids - 1), classes

    if mask.values.channels > 1 or mask.kind not in (Kind.IMAGE, Kind.MASK, Kind.MAGNITUDE, Kind.SIGNED):
        cause = "it has several channels" if mask.values.channels > 1 else f"it holds {mask.kind} values"
        raise InputError(NOT_A_MASK.format(cause))
    regions = measure_regions(mask.values.map(lambda strip: _to_ids(strip, mask.storage.gain)), intensities)
    ids = np.unique(regions.class_ids)
    if set(ids.tolist()) <= {255, 65535}:
        return replace(regions, class_ids=np.ones(len(regions), int)), BINARY_CLASSES
    return regions, Classes(("background", *(f"class {id}" for id in range(1, min(ids[-1], 255) + 1))))


def _to_ids(strip: Array, gain: float) -> Array:
    if strip.dtype == np.uint8:
        return strip
    samples = np.nan_to_num(strip * np.float64(gain))
    ids = np.rint(samples)
    if abs(samples - ids).max() > 0.01 or not 0 <= ids.min() <= ids.max() < MAX_ID:
        raise InputError(NOT_A_MASK.format("its values are not whole numbers from 0"))
    return np.asarray(ids, np.int32)


def _measure_instances(
    objects: Detections, subject: object, intensities: Strips | None
) -> tuple[Regions, Classes]:
    parts = [_measure_patch(np.zeros((1, 1), np.uint8), (0, 0), 0, intensities)]  # so that there is one
    for mask, class_id in zip(() if objects.masks is None else objects.masks, objects.class_ids, strict=True):
        if mask.area:
            parts.append(_measure_patch(mask.to_array().view(np.uint8), mask.box[:2], class_id, intensities))
    names = tuple(objects.categories.get(id, "") for id in range(max(objects.categories, default=0) + 1))
    return Regions.concatenate(parts), subject.classes if isinstance(subject, LabelMap) else Classes(names)


def _measure_patch(ids: Array, origin: Sequence[int], class_id: int, intensities: Strips | None) -> Regions:
    """Measure each of `ids`, whose first pixel is at `origin`, as one object of `class_id`."""
    (left, top), (height, width) = origin, ids.shape
    if intensities is not None:
        intensities = intensities.crop((left, top, left + width, top + height))
    regions = measure_regions(Strips.from_array(ids), intensities, (left, top), is_instances=True)
    return replace(regions, class_ids=np.full(len(regions), class_id))


def _split_regions(regions: Regions, intensities: Strips | None) -> Regions:
    from cnncli.analysis.splitting import split_region

    is_whole, parts = np.ones(len(regions), bool), []
    for index, box in enumerate(regions.properties["box"].tolist()):
        if (ids := split_region(regions.get_pixels(index))) is not None:
            is_whole[index] = False
            parts.append(_measure_patch(ids, box[:2], regions.class_ids[index], intensities))
    return Regions.concatenate([regions.select(is_whole), *parts])


def _apply_pixel_size(regions: Regions, pixel_size: PixelSize) -> Regions:
    if pixel_size == PixelSize():
        return regions
    scaled = {key: regions.properties[key] * pixel_size.side for key in LENGTH_KEYS}
    scaled["area"] = regions.properties["area"] * pixel_size.side**2
    return replace(regions, properties=regions.properties | scaled, unit=pixel_size.unit)


def _resolve_classes(requested: tuple[str, ...], names: tuple[str, ...]) -> tuple[int, ...]:
    """A mask of bare ids names only those that it contains, so any number is a class."""
    lowercase_names = [name.lower() for name in names]
    ids = []
    for query in requested:
        number = query.removeprefix("class ")
        if query.lower() in lowercase_names:
            ids += [id for id, name in enumerate(lowercase_names) if name == query.lower()]
        elif number.isdecimal():
            ids.append(int(number))
        elif parse_color(query) and all(map(parse_color, names[1:])):
            ids.append(len(names))  # a color that this mask lacks
        else:
            listed = ", ".join(filter(None, names[:21]))
            raise InputError(
                f"--classes: there is no class '{query}'. {suggest_name(query, names, f'It has {listed}')}"
            )
    return tuple(ids)


def build(options: MeasureOptions) -> Measure:
    if options.min_area is not None and not options.min_area >= 0:
        raise UsageError(f"--min-area {options.min_area:g}: expected a number from 0")
    return Measure(
        None if options.image is None else ImageSource.from_option(options.image),
        split_list(options.classes),
        options.min_area or 0,
        options.split,
        None if options.pixel_size is None else parse_pixel_size(options.pixel_size),
    )
