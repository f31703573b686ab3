"""The output path and format for each input."""

import functools
import hashlib
import os
import re
from collections import Counter
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from cnncli.core.cache import compute_key, get_cache_directory
from cnncli.core.choices import Format
from cnncli.core.errors import UsageError
from cnncli.io.files import DESCRIPTOR, STANDARD_STREAM, is_directory_path, is_stream, normalize_path_case
from cnncli.io.formats import ANNOTATION_FORMATS, OUTPUT_EXTENSIONS, get_extension
from cnncli.pipeline.inputs import Source, join_as_frames

CROP_LIST = ".crops.json"

Kept = Literal["current", "edited"]  # why --resume keeps a result


class WorkItem(NamedTuple):
    """One input and its destination."""

    source: Source
    destination: str
    format: Format | None  # None if rows are only printed, and no file is written
    directory: str | None = None  # the output directory that contains the destination
    frames_directory: str | None = None  # replaces the destination if the source has several frames
    journal_directory: str | None = None  # None if the output is not recorded
    is_explicit_path: bool = False  # -o FILE, which may replace anything but an input
    has_crops: bool = False  # then the destination is their list, in their directory; see `crops.py`
    kept: Kept | None = None
    replaceable_signature: str | None = None  # see `Decision`
    kept_rows: dict[str, Any] | None = None  # the recorded rows of a kept result
    saves: tuple["WorkItem", ...] = ()  # the same input's item for each --save
    members: tuple["WorkItem", ...] = ()  # one for each file, if another output joins the files into a video

    @property
    def outputs(self) -> tuple["WorkItem", ...]:
        """An item for each of the job's outputs."""
        return *self.saves, self

    @property
    def takes_frames(self) -> bool:
        """Whether all the input's frames are used, if it has several, and not just its first."""
        source = self.source
        if self.members or any(item.takes_frames for item in self.saves):
            return True
        if self.format is None:
            return (
                source.is_sequence
                or source.starts_with_frame
                or (source.data is not None and source.family != "txt")
            )
        if self.format == "mp4" or self.frames_directory:
            return True
        return self.directory is None and is_stream(self.destination)

    def get_frame_path(self, index: int) -> str:
        assert self.frames_directory
        if self.has_crops:
            return os.path.join(self.frames_directory, f"{index:06}", CROP_LIST)
        return os.path.join(self.frames_directory, f"{index:06}.{get_format_extension(self.format)}")


def get_format_extension(format: Format | None) -> str:
    return ANNOTATION_FORMATS.get(str(format), str(format))


def list_numbered_frames(item: WorkItem) -> dict[int, str]:
    """Return the existing files that are named like frames of `item`, by frame index."""
    directory = item.frames_directory or ""
    names = os.listdir(directory) if os.path.isdir(directory) else []
    pattern = "([0-9]{6}|[1-9][0-9]{6,})" + (
        "" if item.has_crops else rf"\.{get_format_extension(item.format)}"
    )
    matches = (re.fullmatch(pattern, name) for name in names)
    return {int(match[1]): item.get_frame_path(int(match[1])) for match in matches if match}


def get_default_journal_directory(directory: str) -> str:
    """Return the journal directory for default output names: in the cache, to keep `directory` clean."""
    return str(get_cache_directory() / "records" / compute_key(os.path.realpath(directory)))


def is_in_shard(source: Source, index: int, count: int) -> bool:
    """Decide by a hash of the relative path, so that all machines agree."""
    path = os.fsencode(source.relative.replace(os.sep, "/"))
    return int.from_bytes(hashlib.blake2b(path, digest_size=8).digest()) % count == index


