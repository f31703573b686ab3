"""`pool`: the maximum, average or sum of each window."""

from cnncli.core.parsing import parse_padding, parse_pair
from cnncli.filters.pooling import Pooling
from cnncli.operations.filters import WindowFilter
from cnncli.options.filters import PoolOptions


def build(options: PoolOptions) -> WindowFilter:
    stride = None if options.stride is None else parse_pair("--stride", options.stride)
    pooling = Pooling.from_options(
        options.mode, parse_pair("--window", options.window), stride, parse_padding(options.padding)
    )
    mode = "average" if options.mode == "avg" else options.mode
    title = f"{pooling.window.rows.size}x{pooling.window.columns.size} {mode} pooling"
    return WindowFilter(pooling, options.gray, title=title)
