"""Traces of library models, cached: a trace needs seconds of imports, and reading it back needs none."""

import dataclasses
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

from cnncli.core import cache
from cnncli.core.context import get_reporter
from cnncli.core.geometry import Slide, Window
from cnncli.core.version import __version__
from cnncli.shapes.layers import AxisField, Layer, Summary

REVISION = 4  # increment it when the same network would be traced differently


def get_or_compute(key: tuple[object, ...], library: str, compute: Callable[[], Any]) -> Any:
    """Return cached JSON data that depends only on `key` and the installed versions."""
    name = cache.compute_key(key, __version__, REVISION, version("torch"), version(library))

    def compute_entry() -> Any:
        with get_reporter().report_step(f"querying {library}; the result is cached"):
            return compute()

    return cache.get_or_compute_json(f"shapes/{name}", compute_entry)


def get_or_trace(key: tuple[object, ...], library: str, trace: Callable[[], Summary]) -> Summary:
    fields = get_or_compute(key, library, lambda: dataclasses.asdict(trace()))
    return Summary(
        **fields
        | {"input": tuple(fields["input"]), "layers": tuple(map(_deserialize_layer, fields["layers"]))}
    )


def _deserialize_layer(fields: dict[str, Any]) -> Layer:
    window, receptive_field = fields["window"], fields["receptive_field"]
    restored: dict[str, Any] = {
        **{name: tuple(fields[name]) for name in ("output", "blocks", "uncounted")},
        "window": window and Window(Slide(**window["rows"]), Slide(**window["columns"])),
        "receptive_field": receptive_field and tuple(AxisField(*field) for field in receptive_field),
        "formulas": tuple(map(tuple, fields["formulas"])),
    }
    return Layer(**fields | restored)
