"""Metadata embedded in a file, which defines what its values mean. See docs/formats.md.

Each format has its own location for it, and its own checksum to detect later edits.
"""

import json
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from cnncli.core.colors import format_color, parse_color
from cnncli.core.errors import InputError
from cnncli.core.pixels import as_pixels
from cnncli.core.ranges import BYTE_RANGE, Range
from cnncli.core.rendered_image import ChannelGrid, RenderedImage, Scale
from cnncli.core.results import Classes, DepthMap, LabelMap
from cnncli.core.strips import Array, Strips
from cnncli.core.values import EIGHT_BITS, FLOATS, Kind, Raster, Storage, Timing

Fields = dict[str, Any]  # the metadata as a JSON object

MAX_CLASSES = 1 << 16
CLASS_IDS_PREFIX = "class ids: "


@dataclass(frozen=True)
class Metadata:
    kind: Kind
    range: Range | None
    scale: Scale | None  # set if the file holds quantized levels instead of values
    channel_grid: ChannelGrid | None
    is_range_estimated: bool
    storage: Storage
    is_rgb: bool
    unit: str | None
    classes: Classes | None
    is_frame: bool
    time: Timing | None

    @property
    def is_plain_image(self) -> bool:
        """Whether the samples are read as if there were no metadata."""
        return self.kind is Kind.IMAGE and self.range is None

    def to_raster(self, samples: Array) -> Raster:
        """Convert the file's samples or palette indices to the values that they encode."""
        try:
            values = self.channel_grid.split(samples) if self.channel_grid else samples
            values = self.scale.to_values(values) if self.scale else values
            if self.classes and not 0 <= values.min() <= values.max() < len(self.classes.names):
                raise ValueError("a class id is out of range")
        except ValueError as error:
            raise InputError(f"damaged file: its content does not match its cnn metadata: {error}") from error
        if self.classes:
            values = values.astype(self.classes.id_type)
        else:
            values = as_pixels(np.rint(values).astype(np.uint8) if self.kind is Kind.MASK else values)
        is_rgb = self.is_rgb and values.shape[2:] in ((3,), (4,))
        strips = Strips.from_array(values)
        common = (strips, self.kind, self.range, self.is_range_estimated, self.storage, is_rgb)
        if self.classes:
            return LabelMap(*common, classes=self.classes)
        if self.kind in (Kind.DEPTH, Kind.INVERSE_DEPTH):
            return DepthMap(*common, unit=self.unit)
        return Raster(*common)


def describe_array(raster: Raster) -> Fields:
    """Return the metadata for a file that holds the raster's exact values."""
    fields = _describe_common(raster)
    if raster.range and raster.kind not in (Kind.MASK, Kind.LABELS):
        fields["range"] = list(map(float, raster.range))
    if raster.is_range_estimated:
        fields["found"] = True
    if raster.kind is Kind.IMAGE:
        fields |= {"type": raster.storage.dtype, "gain": float(raster.storage.gain)}
        if raster.storage.no_data is not None:
            fields["no_data"] = raster.storage.no_data
    if raster.values.channels > 1 and not raster.is_rgb:
        fields["rgb"] = False
    return fields


def describe_rendering(raster: Raster, rendered: RenderedImage) -> Fields:
    """Return the metadata for a rendered image of `raster`. It is empty for a plain still image."""
    fields = _describe_common(raster)
    if scale := rendered.scale:
        fields |= {"range": [scale.low, scale.high], "steps": scale.steps}
        if scale.is_inverse:
            fields["inverse"] = True
        if scale.has_no_data:
            fields["no_data"] = 0
        if rendered.sheet:
            fields["sheet"] = rendered.sheet
        if raster.storage.is_measurement:
            fields["type"] = raster.storage.dtype
        if raster.kind is Kind.MASK and (scale.low, scale.high) != BYTE_RANGE:  # no longer just 0 and 255
            fields["kind"] = Kind.MAGNITUDE
    elif raster.kind is Kind.IMAGE or rendered.levels.channels > 1:  # or labels rendered as RGB
        return describe_time(raster.context.time)
    return fields


def describe_time(time: Timing | None) -> Fields:
    if time is None:
        return {}
    return {"frame": True} if time.is_assumed else {"time": str(time.start), "duration": str(time.duration)}


