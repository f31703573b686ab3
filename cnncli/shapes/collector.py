"""Collecting a network's operations into layers."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from cnncli.core import limits
from cnncli.core.errors import InputError
from cnncli.shapes.layers import Layer, Shape
from cnncli.shapes.op_summaries import OpSummary, format_product
from cnncli.shapes.tensor_geometry import COLUMNS, FEATURE_MAP, TensorGeometry

BYTES_PER_VALUE = 4


class LayerDraft(NamedTuple):
    name: str
    type: str
    op_summaries: Sequence[OpSummary]
    weights: Sequence[Shape]  # only the weights that no earlier layer used
    output: TensorGeometry
    blocks: tuple[str, ...] = ()


class LayerCollector:
    def __init__(self) -> None:
        self._drafts: list[LayerDraft] = []

    def add(self, draft: LayerDraft) -> None:
        if len(self._drafts) >= limits.LAYERS:
            raise InputError(f"exceeds the limit of {limits.LAYERS:,} layers")
        self._drafts.append(draft)

    def set_output(self, output: TensorGeometry) -> None:
        if not self._drafts or self._drafts[-1].output != output:
            self._drafts.append(LayerDraft("output", "output", [], [], output))

    def build_layers(self) -> tuple[Layer, ...]:
        """Return the layers. A reshaped vector is a feature map if a convolution or pooling reads it."""
        feature_map_shapes = {
            shape
            for draft in self._drafts
            for op_summary in draft.op_summaries
            for shape in op_summary.feature_map_shapes
        }

        def infer_axes(geometry: TensorGeometry) -> TensorGeometry:
            if geometry.shape in feature_map_shapes and COLUMNS not in geometry.axes:
                return replace(geometry, axes=FEATURE_MAP)
            return geometry

        return tuple(_build_layer(draft._replace(output=infer_axes(draft.output))) for draft in self._drafts)


def _build_layer(draft: LayerDraft) -> Layer:
    params, op_summaries = sum(map(math.prod, draft.weights)), draft.op_summaries
    window_ops = [op_summary for op_summary in op_summaries if op_summary.window]
    formulas = [line for op_summary in op_summaries for line in op_summary.formulas]
    if params:
        terms = " + ".join(format_product(shape[::-1]) for shape in draft.weights)
        formulas.append(("parameters", f"{terms} = {params:,}"))
    return Layer(
        draft.name,
        draft.type,
        draft.output.shown_shape,
        params,
        macs=sum(op_summary.macs for op_summary in op_summaries),
        memory=BYTES_PER_VALUE * math.prod(draft.output.shape),
        window=window_ops[0].window if len(window_ops) == 1 else None,
        receptive_field=draft.output.receptive_field,
        formulas=tuple(sorted(formulas, key=lambda line: line[0] == "MACs")),
        blocks=draft.blocks,
        groups=window_ops[0].groups if len(window_ops) == 1 else 1,
        uncounted=tuple(
            dict.fromkeys(op_summary.type for op_summary in op_summaries if not op_summary.is_counted)
        ),
        note=next((op_summary.note for op_summary in op_summaries if op_summary.note), ""),
    )
