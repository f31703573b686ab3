"""Checks and writes the two files of a trained model, NAME.onnx and NAME.toml."""

import json
import os
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from cnncli.core.colors import Color, format_color
from cnncli.core.context import get_reporter
from cnncli.core.errors import CnnError, UsageError
from cnncli.core.text import escape_unprintable
from cnncli.io import files, temporary_files
from cnncli.models.blueprint import Blueprint
from cnncli.models.onnx.description import get_description_path
from cnncli.models.preprocessing.config import PreprocessConfig

if TYPE_CHECKING:
    from torch import nn

HEADER = b"# Written by cnn train, which replaces it unasked only while it is unedited. Check: %08x\n"


@dataclass(frozen=True)
class ModelFiles:
    graph: str  # as -o names it
    force: bool = False
    extra_example_inputs: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not self.graph.lower().endswith(".onnx") or len(os.path.basename(self.graph)) == len(".onnx"):
            raise UsageError(f"-o {self.graph}: expected an .onnx file name, such as -o terrain.onnx")

    @property
    def description(self) -> str:
        return get_description_path(self.graph)

    def check(self, inputs: Iterable[str] = ()) -> None:
        """Fail before training if the files cannot be written, or must not be replaced."""
        existing = [path for path in (self.graph, self.description) if os.path.exists(path)]
        files.check_inputs_not_replaced(existing, [*inputs, *self.extra_example_inputs])
        directory = next(parent for parent in Path(self.graph).absolute().parents if parent.exists())
        if not (directory.is_dir() and os.access(directory, os.W_OK)):
            raise CnnError(f"cannot write {self.graph}: {directory} is not a writable directory")
        for path in existing:
            if not (os.path.isfile(path) and os.access(path, os.W_OK)):
                reason = "a directory" if os.path.isdir(path) else "read-only"
                raise CnnError(f"cannot write {path}: it is {reason}")
        # -o permits replacing the graph, but not the description, which it does not name.
        if self.description in existing and not self.force:
            text = Path(self.description).read_bytes()
            if text != _add_checksum(text.partition(b"\n")[2]):
                raise UsageError(
                    f"{self.description} would be replaced, but it was edited or not written by cnn train",
                    "Choose another -o, or add --force.",
                )

    def write(self, module: "nn.Module", blueprint: Blueprint, fields: Mapping[str, object]) -> None:
        """Write both files or neither. `fields` are those of the description."""
        with get_reporter().report_step("saving the model"):
            from cnncli.training.export import export_onnx

            graph = export_onnx(module.cpu().eval(), blueprint, str(fields["output"]))
            self.check()
            temporary_files.remove_stale([self.graph, self.description])
            # JSON syntax is valid TOML for these values.
            text = "".join(
                f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in fields.items()
            )
            with files.open_atomic(self.description) as description, files.open_atomic(self.graph) as file:
                description.write(_add_checksum(text.encode()))
                description.flush()
                file.write(graph)


def describe_model(
    config: PreprocessConfig,
    labels: Sequence[str],
    output: str = "probabilities",
    colors: Mapping[int, Color] | None = None,
) -> dict[str, object]:
    fields: dict[str, object] = {
        "size": config.size,
        "fit": config.fit,
        "multiple": config.multiple,
        "mean": config.mean,
        "std": config.std,
        "output": output,
        "labels": [escape_unprintable(label) for label in labels],
    }
    if colors:
        fields["colors"] = [format_color(colors[id]) if id in colors else "" for id in range(len(labels))]
    return fields


def _add_checksum(text: bytes) -> bytes:
    return HEADER % zlib.crc32(text) + text
