"""Input discovery. Paths are strings, as pathlib would take a second for 100,000 of them."""

import codecs
import os
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from cnncli.core.context import get_reporter
from cnncli.core.errors import CnnError, InputError
from cnncli.core.parallel import PrefetchIterator
from cnncli.core.text import format_count
from cnncli.io.files import STANDARD_STREAM, is_directory_path, is_stream
from cnncli.io.formats import (
    INPUT_EXTENSIONS,
    SNIFF_BYTES,
    VIDEO_CONTAINERS,
    Family,
    detect_family,
    get_extension,
)
from cnncli.io.read import Reader, read_bytes
from cnncli.pipeline.records.marker import MARKER

MAX_SNIFFED_FILES = 1000  # with more paths than this, the extension determines the format family
# The wait for a pipe's second image, where that affects only scheduling and not results.
PEEK_TIMEOUT_SECONDS = 1
MP4 = re.compile(rb"....(?:ftyp|moov|mdat|wide|free)", re.DOTALL)
DIGITS = re.compile("[0-9]+")


class Source(NamedTuple):
    path: str
    relative: str  # its output path, relative to an output directory
    family: Family
    directory: str | None = None  # the input directory in which it was found
    data: bytes | None = None  # the first frame of a pipe, which can be read only once
    stream: Iterator[bytes] | None = None  # the remaining frames, or a video's remaining chunks
    starts_with_frame: bool = False  # whether a pipe's first image is a frame, even if no other follows
    members: tuple["Source", ...] = ()  # the files that are its frames

    @property
    def name(self) -> str:
        return "stdin" if self.path == STANDARD_STREAM else self.path

    @property
    def is_sequence(self) -> bool:
        """Whether it has several frames, as far as is known without decoding it."""
        return self.family in ("video", "detections") or self.stream is not None or bool(self.members)

    def read(self, check_head: Callable[[bytes, int], None]) -> bytes:
        if self.data is not None:
            return self.data
        try:
            return read_bytes(self.path, check_head)
        except OSError as error:
            is_matrix = re.fullmatch(r"(?=.*[\s,;])[-+.\d\s,;\[\]]+", self.path)
            advice = '; to type a matrix, pipe it in: echo "1 2; 3 4" | cnn ...' if is_matrix else ""
            raise InputError(f"{error.strerror or error}{advice}") from error


@dataclass
class Search:
    """A recursive search for inputs, which skips output directories."""

    output: str | None  # the real path of -o
    includes_output_directories: bool = False  # whether to search directories that have a marker
    save_paths: Collection[str] = ()  # the real path of each --save
    skipped_directories: list[str] = field(default_factory=list)

    def walk(
        self, root: str, directory: str, relative: str = "", ancestors: frozenset[str] = frozenset()
    ) -> Iterator[Source]:
        ancestors |= {os.path.realpath(directory)}  # a symlink to one would be a cycle
        try:
            with os.scandir(directory) as listing:
                entries = {entry.name: _is_directory(entry) for entry in listing if entry.name[0] != "."}
        except OSError:
            yield Source(directory, relative, "image", root)  # fails when it is read, like a file
            return
        prefix = os.path.join(directory, "")
        for name in sort_naturally(entries):
            path = prefix + name
            if not entries[name]:
                if family := _get_family_by_name(name):
                    yield Source(path, relative + name, family, root)
                elif get_extension(name) in (*VIDEO_CONTAINERS, ".avi", ".webm"):
                    yield Source(path, relative + name, "video", root)
                continue
            real_path = os.path.realpath(path)
            if real_path in ancestors:
                continue
            is_marked = not self.includes_output_directories and os.path.exists(os.path.join(path, MARKER))
            if is_marked or real_path == self.output or real_path in self.save_paths:
                self.skipped_directories.append(path)
            else:
                yield from self.walk(root, path, relative + name + os.sep, ancestors)


def find_sources(names: list[str], outputs: Sequence[str | None]) -> tuple[list[Source], list[str]]:
    """Return the inputs and the skipped output directories. `outputs` has each --save path, then -o."""
    sources: list[Source] = []
    *saves, output = outputs
    save_paths = {os.path.realpath(save) for save in saves if save}
    search = Search(os.path.realpath(output) if output else None, save_paths=save_paths)
    # A file argument keeps its path relative to the current or the output directory, whichever is nearer.
    bases = [os.path.join(os.path.abspath(directory), "") for directory in (os.curdir, output or os.curdir)]
    names_by_absolute_path = {
        name if name == STANDARD_STREAM else os.path.normpath(os.path.join(bases[0], name)): name
        for name in names
    }
    for absolute, name in names_by_absolute_path.items():
        relative_paths = [absolute.removeprefix(base) for base in bases if absolute.startswith(base)]
        relative = min(relative_paths, key=len) if relative_paths else os.path.basename(name)
        if name == STANDARD_STREAM:
            sources.append(_open_pipe(name, "000000", outputs, len(names)))
        elif len(names) > MAX_SNIFFED_FILES and (family := _get_family_by_name(name)):
            sources.append(Source(name, relative, family))
        elif os.path.isdir(name):
            sources += _scan_directory(name, search)
        elif is_stream(name):
            sources.append(_open_pipe(name, relative, outputs, len(names)))
        else:
            sources.append(_sniff_file(name, relative))
    return sources, search.skipped_directories


def sort_naturally(names: Iterable[str]) -> list[str]:
    """Sort names with embedded numbers in numeric order: frame2 before frame10."""
    return sorted(sorted(names), key=lambda name: DIGITS.sub(lambda number: number[0].zfill(24), name))


