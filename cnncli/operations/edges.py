"""`edges`: outlines by a small network, by Canny's method, or by a threshold on the gradient."""

from dataclasses import dataclass

from cnncli.core.choices import EdgeMethod, check_choice
from cnncli.core.errors import UsageError
from cnncli.core.pixels import to_bytes
from cnncli.core.ranges import UNIT_RANGE
from cnncli.core.strips import Array, Strips
from cnncli.core.values import Kind, Raster
from cnncli.filters.canny import Canny, score_line_art
from cnncli.filters.edges import Threshold, create_detector
from cnncli.models.tasks.outlines import MIN_SIDE, LearnedEdgeDetector, predict_soft_edges
from cnncli.operations.base import FilterOperation
from cnncli.operations.filters import Filter, create_mask
from cnncli.options.filters import EdgesOptions
from cnncli.render.views import get_model_input


@dataclass(frozen=True)
class Edges(FilterOperation):
    """If both detectors are set, photos use the learned one, and all other images use Canny's."""

    canny: Canny | None
    learned: LearnedEdgeDetector | None
    title = "edges"

    @property
    def is_stateful(self) -> bool:  # type: ignore[override]
        return self.learned is not None

    def filter_raster(self, raster: Raster) -> Raster:
        pixels, (black, white) = get_model_input(raster)
        image = to_bytes(pixels, black, white)
        if self.canny and not (self.learned and _is_photo(raster, image)):
            return create_mask(raster, Strips.from_array(self.canny.detect_edges(image, white - black)))
        assert self.learned
        return create_mask(raster, Strips.from_array(self.learned.detect_edges(image, raster.context.state)))


class SoftEdges(FilterOperation):
    title = "probability of an edge"

    def filter_raster(self, raster: Raster) -> Raster:
        pixels, (black, white) = get_model_input(raster)
        probability = predict_soft_edges(to_bytes(pixels, black, white))
        return Raster(Strips.from_array(probability), Kind.MAGNITUDE, UNIT_RANGE, context=raster.context)


def build(options: EdgesOptions) -> FilterOperation:
    method, detail, soft, threshold = options.method, options.detail, options.soft, options.threshold
    if method:
        check_choice("--method", method, EdgeMethod)
    classical = create_detector(
        options.sigma, options.low, options.high, threshold, options.operator, options.border
    )
    is_learned = method == "learned" or detail is not None or soft
    is_classical = method == "canny" or classical != Canny()
    if is_learned and is_classical:
        raise UsageError(
            "--method learned, --detail and --soft cannot be used with --method canny, --sigma, --low, "
            "--high or --threshold"
        )
    if isinstance(classical, Threshold):
        if method:
            raise UsageError("--threshold is a method of its own; omit --method")
        return Filter(
            classical.detect_edges, Kind.MASK, is_gray=True, title=f"gradient magnitude above {threshold:g}"
        )
    if soft:
        if detail is not None:
            raise UsageError("--soft outputs probabilities, not lines, so it takes no --detail")
        return SoftEdges()
    learned = LearnedEdgeDetector() if detail is None else LearnedEdgeDetector(detail)
    return Edges(None if is_learned else classical, None if is_classical else learned)


def _is_photo(raster: Raster, image: Array) -> bool:
    """Return False for text, line art, a mask, a filter response or a small matrix."""
    is_large = min(image.shape[:2]) >= MIN_SIDE
    return raster.kind is Kind.IMAGE and is_large and score_line_art(image) < 0.5
