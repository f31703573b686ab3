"""Planning one output of a request: its style, its resume key, and a destination for each input."""

import os
from collections.abc import Sequence
from dataclasses import replace

from cnncli.core.errors import UsageError
from cnncli.io import files
from cnncli.io.formats import ANNOTATION_FORMATS, TEXT_FORMATS
from cnncli.operations.base import FilterOperation
from cnncli.pipeline.inputs import Source
from cnncli.pipeline.job import Output
from cnncli.pipeline.naming import OutputNamer, WorkItem
from cnncli.pipeline.output import build_style, check_output
from cnncli.pipeline.records.fingerprints import hash_file
from cnncli.pipeline.records.legacy_keys import compute_legacy_keys
from cnncli.pipeline.records.overwrite_policy import OverwritePolicy
from cnncli.pipeline.records.settings import Settings, hash_files
from cnncli.pipeline.request import Request
from cnncli.render.draw import Style


def create_output(request: Request) -> Output:
    options = request.options
    style = build_style(options)
    return Output(len(request.stages) - 1, style, copies_audio=options.audio)


def get_output_path(request: Request) -> str | None:
    if not request.writes_files:
        return os.devnull
    return request.options.output and files.resolve_output_path(request.options.output)


def build_work_items(request: Request, style: Style, sources: list[Source]) -> list[WorkItem]:
    if not request.writes_files:
        return [WorkItem(source, os.devnull, None) for source in sources]
    last_stage = request.stages[-1]
    namer = OutputNamer(
        last_stage.command,
        get_output_path(request),
        request.file_format,
        is_filter=isinstance(last_stage.operation, FilterOperation),
        has_path_list=request.options.files_from is not None,
        is_figure=style.view == "figure",
        has_crops=style.view == "crops",
        flag=request.output_flag,
    )
    items = namer.build_items(sources)
    _check_formats(request, style, items)
    return items


def _check_formats(request: Request, style: Style, items: list[WorkItem]) -> None:
    stdout_formats = {item.format for item in items if item.destination == files.STANDARD_STREAM}
    if stdout_formats and (request.prints_json or request.prints_csv):
        option = "--json" if request.prints_json else "--format csv"
        raise UsageError(f"{option} and the result would both go to stdout; name a file with -o")
    if "mp4" in stdout_formats:
        raise UsageError("a video needs a file; name one with -o, or pipe frames with --format pnm")
    if stdout_formats.difference(TEXT_FORMATS, ANNOTATION_FORMATS) and request.has_terminal:
        raise UsageError("the result is binary and stdout is a terminal; name a file with -o, or redirect it")
    if request.chain.is_tracking and any(item.source.is_sequence and not item.takes_frames for item in items):
        raise UsageError(
            "track has a result for each frame, so it needs a video or a directory as its output"
        )
    formats = {item.format for item in items if item.format}
    if request.options.audio and "mp4" not in formats:
        raise UsageError("--audio copies audio into a video, but no result is one")
    for format in formats:
        check_output(request.chain, style, format)


def create_policy(request: Request, sources: Sequence[Source], items: Sequence[WorkItem]) -> OverwritePolicy:
    # Stdout and a new -o FILE get no record, so their runs need not fingerprint a model.
    if not any(item.journal_directory or os.path.isfile(item.destination) for item in items):
        return OverwritePolicy()
    settings = create_settings(request, sources)
    return OverwritePolicy(
        settings, request.options.force, request.options.resume, bool(request.chain.columns)
    )


def create_settings(request: Request, sources: Sequence[Source]) -> Settings:
    stages = request.stages
    options = replace(request.options, format=request.file_format).to_json()
    content: list[object] = []
    paths: list[str] = []
    for number, stage in enumerate(stages, 1):
        prefix = f"stage {number}'s " if len(stages) > 1 else ""
        options |= {prefix + name: value for name, value in stage.options.to_json().items()}
        dependencies = stage.operation.dependencies
        content += [sorted(hash_files(dependencies.paths)), dependencies.get_content()]
        paths += map(os.path.abspath, dependencies.paths)
    if request.chain.is_tracking:  # a frame's ids depend on the other frames
        content.append([hash_file(source.path) for source in sources if not source.is_sequence])
    command = "+".join(stage.command for stage in stages)
    legacy_key, legacy_content = compute_legacy_keys(command, options, stages, paths)
    roots = {source.directory for source in sources if source.directory}
    roots = roots or {source.path for source in sources if source.is_sequence}
    return replace(
        Settings.from_options(command, options, content),
        uses_companion_directory=any(companion.directory for companion in request.chain.companions),
        legacy_key=legacy_key,
        legacy_content=legacy_content,
        files=tuple(paths),
        input_roots=tuple(map(os.path.realpath, roots)),
    )
