"""A network diagram: a box for each layer, whose height shows the map size and thickness the channels."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.colors import to_rgb

from cnncli.render.figures.backend import measure_text_width, truncate_text
from cnncli.render.figures.legends import SwatchLegend
from cnncli.render.figures.page import (
    MARGIN,
    MUTED_COLOR,
    TEXT_COLOR,
    TEXT_SIZE,
    TITLE_SIZE,
    Page,
    Rect,
    format_hex_color,
)
from cnncli.render.masks import SummaryLine
from cnncli.shapes.folding import fold
from cnncli.shapes.layers import Layer, Shape, Summary, format_shape

KINDS = {  # legend label: color and layer types
    "input": ("#c9ced6", ("input",)),
    "convolution": ("#f2b45a", ("conv",)),
    "pooling": ("#e5766b", ("maxpool", "avgpool", "gap")),
    "enlarging": ("#8fcf8a", ("deconv", "resize")),
    "dense": ("#6fa8dc", ("fc",)),
    "other": ("#b59ad9", ()),
}
MAX_BOX_HEIGHT, SLANT, GAP, LINE_HEIGHT = 2.3, 0.28, 0.07, 0.19
MAX_ROW_WIDTH, MAX_LABEL_WIDTH, LABEL_SIZE, LABEL_GAP = 17.0, 2.2, 10, 0.16
MAX_PAGE_PIXELS = 40_000_000


class Cuboid(NamedTuple):
    layer: Layer
    height: float
    slant: float
    thickness: float


class LayerGroup(NamedTuple):
    """Consecutive layers with the same operation and output shape, which have one label."""

    cuboids: list[Cuboid]
    lines: list[str]

    @property
    def boxes_width(self) -> float:
        return sum(cuboid.thickness + GAP for cuboid in self.cuboids) - GAP

    @property
    def label_width(self) -> float:
        return max(measure_text_width(line, LABEL_SIZE, not index) for index, line in enumerate(self.lines))


def build_network_figure(summary: Summary, depth: int | None) -> Page:
    """Draw the layers, omitting elementwise ones such as activations."""
    layers = [Layer("input", "input", summary.input)]
    for layer in fold(summary, depth):
        if layer.macs or layer.window or layer.output != layers[-1].output:
            layers.append(layer)
    max_side = max(max(layer.output[:2]) if len(layer.output) == 3 else 1 for layer in layers)
    groups = []
    for _, layer_run in itertools.groupby(layers, lambda layer: (_describe_operation(layer), layer.output)):
        similar_layers = list(layer_run)
        cuboids = [Cuboid(layer, *_compute_extent(layer.output, max_side)) for layer in similar_layers]
        groups.append(LayerGroup(cuboids, _format_label(similar_layers)))
    rows = _wrap_rows(groups)

    name = truncate_text(summary.name, TITLE_SIZE, 8)
    title = f"{name}: {summary.params:,} parameters, {summary.macs:,} MACs"
    ends = (
        x + max(group.label_width, group.boxes_width + 2 * group.cuboids[0].slant) / 2
        for row in rows
        for x, group in row
    )
    page = Page(max(measure_text_width(title, TITLE_SIZE) + MARGIN, 8, *ends) + MARGIN, 0)
    page.add_text((MARGIN, MARGIN + 0.1), title, TITLE_SIZE, "left")
    top = MARGIN + 0.45
    for row in rows:
        top = _draw_row(page, row, top) + 0.25
    kinds = dict.fromkeys(map(_get_kind, layers))
    entries = [SummaryLine(kind, _scale_brightness(KINDS[kind][0], 0)) for kind in kinds]
    legend = SwatchLegend([*entries, SummaryLine("gray numbers: parameters")])
    legend.draw(page, Rect(MARGIN, top, page.width - 2 * MARGIN, 0))
    page.height = top + legend.get_height(page.width - 2 * MARGIN) + MARGIN / 2
    page.dpi = min(page.dpi, int(math.sqrt(MAX_PAGE_PIXELS / page.width / page.height)))
    return page


def _wrap_rows(groups: Sequence[LayerGroup]) -> list[list[tuple[float, LayerGroup]]]:
    """Return rows of (center x, group), spaced so that neither boxes nor labels overlap."""
    rows: list[list[tuple[float, LayerGroup]]] = [[]]
    boxes_end = label_end = MARGIN
    for group in groups:
        x = max(boxes_end + group.boxes_width / 2, label_end + group.label_width / 2)
        if x > MAX_ROW_WIDTH and rows[-1]:
            x = MARGIN + max(group.boxes_width, group.label_width) / 2
            rows.append([])
        rows[-1].append((x, group))
        boxes_end = x + group.boxes_width / 2 + group.cuboids[0].slant + 3 * GAP
        label_end = x + group.label_width / 2 + LABEL_GAP
    return rows


def _draw_row(page: Page, row: Sequence[tuple[float, LayerGroup]], top: float) -> float:
    """Draw the row and return its bottom y."""
    cuboids = [group.cuboids[0] for _, group in row]
    center = top + max(cuboid.height / 2 + cuboid.slant for cuboid in cuboids)
    label_top = center + max(cuboid.height for cuboid in cuboids) / 2 + 0.14
    for x, group in row:
        left = x - group.boxes_width / 2
        page.add_line((x, center + group.cuboids[0].height / 2 + 0.06), (x, label_top))
        for cuboid in group.cuboids:
            front = Rect(left, center - cuboid.height / 2, cuboid.thickness, cuboid.height)
            _draw_cuboid(page, cuboid, front)
            left += cuboid.thickness + GAP
        for index, line in enumerate(group.lines):
            color = TEXT_COLOR if index < 3 else MUTED_COLOR
            y = label_top + (index + 0.7) * LINE_HEIGHT
            page.add_text((x, y), line, LABEL_SIZE, color=color, is_bold=index == 0)
    return label_top + 4.3 * LINE_HEIGHT


def _draw_cuboid(page: Page, cuboid: Cuboid, front: Rect) -> None:
    color, slant = KINDS[_get_kind(cuboid.layer)][0], cuboid.slant
    near = front.corners
    far = [(x + slant, y - slant) for x, y in near]
    faces = (near, 0), ((near[0], near[1], far[1], far[0]), 0.4), ((near[1], far[1], far[2], near[2]), -0.15)
    for corners, amount in faces:
        page.add_polygon(corners, format_hex_color(_scale_brightness(color, amount)), "#333333")


def _format_label(layers: Sequence[Layer]) -> list[str]:
    """Return the label's lines: names, operation, output shape and parameter count."""
    names = layers[0].name
    operation = _describe_operation(layers[0])
    if len(layers) > 1:
        names += "\u2013" + _strip_common_stem(layers[0].name, layers[-1].name)
        operation = f"{len(layers)} \u00d7 {operation}"
    if operation == names:
        operation = ""
    params = sum(layer.params for layer in layers)
    lines = names, operation, format_shape(layers[0].output), f"{params:,}" if params else ""
    return [truncate_text(line, TEXT_SIZE, MAX_LABEL_WIDTH) for line in lines]


