"""The images that a teacher labels: those without a mask, and those of --unlabelled."""

import functools
import itertools
import math
import os
from collections.abc import Callable, Iterator, Sequence

from cnncli.core.context import get_reporter
from cnncli.core.errors import InputError
from cnncli.core.parallel import map_parallel
from cnncli.core.pixels import resize_image, to_bytes, to_rgb
from cnncli.core.spool import spool_arrays
from cnncli.core.strips import Array, Strips
from cnncli.core.text import format_count
from cnncli.core.tiles import TileGrid
from cnncli.datasets.classification import read_image
from cnncli.datasets.pairs import Pair, list_files
from cnncli.io.formats import SNIFF_BYTES, detect_family
from cnncli.io.read import Reader
from cnncli.masks.names import is_derived_name
from cnncli.operations.models import to_model_image

MAX_IMAGES = 400  # from each source, evenly spaced: the teacher takes a second for each


def find_unlabelled(images: str, pairs: Sequence[Pair], others: Sequence[str]) -> list[list[str]]:
    """Return the files of each source. Masks and results that lie among the images are left out."""
    labelled = {os.path.realpath(path) for pair in pairs for path in pair[:2]}
    groups = []
    for root in [images, *others]:
        paths = [source.path for source in list_files(root, may_be_empty=root == images)]
        paths = [path for path in paths if os.path.realpath(path) not in labelled]
        groups.append(
            [path for path in paths if path == root or not is_derived_name(os.path.splitext(path)[0])]
        )
        if skipped_count := len(paths) - len(groups[-1]):
            get_reporter().log_message(
                f"skipping {format_count(skipped_count, 'file')} named like a mask in {root}"
            )
        labelled.update(map(os.path.realpath, paths))
    return groups


def read_unlabelled(
    groups: list[list[str]], window_size: tuple[int, int] | None, input_size: tuple[int, int]
) -> Array:
    """Return N images, or windows of them, at `input_size`. Reading them first lets a bad file fail early."""

    def convert(read: Callable[[], Array]) -> list[Array]:
        image = read()
        grid = TileGrid.from_sizes(image.shape[:2], window_size or image.shape[:2])
        return [
            to_rgb(to_bytes(resize_image(tile, input_size), 0, 255))
            for tile in grid.iter_tiles(Strips.from_array(image))
        ]

    with get_reporter().report_step("reading the unlabelled images"):
        readers = itertools.chain.from_iterable(map(_iter_readers, groups))
        return spool_arrays(itertools.chain.from_iterable(map_parallel(convert, readers)), (*input_size, 3))


def _iter_readers(paths: list[str]) -> Iterator[Callable[[], Array]]:
    if len(paths) != 1 or not _is_video(paths[0]):
        yield from (
            functools.partial(read_image, path) for path in paths[:: 1 + (len(paths) - 1) // MAX_IMAGES or 1]
        )
        return
    try:
        video = Reader().open_video(paths[0])
        frame_count = video.count or sum(1 for _ in Reader().open_video(paths[0]).frames)
        for frame in itertools.islice(video.frames, 0, None, math.ceil(frame_count / MAX_IMAGES)):
            yield lambda read=frame.read: to_model_image(read()).values.to_array()  # type: ignore[misc]
    except InputError as error:
        raise InputError(f"{paths[0]}: {error}") from error


def _is_video(path: str) -> bool:
    with open(path, "rb") as file:
        return detect_family(file.read(SNIFF_BYTES)) == "video"
