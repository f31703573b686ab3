"""Outputs that hold the objects of a whole run. The main process writes them from the items' results."""

import contextlib
import json
import os
import tempfile
import time
from array import array
from collections.abc import Iterator
from typing import IO, Any

from cnncli.core.cache import compute_key, get_cache_directory
from cnncli.core.errors import UsageError
from cnncli.core.text import format_count
from cnncli.io import files
from cnncli.io.annotations import coco, mot
from cnncli.io.formats import COLLECTED_FORMATS, OUTPUT_EXTENSIONS, get_extension
from cnncli.pipeline.inputs import Source
from cnncli.pipeline.item_result import ItemResult
from cnncli.pipeline.job import Job
from cnncli.pipeline.naming import WorkItem
from cnncli.pipeline.planning import create_settings
from cnncli.pipeline.records.fingerprints import hash_file
from cnncli.pipeline.request import Request
from cnncli.pipeline.sources import ItemResults

MAX_LOG_AGE_SECONDS = 30 * 86400
WRITTEN = "written"  # starts a log's line that has the digest of the output


class Collector:
    """Each image's objects go to a log in the cache, which bounds the memory and lets --resume keep them."""

    def __init__(
        self, request: Request, job: Job, sources: list[Source], stack: contextlib.ExitStack
    ) -> None:
        options = self._options = request.options
        self._job = job
        self.path = files.resolve_output_path(options.output or files.STANDARD_STREAM)
        self.summary: str | None = None
        is_explicit = not files.is_directory_path(self.path)
        extension = COLLECTED_FORMATS[str(job.collected_format)]
        if not is_explicit:
            shard = f".{options.shard.replace('/', '-of-')}" if options.shard else ""
            self.path = os.path.join(self.path, f"annotations{shard}.{extension}")
        elif OUTPUT_EXTENSIONS.get(get_extension(self.path), extension) not in (extension, "csv"):
            raise UsageError(f"-o {self.path} and --format {job.collected_format} disagree; omit one")
        exists = os.path.isfile(self.path)
        files.check_inputs_not_replaced(
            [self.path] * exists, [*(source.path for source in sources), *job.chain.input_paths]
        )

        self._names = _get_file_names(sources)
        self._settings_key = create_settings(request, sources).key
        self._log = stack.enter_context(self._open_log())
        self._offsets, digests = self._read_log()
        if (
            exists
            and not options.force
            and (options.resume or not is_explicit)
            and hash_file(self.path) not in digests
        ):
            raise UsageError(
                f"{self.path} was edited, or not written by cnn. Choose another -o, or add --force"
            )
        self._check_shard()
        if not options.resume:
            self._offsets = {}
            self._log.truncate(0)
            self._log.writelines(f"{WRITTEN}\t{digest}\n".encode() for digest in digests[-1:])

    def mark_kept(self, items: list[WorkItem]) -> list[WorkItem]:
        self._keys = {item.source.path: self._compute_key(item.source) for item in items}
        return [
            item._replace(kept="current", kept_rows={"kept": True})
            if self._keys[item.source.path] in self._offsets
            else item
            for item in items
        ]

    def collect(self, item_results: Iterator[ItemResult]) -> ItemResults:
        """Yield `item_results`, and then write the file."""
        offsets, object_count, has_failed = array("q"), 0, False
        for item_result in item_results:
            key = self._keys[item_result.item.source.path]
            has_failed |= bool(item_result.error)
            if item_result.annotations and not item_result.error:
                entry = item_result.annotations | {
                    "name": self._get_name(item_result),
                    "frame": item_result.frame,
                }
                offsets.append(self._log.seek(0, os.SEEK_END))
                self._log.write(
                    f"{key if item_result.frame is None else '-'}\t{json.dumps(entry)}\n".encode()
                )
                self._log.flush()
            elif item_result.item.kept:
                offsets.append(self._offsets[key])
            yield item_result
        if has_failed and not offsets:
            return

        def iter_entries() -> Iterator[dict[str, Any]]:
            nonlocal object_count
            object_count = 0
            for offset in offsets:
                self._log.seek(offset)
                entry = json.loads(self._log.readline().partition(b"\t")[2])
                object_count += len(entry["objects"])
                yield entry

        chunks = coco.encode(iter_entries, self._options.shard)
        if self._job.collected_format == "mot":
            chunks = (
                line
                for entry in iter_entries()
                for line in mot.iter_lines(entry["frame"] or 0, entry["objects"])
            )
        files.write(self.path, chunks, self._record_output)
        if self.path != files.STANDARD_STREAM:
            counts = f"{format_count(len(offsets), 'image')}, {format_count(object_count, 'object')}"
            self.summary = f"wrote {self.path} ({counts})"

    def _open_log(self) -> IO[bytes]:
        if not files.is_stream(self.path):
            with contextlib.suppress(OSError):  # without a cache, a run cannot be resumed
                directory = get_cache_directory() / "annotations"
                directory.mkdir(parents=True, exist_ok=True)
                for log in directory.iterdir():
                    if log.stat().st_mtime < time.time() - MAX_LOG_AGE_SECONDS:
                        log.unlink()
                return open(directory / compute_key(os.path.realpath(self.path), self._options.shard), "a+b")
        return tempfile.TemporaryFile()

    def _read_log(self) -> tuple[dict[str, int], list[str]]:
        """Return the offset of each entry by its key, and the digests of the files written from them."""
        offsets, digests, offset = {}, [], self._log.seek(0)
        for line in self._log:
            if not line.endswith(b"\n"):  # an interrupted write
                self._log.truncate(offset)
                break
            key, _, value = line.decode().partition("\t")
            if key == WRITTEN:
                digests.append(value.strip())
            offsets[key] = offset
            offset += len(line)
        return offsets, digests

    def _compute_key(self, source: Source) -> str:
        fingerprint = self._job.outputs[-1].policy.get_fingerprint(source)
        identity = fingerprint.signature if fingerprint.path else fingerprint.digest
        name = self._names.get(source.path)
        return compute_key(self._settings_key, name, identity, self._job.hash_companion_files(source))

    def _get_name(self, item_result: ItemResult) -> str:
        source, index = item_result.item.source, item_result.frame
        if index is None:
            return self._names[source.path]
        if source.members:
            return self._names[source.members[index].path]
        return f"{os.path.splitext(self._names[source.path])[0]}/{index:06}.png"

    def _check_shard(self) -> None:
        other = coco.read_shard(self.path) if self._options.shard and not self._options.force else None
        if other not in (None, self._options.shard):
            raise UsageError(
                f"{self.path} holds shard {other}; give each shard its own file, or use -o DIRECTORY/"
            )

    def _record_output(self, temporary_path: str) -> None:
        self._check_shard()
        self._log.seek(0, os.SEEK_END)
        self._log.write(f"{WRITTEN}\t{hash_file(temporary_path)}\n".encode())
        self._log.flush()


def create_collector(
    request: Request, job: Job, sources: list[Source], items: list[WorkItem], stack: contextlib.ExitStack
) -> Collector:
    if job.collected_format == "mot" and request.options.shard:
        raise UsageError("--format mot holds one sequence, which --shard cannot divide")
    if job.collected_format == "mot" and len(items) > 1:
        raise UsageError(f"--format mot holds one sequence, but there are {len(items):,}")
    return Collector(request, job, sources, stack)


def _get_file_names(sources: list[Source]) -> dict[str, str]:
    """Return each input's path below the directory that contains all inputs, with forward slashes."""
    roots = {os.path.abspath(source.directory or os.path.dirname(source.path)) for source in sources}
    common = os.path.join(os.path.commonpath(roots), "")
    return {
        source.path: "stdin"
        if source.path == files.STANDARD_STREAM
        else os.path.abspath(source.path).removeprefix(common).replace(os.sep, "/")
        for source in sources
    }