def _strip_common_stem(first: str, last: str) -> str:
    """Return `last` without the stem that `first` also has: "2" for conv1_1 and conv1_2."""
    stem = first.rstrip("0123456789")
    return last.removeprefix(stem) if stem == last.rstrip("0123456789") else last


def _describe_operation(layer: Layer) -> str:
    text = "" if layer.type == "input" else layer.type
    if layer.window:
        rows, columns = layer.window.rows, layer.window.columns
        text = f"{'pool' if 'pool' in text else text} {rows.size}x{columns.size}"
        if rows.stride == columns.stride > 1:
            text += f" s{rows.stride}"
    return text + (f" g{layer.groups}" if layer.groups > 1 else "")


def _get_kind(layer: Layer) -> str:
    return next((kind for kind, (_, types) in KINDS.items() if layer.type in types), "other")


def _scale_brightness(color: str, amount: float) -> tuple[int, ...]:
    """Blend `color` with the fraction `amount` of white or, if that is negative, of black."""
    return tuple(round(255 * (channel * (1 - abs(amount)) + max(amount, 0))) for channel in to_rgb(color))


def _compute_extent(shape: Shape, max_side: int) -> tuple[float, float, float]:
    """Return height, slant and thickness. Sublinear scaling keeps small maps visible beside large ones."""
    if len(shape) != 3:  # a vector is drawn as a thin column
        return min(MAX_BOX_HEIGHT, 0.08 + 0.027 * math.sqrt(math.prod(shape))), 0.03, 0.09
    height, depth = (max(0.05, MAX_BOX_HEIGHT * (side / max_side) ** 0.7) for side in shape[:2])
    return height, depth * SLANT, min(0.8, 0.02 + 0.012 * math.sqrt(shape[2]))
