"""The arithmetic behind one output cell of a correlation or a pooling."""

from dataclasses import dataclass, replace

import numpy as np

from cnncli.core.errors import UsageError
from cnncli.core.geometry import Slide
from cnncli.core.pixels import get_float_type
from cnncli.core.strips import Array, Strips
from cnncli.filters.convolution import Correlation
from cnncli.filters.padding import extract_patch
from cnncli.filters.pooling import Pooling

MAX_SHOWN_SIDE = 12  # a padded input up to this size is shown whole


@dataclass(frozen=True)
class Neighborhood:
    """Positions along one axis, counted on the unpadded input."""

    shown: range
    window: range
    inside: range

    @classmethod
    def from_slide(cls, slide: Slide, length: int, index: int, shows_all: bool) -> "Neighborhood":
        input_range = slide.get_input_range(index, index + 1)
        shown = range(-slide.before, length + slide.after)
        window = input_range[:: slide.dilation]
        if not shows_all:
            around = range(max(shown.start, input_range.start - 1), min(shown.stop, input_range.stop + 1))
            shown = around if slide.dilation == 1 or len(around) <= MAX_SHOWN_SIDE else window
        return cls(shown, window, range(length))


@dataclass(frozen=True)
class Term:
    """The contribution of one input channel."""

    channel: int
    shown: Array
    window: Array
    weights: Array | None


@dataclass(frozen=True)
class WorkedExample:
    rows: Neighborhood
    columns: Neighborhood
    terms: list[Term]
    total: np.number  # before bias, activation or averaging
    biased: np.number
    output: np.number
    outputs: Array  # that cell with its neighbors
    output_axes: tuple[Neighborhood, Neighborhood]


def compute_example(
    filter: Correlation | Pooling, image: Strips, row: int, column: int, channel: int
) -> WorkedExample:
    """Compute the steps for one output cell. The totals come from `filter`, so they match its output."""
    values = filter.apply(image)
    if row >= values.shape[0] or column >= values.shape[1] or channel >= values.channels:
        lengths = values.shape if values.channels > 1 else values.shape[:2]
        last = ",".join(str(length - 1) for length in lengths)
        raise UsageError(f"--explain: the output's cells run from 0,0 to {last}")

    shows_all = max(filter.window.get_padded_size(*image.shape[:2])) <= MAX_SHOWN_SIDE
    rows = Neighborhood.from_slide(filter.window.rows, image.shape[0], row, shows_all)
    columns = Neighborhood.from_slide(filter.window.columns, image.shape[1], column, shows_all)

    def read_cells(source: int, rows: range, columns: range) -> Array:
        # uint8 cannot represent the -inf padding of max pooling.
        floats = image.with_buffer().astype(get_float_type(image))
        extent = range(rows[0], rows[-1] + 1), range(columns[0], columns[-1] + 1)
        padded = extract_patch(floats, *extent, filter.border)
        return np.atleast_3d(padded)[:: rows.step, :: columns.step, source]

    def get_value(stage: Correlation | Pooling) -> np.number:
        output_row = stage.apply(image).with_buffer().rows(row, row + 1)[0]
        cell: np.number = np.atleast_1d(output_row[column])[channel]
        return cell

    terms = []
    for source in range(image.channels) if filter.mixes_channels else [channel]:
        weights = None
        if isinstance(filter, Correlation):
            weights = filter.kernel[channel, source] if filter.mixes_channels else filter.kernel
        shown = read_cells(source, rows.shown, columns.shown)
        terms.append(Term(source, shown, read_cells(source, rows.window, columns.window), weights))

    if isinstance(filter, Pooling):
        total = biased = get_value(replace(filter, mode="max" if filter.mode == "max" else "sum"))
    else:
        biased = get_value(replace(filter, activation="none"))
        total = get_value(replace(filter, activation="none", bias=np.zeros(1)))
    shows_all = max(values.shape[:2]) <= MAX_SHOWN_SIDE
    y_axis = Neighborhood.from_slide(Slide(1), values.shape[0], row, shows_all)
    x_axis = Neighborhood.from_slide(Slide(1), values.shape[1], column, shows_all)
    shown_rows = values.with_buffer().rows(y_axis.shown.start, y_axis.shown.stop)
    outputs = np.atleast_3d(shown_rows)[:, x_axis.shown, channel]
    return WorkedExample(rows, columns, terms, total, biased, get_value(filter), outputs, (y_axis, x_axis))
