"""A validated command, from the command line or from Python: stages, inputs and outputs."""

import functools
import itertools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, cast

from cnncli.core.choices import OUTPUT_OPTIONS, Format
from cnncli.core.errors import UsageError
from cnncli.core.regions import Regions
from cnncli.core.results import Classification, Detections, LabelMap
from cnncli.core.values import Raster
from cnncli.io.files import STANDARD_STREAM
from cnncli.io.formats import COLLECTED_FORMATS, OUTPUT_EXTENSIONS, VECTOR_FORMATS, get_extension
from cnncli.operations.base import FilterOperation, Operation, build_operation
from cnncli.operations.chain import Chain
from cnncli.options.models import DetectOptions
from cnncli.options.record import StageOptions
from cnncli.options.shared import STYLE_OPTIONS, RunOptions
from cnncli.pipeline.output import check_has_objects


class Stage(NamedTuple):
    command: str
    options: StageOptions
    operation: Operation
    save_style: Mapping[str, Any]  # the `STYLE_OPTIONS` of its --save

    @classmethod
    def from_options(cls, command: str, options: StageOptions, save_style: Mapping[str, Any]) -> "Stage":
        return cls(command, options, build_operation(command, options), save_style)


@dataclass(frozen=True)
class Request:
    stages: Sequence[Stage]
    inputs: Sequence[str] = ()
    options: RunOptions = field(default_factory=RunOptions)
    prints_json: bool = False  # on stdout
    has_terminal: bool = False  # whether stdout is a terminal
    keeps_result: bool = False  # of a single image, for a preview
    output_flag: str = "-o"  # for messages

    def __post_init__(self) -> None:
        options = self.options
        object.__setattr__(self, "stages", _attach_detector(self.stages))
        self._check_order()
        self._check_collected_format()
        if options.output == "":
            raise UsageError("-o is empty; name a file or a directory")
        if options.null and options.files_from is None:
            raise UsageError("-0 sets the separator of --files-from, so it needs --files-from")
        format = options.format or OUTPUT_EXTENSIONS.get(get_extension(options.output or ""))
        if format in VECTOR_FORMATS and not options.view:
            object.__setattr__(self, "options", replace(options, view="figure"))
        unused = [name for name in OUTPUT_OPTIONS if getattr(options, name)]
        if any(stage.options.save is not None for stage in self.stages):
            unused = [name for name in unused if name in STYLE_OPTIONS]
        if self.collected_format:
            unused = [name for name in unused if name in STYLE_OPTIONS]
            if unused:
                raise UsageError(
                    f"--format {self.collected_format} writes no image, so it takes no --{unused[0]}"
                )
        if unused and not self.writes_files:
            command = self.stages[-1].command
            raise UsageError(f"{command} writes no files without -o or --view, so it takes no --{unused[0]}")
        if self.prints_json and self.prints_csv:
            raise UsageError("--json and --format csv would both go to stdout; choose one")

    def _check_order(self) -> None:
        for index, (stage, following) in enumerate(itertools.pairwise(self.stages)):
            result_type, operation = self.chain.result_types[index], following.operation
            if stage.operation.is_tracker or result_type is Regions:
                raise UsageError(
                    f"{stage.command} must be the last stage, so {following.command} cannot follow it"
                )
            if result_type in (Classification, Detections) and isinstance(operation, FilterOperation):
                raise UsageError(f"{stage.command} outputs no image, so {following.command} cannot follow it")
            has_masks = result_type in (Raster, LabelMap) or (
                result_type is Detections
                and any(getattr(earlier.options, "masks", False) for earlier in self.stages)
            )
            if operation.reads_masks and not has_masks:
                advice = (
                    "add --masks to detect" if result_type is Detections else f"{stage.command} gives none"
                )
                raise UsageError(f"{following.command} needs masks; {advice}")

    def _check_collected_format(self) -> None:
        format = self.collected_format
        if format == "mot" and not self.chain.is_tracking:
            raise UsageError("--format mot holds tracks, so it is for cnn track")
        if format:
            check_has_objects(self.chain, format)
        if format and self.output_flag == "--save":
            raise UsageError(f"--format {format} is for the last stage's -o, and not for --save")
        if format and self.prints_json and self.options.output in (None, STANDARD_STREAM):
            raise UsageError(f"--json and --format {format} would both go to stdout; name a file with -o")

    @property
    def collected_format(self) -> str | None:
        """The format, if it is one file for the whole run, which is written from the items' results."""
        return self.options.format if self.options.format in COLLECTED_FORMATS else None

    @functools.cached_property
    def chain(self) -> Chain:
        return Chain(tuple(stage.operation for stage in self.stages))

    @property
    def writes_files(self) -> bool:
        """False for a chain that prints rows, unless -o, --view or --format requests an image."""
        if self.collected_format:
            return False
        return not self.chain.columns or bool(self.options.output or self.options.view or self.file_format)

    @property
    def prints_csv(self) -> bool:
        return bool(self.chain.columns) and self.options.format == "csv"

    @property
    def file_format(self) -> Format | None:
        return None if self.prints_csv else cast(Format | None, self.options.format)

    def list_output_requests(self) -> list["Request"]:
        """Return a request for each --save, as if the chain ended at its stage with -o; and then this one."""
        requests = []
        for index, stage in enumerate(self.stages):
            if stage.options.save is None:
                continue
            style = {name: stage.save_style.get(name, getattr(RunOptions, name)) for name in STYLE_OPTIONS}
            options = replace(self.options, output=os.fspath(stage.options.save), **style)
            requests.append(Request(self.stages[: index + 1], self.inputs, options, output_flag="--save"))
        return [*requests, self]


def _attach_detector(stages: Sequence[Stage]) -> Sequence[Stage]:
    """Give `track` a `detect` before it, with the options of both."""
    *earlier, track = stages
    if not track.operation.is_tracker or (earlier and getattr(earlier[-1].operation, "is_tracked", False)):
        return stages
    from cnncli.operations.track import enable_candidates

    options, save_style = DetectOptions(), dict[str, Any]()
    if earlier and earlier[-1].command == "detect":
        _, options, _, save_style = cast(Any, earlier.pop())
    if any(stage.operation.result_type is Detections for stage in earlier):
        raise UsageError("track must follow detect directly")
    for name, option in DetectOptions.get_fields().items():
        value = getattr(track.options, name)
        if name != "save" and not option.is_default(value):
            if not option.is_default(getattr(options, name)):
                raise UsageError(f"--{name.replace('_', '-')} is given to both detect and track; omit one")
            options = replace(options, **{name: value})
    operation = build_operation("detect", replace(options, min_score=None))
    detect = Stage("detect", options, enable_candidates(operation, options.min_score), save_style)
    return [*earlier, detect, track]