def _describe_common(raster: Raster) -> Fields:
    fields: Fields = {"kind": raster.kind}
    if isinstance(raster, DepthMap) and raster.unit:
        fields["unit"] = raster.unit
    if isinstance(raster, LabelMap):  # the name of class 0 determines whether there is a background
        fields["classes"] = len(raster.classes.names)
        fields["labels"] = {0: raster.classes.names[0]} | _get_class_names(raster)
        if raster.classes.colors:
            fields["colors"] = [format_color(color) if color else "" for color in raster.classes.colors]
    return fields | describe_time(raster.context.time)


def build_description(raster: Raster) -> str | None:
    """Return a human-readable line for the format's standard description field."""
    if isinstance(raster, LabelMap):
        return CLASS_IDS_PREFIX + json.dumps(_get_class_names(raster))
    return raster.description if isinstance(raster, DepthMap) else None


def _get_class_names(raster: LabelMap) -> dict[int, str]:
    return dict(sorted((entry["id"], entry["label"]) for entry in raster.class_fractions))


def serialize(fields: Fields) -> bytes:
    """Return `fields` as one line of ASCII JSON."""
    return json.dumps(fields, separators=(",", ":")).encode()


def deserialize(text: bytes | str) -> Fields:
    """Parse `text`. Return an empty dict if it is not a JSON object."""
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return fields if isinstance(fields, dict) else {}


def from_description(text: str) -> Fields:
    """Releases up to 0.2.0 stored a mask's or a depth map's kind only in its description."""
    if text.startswith(CLASS_IDS_PREFIX):
        return {"kind": Kind.LABELS, "labels": deserialize(text.removeprefix(CLASS_IDS_PREFIX))}
    if text.startswith("relative inverse depth: larger is nearer"):
        return {"kind": Kind.INVERSE_DEPTH}
    return {"kind": Kind.DEPTH} if text.startswith("depth: larger is farther") else {}


def parse(fields: Fields) -> Metadata | None:
    """Return None if `fields` is empty, invalid or from an incompatible release."""
    try:
        return _parse(fields) if fields else None
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError):
        return None


def _parse(fields: Fields) -> Metadata:
    value_range = Range(*map(float, fields["range"])) if "range" in fields else None
    scale = None
    if value_range and "steps" in fields:
        scale = Scale(
            *value_range, int(fields["steps"]), None, bool(fields.get("inverse")), "no_data" in fields
        )
    # Up to 0.2.0, the metadata had only a scale.
    default_kind = Kind.IMAGE
    if value_range:
        default_kind = Kind.SIGNED if value_range.low < 0 else Kind.MAGNITUDE
    kind = Kind(fields.get("kind") or default_kind)
    time = Timing(Fraction(fields["time"]), Fraction(fields["duration"])) if "time" in fields else None
    no_data = float(fields["no_data"]) if "no_data" in fields else None
    storage = Storage(np.dtype(fields.get("type", FLOATS.dtype)).name, float(fields.get("gain", 1)), no_data)
    positives = (
        value_range.span if value_range else 1,
        scale.steps if scale else 1,
        time.duration if time else 1,
        storage.gain,
    )
    if not all(0 < positive < np.inf for positive in positives) or np.dtype(storage.dtype).kind not in "uif":
        raise ValueError("invalid range, steps, duration, gain or type")
    classes = _parse_classes(fields) if kind is Kind.LABELS else None
    if classes:
        value_range = Range(0, max(1, len(classes.names) - 1))
    elif kind is Kind.MASK:
        value_range, storage = BYTE_RANGE, EIGHT_BITS
    elif scale and (scale.is_inverse or scale.has_no_data):  # its limits are not the data's range
        value_range = None
    channel_grid = ChannelGrid(*map(int, fields["sheet"])) if "sheet" in fields else None
    return Metadata(
        kind,
        value_range,
        scale,
        channel_grid,
        is_range_estimated=bool(fields.get("found", scale and kind is Kind.IMAGE)),
        storage=storage,
        is_rgb=bool(fields.get("rgb", not channel_grid)),
        unit=str(fields["unit"]) if "unit" in fields else None,
        classes=classes,
        is_frame=bool(time or fields.get("frame")),
        time=time,
    )


def _parse_classes(fields: Fields) -> Classes:
    """The metadata names only the classes that occur; the others get default names."""
    names = {int(id): str(name) for id, name in fields.get("labels", {}).items()}
    count = int(fields["classes"]) if "classes" in fields else max(names) + 1
    if not 0 < count <= MAX_CLASSES:
        raise ValueError("the number of classes is out of bounds")
    colors = tuple(map(parse_color, fields.get("colors", [])[:count]))
    return Classes(tuple(names.get(id, f"class {id}") for id in range(count)), colors=colors)
