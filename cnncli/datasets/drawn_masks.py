"""Annotations in place of mask files. Outside every object is the background, class 0."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from cnncli.core.context import get_reporter
from cnncli.core.errors import InputError, suggest_name
from cnncli.core.masks import InstanceMask
from cnncli.core.text import format_count
from cnncli.io.annotations.labelme import IGNORE
from cnncli.io.annotations.polygons import fill_polygons
from cnncli.io.annotations.records import AnnotatedImage, AnnotatedObject, Annotations, Size, name_errors
from cnncli.masks.label_keys import LabelKey, Mask, apply_lookup_table, compute_histogram
from cnncli.masks.labels import LabelOptions
from cnncli.pipeline.inputs import sort_naturally

BACKGROUND = re.compile("(?i)_*background_*")


@dataclass(frozen=True)
class DrawnMask:
    image: AnnotatedImage
    ids: Mapping[str, int]  # by label
    names: Mapping[int, str]

    def draw(self, image_size: Size) -> Mask:
        """`image_size` is used only if the annotations do not state one."""
        size, unlabelled = self.image.size or image_size, max(self.names) + 1
        layers = [
            (draw_object(self.image, entry, size), self.ids.get(entry.label, unlabelled))
            for entry in self.image.objects
        ]
        if not self.image.has_layers:
            layers.sort(key=lambda layer: -layer[0].area)
        canvas = np.zeros(size, np.min_scalar_type(unlabelled))
        for mask, id in layers:
            left, top, right, bottom = mask.box
            canvas[top:bottom, left:right][mask.to_array()] = id
        present = np.flatnonzero(compute_histogram([canvas], [unlabelled + 1])[:unlabelled])
        table = np.searchsorted(present, np.arange(unlabelled + 1)).astype(canvas.dtype)
        keys = tuple(LabelKey(id, is_from_cnn=True) for id in present.tolist())
        return Mask(apply_lookup_table(table, canvas), keys, self.names)


def get_pixel_box(image: AnnotatedImage, entry: AnnotatedObject, size: Size) -> list[float]:
    if entry.box is None:
        return list(draw_object(image, entry, size).box)
    return list(entry.box if image.size else np.multiply(entry.box, size[::-1] * 2).tolist())


def draw_object(image: AnnotatedImage, entry: AnnotatedObject, size: Size) -> InstanceMask:
    """Return the object's mask, or else its filled box."""
    if entry.draw_mask:
        with name_errors(f"{image.path}: an object of the class {entry.label}"):
            return entry.draw_mask(size)
    left, top, right, bottom = get_pixel_box(image, entry, size)
    return fill_polygons([np.array([left, top, right, top, right, bottom, left, bottom])], size)


def create_drawn_masks(
    annotations: Annotations, label_options: LabelOptions
) -> tuple[list[DrawnMask], LabelOptions]:
    """Number the classes from 1: as --labels or the files list them, or else by name."""
    used = {entry.label: image.path for image in reversed(annotations.images) for entry in image.objects}
    declared = [name for _, name in sorted(annotations.categories.items())]
    names = list(label_options.names) or list(dict.fromkeys(declared + sort_naturally(used)))
    names = [name for name in names if name != IGNORE]
    backgrounds = [name for name in names if BACKGROUND.fullmatch(name)]
    names = [*(backgrounds[:1] or ["background"]), *(name for name in names if name not in backgrounds)]
    ids = {name: id for id, name in enumerate(names)} | {
        name: 0 for name in used if BACKGROUND.fullmatch(name)
    }
    for label, path in used.items():
        if label not in ids and label != IGNORE:
            advice = suggest_name(label, names)
            raise InputError(f"{path} has the class {label}, which --labels does not list. {advice}".strip())
    if box_count := sum(not entry.draw_mask for image in annotations.images for entry in image.objects):
        get_reporter().log_message(
            f"filling the whole box of {format_count(box_count, 'object')} without an outline"
        )
    names_by_id = dict(enumerate(names))
    masks = [DrawnMask(image, ids, names_by_id) for image in annotations.images]
    return masks, replace(
        label_options, names=tuple(names) if label_options.names else (), colors={}, void_entries=frozenset()
    )