def join_as_frames(sources: list[Source], keeps_order: bool) -> Source:
    """Join images into one sequence. File arguments are sorted, as a shell's glob puts 10 before 2."""
    if not (keeps_order or any(source.directory for source in sources)):
        by_path = {source.path: source for source in sources}
        sources = [by_path[path] for path in sort_naturally(by_path)]
    name = sources[0].directory or os.path.dirname(sources[0].path) or os.curdir
    return Source(name, sources[0].relative, "image", members=tuple(sources))


def prepare_for_tracking(source: Source) -> Source:
    """Text is a file of detections, and a file argument may have pages."""
    if source.family == "txt":
        return source._replace(family="detections")
    return source._replace(starts_with_frame=True) if source.directory is None else source


def group_frames(sources: list[Source], keeps_order: bool) -> list[Source]:
    """Return a sequence for each directory's images. A single file, and files with pages, stay apart."""
    groups: dict[str, list[Source]] = {}
    for source in sources:
        if not source.is_sequence and source.data is None:
            groups.setdefault(os.path.dirname(source.path), []).append(source)
    return [
        join_as_frames(group, keeps_order)._replace(path=directory or os.curdir)
        for directory, group in groups.items()
        if group[0].directory or (len(group) > 1 and not _has_pages(group[0]))
    ]


def _has_pages(source: Source) -> bool:
    reader = Reader()
    try:
        return reader.read_first_frame(source.read(reader.check_head)).frames != 1
    except InputError:  # reported when it is processed
        return False


def expand_wildcards(names: list[str]) -> list[str]:
    """Expand * and ? on Windows, whose shells leave that to the program."""
    if sys.platform != "win32":
        return names
    import glob

    return [
        match
        for name in names
        for match in (not os.path.exists(name) and sort_naturally(glob.glob(name))) or [name]
    ]


def read_path_list(list_file: str, null_separated: bool) -> list[str]:
    with open(sys.stdin.fileno() if list_file == STANDARD_STREAM else list_file, "rb") as file:
        data = file.read().removeprefix(codecs.BOM_UTF8)
    if b"\0" in data and not null_separated:
        raise CnnError(f"{list_file} has NUL bytes; add -0 if they separate the paths, or save it as UTF-8")
    try:
        names = [os.fsdecode(name) for name in (data.split(b"\0") if null_separated else data.splitlines())]
    except UnicodeDecodeError as error:  # only on Windows
        raise CnnError(f"{list_file} is not UTF-8 text; save it as UTF-8") from error
    names = [name if null_separated else _unquote_path(name) for name in names if name.strip()]
    if not names:
        raise CnnError(f"--files-from {list_file}: the list is empty")
    parents = {os.path.dirname(name) for name in names}  # `find` lists a directory and its contents too
    leaves = (name for name in names if name.rstrip("/" + os.sep) not in parents)
    return [os.path.join(os.curdir, name) if name == STANDARD_STREAM else name for name in leaves]


def _unquote_path(line: str) -> str:
    """Strip the spaces and quotes around a listed path, unless a file has that exact name."""
    stripped = line.strip().strip('"')
    return line if stripped == line or os.path.lexists(line) else stripped


def _scan_directory(directory: str, search: Search) -> list[Source]:
    sources = list(search.walk(directory, directory))
    videos = [source.path for source in sources if source.family == "video"]
    advice = f"Pass a video by its own path, such as {videos[0]}" if videos else ""
    if len(videos) == len(sources):
        raise CnnError(f"{directory}: no images or .npy files in this directory. {advice}".rstrip(". "))
    if videos:
        get_reporter().log_message(f"skipping {format_count(len(videos), 'video')} in {directory}. {advice}")
    return [source for source in sources if source.family != "video"]


def _sniff_file(path: str, relative: str) -> Source:
    try:
        with open(path, "rb") as file:
            return Source(path, relative, detect_family(file.read(SNIFF_BYTES)))
    except OSError:  # reported when it is read, so that the other inputs continue
        return Source(path, relative, "image")


def _open_pipe(path: str, relative: str, outputs: Sequence[str | None], input_count: int) -> Source:
    from cnncli.io.sequences import is_frame
    from cnncli.io.streams import iter_chunks

    def iter_frames() -> Iterator[bytes]:
        is_stdin = path == STANDARD_STREAM
        with open(sys.stdin.fileno() if is_stdin else path, "rb", buffering=0, closefd=not is_stdin) as pipe:
            yield from iter_chunks(pipe)

    stream = PrefetchIterator(iter_frames(), 2)
    first = next(stream)
    writes_directory = any(output and is_directory_path(output) for output in outputs)
    uses_default_name = outputs[-1] is None and path != STANDARD_STREAM
    if detect_family(first) == "video":
        # Records need all of an input's bytes. An MP4 needs its index, which is usually at its end.
        is_live = not (writes_directory or uses_default_name) and input_count == 1
        if is_live and not (MP4.match(first) and b"mvex" not in first):
            return Source(path, relative, "video", data=first, stream=stream)
        return Source(path, relative, "video", data=b"".join([first, *stream]))
    starts_with_frame = is_frame(first)
    # There is no timeout if the result's name or scale depends on whether another image follows.
    must_wait = uses_default_name or (writes_directory and not starts_with_frame)
    is_single = stream.wait_for_end(None if must_wait or input_count > 1 else PEEK_TIMEOUT_SECONDS)
    is_framed = starts_with_frame and not (is_single and must_wait)
    return Source(path, relative, detect_family(first), None, first, None if is_single else stream, is_framed)


def _get_family_by_name(name: str) -> Family | None:
    extension = get_extension(name)
    if extension not in INPUT_EXTENSIONS:
        return None
    return "npy" if extension == ".npy" else "image"


def _is_directory(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # is_dir raises on a link to itself
