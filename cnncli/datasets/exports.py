"""The layouts in which labelling tools and data sets export masks."""

import os
from dataclasses import replace

from cnncli.core.context import get_reporter
from cnncli.masks.labels import LabelOptions
from cnncli.pipeline.inputs import Source

CLASS_DIRECTORY = "SegmentationClass"  # of CVAT and Pascal VOC, beside masks of instances
CITYSCAPES_CLASSES = {
    7: "road",
    8: "sidewalk",
    11: "building",
    12: "wall",
    13: "fence",
    17: "pole",
    19: "traffic light",
    20: "traffic sign",
    21: "vegetation",
    22: "terrain",
    23: "sky",
    24: "person",
    25: "rider",
    26: "car",
    27: "truck",
    28: "bus",
    31: "train",
    32: "motorcycle",
    33: "bicycle",
}


def select_masks(sources: list[Source], options: LabelOptions) -> tuple[list[Source], LabelOptions]:
    """Return the class masks among `sources`, and `options` with the names and void ids of their export."""

    def select(text: str) -> list[Source]:
        return [source for source in sources if text in os.path.basename(source.path)]

    if masks := select("_labelTrainIds."):
        return masks, replace(options, names=options.names or tuple(CITYSCAPES_CLASSES.values()))
    if masks := select("_gtFine_labelIds.") or select("_gtCoarse_labelIds."):
        names = tuple(CITYSCAPES_CLASSES.get(id, f"class {id}") for id in range(max(CITYSCAPES_CLASSES) + 1))
        void_ids = frozenset({-1, 255, *range(len(names))} - CITYSCAPES_CLASSES.keys())
        return masks, options if options.names else replace(options, names=names, void_entries=void_ids)
    if select("_Labels.") == sources and options.ignored is None:
        get_reporter().log_message(
            "0 is unlabelled in ilastik's _Labels files; --ignore none makes it a class"
        )
        return sources, replace(options, ignored=frozenset([0]))

    prefix = CLASS_DIRECTORY + os.sep
    if masks := [source for source in sources if source.relative.startswith(prefix)]:
        sources = [source._replace(relative=source.relative.removeprefix(prefix)) for source in masks]
    directory = os.path.dirname(sources[0].path)
    if os.path.isfile(roboflow_names := os.path.join(directory, "_classes.csv")):
        return select("_mask.") or sources, _add_names(options, roboflow_names)
    parent, found, _ = os.path.abspath(sources[0].path).rpartition(os.sep + prefix)
    if found and os.path.isfile(cvat_names := os.path.join(parent, "labelmap.txt")):
        return sources, _add_names(options, cvat_names)
    return sources, options


def _add_names(options: LabelOptions, path: str) -> LabelOptions:
    return (
        options if options.names else replace(LabelOptions.from_options(path, None), ignored=options.ignored)
    )
