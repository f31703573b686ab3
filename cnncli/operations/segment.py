"""`segment`: a class id for every pixel."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from cnncli.core.errors import UsageError
from cnncli.core.frame import Frame
from cnncli.core.frame_state import FrameState
from cnncli.core.results import Classes, LabelMap
from cnncli.core.strips import Array, Strips
from cnncli.core.values import NO_CONTEXT, Raster
from cnncli.models.class_names import VOC
from cnncli.models.predictor import predict
from cnncli.models.tasks.segmentation import Segmenter, SoftSegmenter, VoteSegmenter
from cnncli.operations.classes import parse_classes, resolve_class_ids
from cnncli.operations.models import (
    ModelOperation,
    SegmentOperation,
    check_tile_side,
    create_network,
    list_images,
)
from cnncli.options.models import SegmentOptions

VOC_HINT = "This model has 20 object classes. Others need --find WORD,... or -m upernet-ade20k."


@dataclass(frozen=True)
class Segment(SegmentOperation):
    requested_classes: tuple[str, ...] = ()  # names or ids
    tile_side: int | None = None

    @property
    def hint(self) -> str | None:  # type: ignore[override]
        return VOC_HINT if self.network.declared_labels == VOC else None

    @property
    def reads_regions(self) -> bool:  # type: ignore[override]
        return bool(self.tile_side or self.network.model.trained_scale)

    @property
    def declared_classes(self) -> Classes | None:
        """The classes, if they are known before the weights are loaded."""
        names = self.network.declared_labels
        return self._select_classes(Classes(names)) if len(names) > 1 else None

    def compute_results(self, frames: Sequence[Frame]) -> Sequence[Raster]:
        plans = [self._plan_tiles(frame.image) for frame in frames]
        whole_frames = [frame for frame, (tile_size, _) in zip(frames, plans, strict=True) if not tile_size]
        whole_results = iter(self._segment_whole(list_images(whole_frames)))
        results = []
        for frame, (tile_size, note) in zip(frames, plans, strict=True):
            result = self._segment_tiles(frame.image.values, tile_size) if tile_size else next(whole_results)
            if isinstance(result, LabelMap):
                result = replace(result, classes=self._select_classes(result.classes), scale_note=note)
            results.append(replace(result, context=frame.image.context))
        return results

    def _plan_tiles(self, image: Raster) -> tuple[tuple[int, int] | None, str | None]:
        """Return the size of the tiles, if any, and a note on a trained model's choice of scale."""
        if self.tile_side:
            return (self.tile_side, self.tile_side) if max(image.size) > self.tile_side else None, None
        scale = self.network.model.trained_scale
        if not scale or self.network.size:
            return None, None

        def choose_zoom(earlier: Any) -> tuple[tuple[int, int], float | None]:
            """All the frames of a video get one scale."""
            return (
                earlier
                if earlier and earlier[0] == image.size
                else (image.size, scale.choose_zoom(image.values))
            )

        _, zoom = (image.context.state or FrameState(None)).update_value(("zoom", id(self)), choose_zoom)
        is_whole = scale.tile_size == scale.image_size
        if zoom is None:
            return None if is_whole else scale.tile_size, None
        if zoom == 1:
            height, width = scale.tile_size
            return (
                scale.tile_size,
                f"applied in tiles of {width}x{height}, as an area with the training images' pixel size",
            )
        note = f"applied as the same view as the training images, at {zoom:.2g} times their size"
        return None if is_whole else scale.get_tile_size(zoom), note

    def _segment_whole(self, images: Sequence[Array]) -> Sequence[Raster]:
        if not self.is_soft:
            return predict(Segmenter(self.network), images)
        return [
            replace(scores, classes=self._select_classes(scores.classes)).to_probabilities(NO_CONTEXT)
            for scores in predict(SoftSegmenter(self.network), images)
        ]

    def _segment_tiles(self, image: Strips, tile_size: tuple[int, int]) -> Raster:
        from cnncli.models.tasks.tiled_segmentation import TiledSegmenter

        predictor = SoftSegmenter(self.network) if self.is_soft else VoteSegmenter(self.network)
        tiled = TiledSegmenter(predictor, image, tile_size, pads_tiles=not self.tile_side)
        return (
            tiled.compute_probabilities(self._select_classes) if self.is_soft else tiled.compute_label_map()
        )

    def _select_classes(self, classes: Classes) -> Classes:
        class_ids = resolve_class_ids(self.requested_classes, classes.names, self.network.model)
        return replace(classes, selected=class_ids)


def build(options: SegmentOptions) -> ModelOperation:
    check_tile_side(options.tile)
    if any(prompt is not None for prompt in (options.point, options.not_point, options.box)):
        from cnncli.operations.segment_objects import build_from_prompts

        return build_from_prompts(options)
    network = None if options.find is not None else create_network(("segment", "detect"), options)
    if not network or network.model.task == "detect":
        from cnncli.operations.objects import create_word_network
        from cnncli.operations.segment_objects import build_from_detector

        return build_from_detector(options, network or create_word_network(options))
    for flag, value in (("--min-score", options.min_score), ("--mask-model", options.mask_model)):
        if value is not None:
            raise UsageError(f"{flag} is for --find or a detector, but {network.model.name} is a segmenter")
    operation = Segment(network, parse_classes(options.classes), options.tile, is_soft=options.soft)
    _ = operation.declared_classes  # an unknown class fails before any download
    return operation
