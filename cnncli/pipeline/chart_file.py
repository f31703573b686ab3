"""The chart that `score` or `train` writes beside its report."""

import os
from collections.abc import Iterable
from dataclasses import dataclass

from cnncli.core.errors import UsageError
from cnncli.io import files
from cnncli.io.formats import get_extension

FORMATS = ("png", "svg", "pdf", "jpg", "webp")


@dataclass(frozen=True)
class ChartFile:
    path: str

    @classmethod
    def from_option(
        cls, option: str, path: str | os.PathLike[str] | None, inputs: Iterable[str]
    ) -> "ChartFile | None":
        """Raise before any work if `path` is no chart, or may be one of the images among `inputs`."""
        if path is None:
            return None
        chart = cls(files.resolve_output_path(os.fspath(path)))
        if chart.format not in FORMATS:
            raise UsageError(f"{option} {path}: end it in one of .{' .'.join(FORMATS)}")
        inputs = list(inputs)
        files.check_inputs_not_replaced([chart.path] * os.path.exists(chart.path), inputs)
        prefixes = tuple(os.path.join(os.path.realpath(root), "") for root in inputs)
        if chart.format not in ("svg", "pdf") and os.path.realpath(chart.path).startswith(prefixes):
            raise UsageError(
                f"{option} {path} lies among the inputs, so it would count as one; choose another path"
            )
        return chart

    @property
    def format(self) -> str:
        return get_extension(self.path)[1:]

    def write(self, content: bytes) -> None:
        files.write(self.path, [content])