@dataclass(frozen=True)
class OutputNamer:
    """The options that determine output paths and formats."""

    command: str
    output: str | None = None
    format: Format | None = None
    is_filter: bool = True  # for an .npy input, a filter writes .npy, and a model writes .png
    has_path_list: bool = False  # --files-from counts as several inputs, even with one path
    is_figure: bool = False
    has_crops: bool = False
    flag: str = "-o"  # that gave `output`

    @property
    def suffix(self) -> str:
        """The part of a default output name that follows the input's stem."""
        return f"{self.command}.figure" if self.is_figure else self.command

    def build_items(self, sources: list[Source]) -> list[WorkItem]:
        output = self.output
        if self.has_crops and output and (is_stream(output) or get_extension(output) in OUTPUT_EXTENSIONS):
            raise UsageError(f"{self.flag} {output} names one file, but crops need a directory, such as out/")
        if output is None or self.has_crops:
            return self._build_derived_items(sources)
        extension_format = OUTPUT_EXTENSIONS.get(get_extension(output))
        if self.format and get_extension(output) == f".{get_format_extension(self.format)}":
            extension_format = self.format
        elif get_extension(output) == ".json" and not is_directory_path(output):
            raise UsageError(f"{self.flag} {output}: add --format coco or --format labelme")
        if not (is_stream(output) or DESCRIPTOR.fullmatch(output)):
            if is_directory_path(output):
                return self._build_derived_items(sources)
            is_single_file = self._is_single_file(sources)
            has_sequences = any(source.is_sequence for source in sources)
            if extension_format == "mp4" and not (is_single_file or has_sequences):
                sources = [join_as_frames(sources, keeps_order=self.has_path_list)]
            elif not is_single_file:
                if extension_format or os.path.exists(output):
                    raise UsageError(
                        f"{self.flag} {output} names one file, but the results need a directory, such as out/"
                    )
                return self._build_derived_items(sources)
            if not (extension_format or self.format):
                extensions = " ".join(dict.fromkeys(f".{format}" for format in OUTPUT_EXTENSIONS.values()))
                raise UsageError(
                    f"{self.flag} {output}: end it in one of {extensions}, or in / for a directory, "
                    "or add --format"
                )
        if extension_format and self.format not in (None, extension_format):
            raise UsageError(f"{self.flag} {output} and --format {self.format} disagree; omit one")
        return [
            WorkItem(
                source,
                output,
                extension_format or self._select_format(source, may_be_video=False),
                is_explicit_path=True,
            )
            for source in sources
        ]

    def _is_single_file(self, sources: list[Source]) -> bool:
        return len(sources) == 1 and sources[0].directory is None and not self.has_path_list

    def _build_derived_items(self, sources: list[Source]) -> list[WorkItem]:
        """Derive each output name from its input's. Inputs that differ only in their extension keep it."""
        is_single_file = self._is_single_file(sources)
        directories = {
            directory: self.output
            or (directory and f"{os.path.basename(os.path.abspath(directory))}.{self.suffix}")
            for directory in {source.directory for source in sources}
        }
        prefixes = {
            directory: os.path.join(result, "") for directory, result in directories.items() if result
        }
        paths = [
            prefixes[source.directory] + source.relative
            if source.directory in prefixes
            else os.path.basename(source.path)
            for source in sources
        ]
        stems = [path.rpartition(".")[0] if get_extension(path) else path for path in paths]
        stem_counts = Counter(map(normalize_path_case, stems))

        items = []
        get_default_journal = functools.cache(get_default_journal_directory)
        for source, path, stem in zip(sources, paths, stems, strict=True):
            directory = directories[source.directory]
            name = stem if stem_counts[normalize_path_case(stem)] == 1 else path
            if self.has_crops:
                items.append(self._build_crops_item(source, name, directory, is_single_file))
                continue
            if not directory and (
                source.path == STANDARD_STREAM or (source.family == "txt" and not self.is_figure)
            ):
                items.append(
                    WorkItem(source, STANDARD_STREAM, self._select_format(source, may_be_video=False))
                )
                continue
            format = self._select_format(source, may_be_video=not (is_single_file and directory))
            name = name if directory else f"{name}.{self.suffix}"
            frames_directory = None
            if format != "mp4" and is_single_file and directory:
                frames_directory = directory
            elif format != "mp4" and source.is_sequence:
                frames_directory = name
                directory = directory or name
            journal_directory = directory or get_default_journal(os.curdir)
            items.append(
                WorkItem(
                    source,
                    f"{name}.{get_format_extension(format)}",
                    format,
                    directory,
                    frames_directory,
                    journal_directory,
                )
            )
        return items

    def _build_crops_item(
        self, source: Source, name: str, directory: str | None, is_single_file: bool
    ) -> WorkItem:
        if source.path == STANDARD_STREAM:
            name = os.path.join(directory or "", "stdin")
        elif os.path.basename(name) in (os.path.basename(source.path), "", os.curdir, os.pardir):
            name += ".crops"  # or it would be the input itself, or lie outside the output directory
        directory = directory or name
        frames_directory = name if is_single_file or source.is_sequence else None
        destination = os.path.join(name, CROP_LIST)
        return WorkItem(
            source, destination, self.format or "png", directory, frames_directory, directory, has_crops=True
        )

    def _select_format(self, source: Source, may_be_video: bool) -> Format:
        if self.format:
            return self.format
        match source.family:
            case "txt" | "npy" if self.is_figure:
                return "png"
            case "txt":
                return "txt"
            case "npy" if self.is_filter or source.path == STANDARD_STREAM:
                return "npy"
            case "pnm" if source.path == STANDARD_STREAM:
                return "pnm"
            case "video" | "detections" if may_be_video:
                return "mp4"
        return "png"
