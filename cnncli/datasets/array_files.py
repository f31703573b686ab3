"""Classification data sets as arrays: an .npz with Keras's or MedMNIST's keys, or MNIST's IDX files."""

import contextlib
import gzip
import math
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple

import numpy as np

from cnncli.core.errors import InputError
from cnncli.core.spool import spool_arrays
from cnncli.core.strips import Array

SPLIT_KEYS = {"train": ("train",), "validation": ("val", "valid", "validation"), "test": ("test",)}
IDX_NAME = re.compile(
    r"(?P<prefix>(.*-)?)(?P<split>train|t10k|test)-(?P<part>images|labels)[-.]idx[13]-ubyte(\.gz)?"
)
CHUNK_BYTES = 1 << 24
READ_ERRORS = (ValueError, EOFError, zipfile.BadZipFile, zlib.error, gzip.BadGzipFile)


class ArraySplit(NamedTuple):
    images: Array  # N x height x width [x 3], uint8
    labels: Array


def find_idx_files(path: str) -> dict[tuple[str, str], str]:
    """Return the files by split and part, for a directory of them or for one of them."""
    if not (os.path.isdir(path) or IDX_NAME.fullmatch(os.path.basename(path))):
        return {}
    directory = path if os.path.isdir(path) else os.path.dirname(path)
    matches = list(
        filter(None, map(IDX_NAME.fullmatch, sorted(os.listdir(directory or os.curdir), reverse=True)))
    )
    if named := IDX_NAME.fullmatch(os.path.basename(path)):
        matches = [match for match in matches if match["prefix"] == named["prefix"]]
    if len({match["prefix"] for match in matches}) > 1:
        raise InputError(f"{path} has the IDX files of several data sets; name one, such as {matches[0][0]}")
    paths = {
        (match["split"].replace("t10k", "test"), match["part"]): os.path.join(directory, match[0])
        for match in matches
    }
    return {key: file for key, file in paths.items() if os.path.isfile(file)}


def read_idx(paths: dict[tuple[str, str], str]) -> dict[str, ArraySplit]:
    splits = {}
    for split in sorted({split for split, _ in paths}):
        if missing := [part for part in ("images", "labels") if (split, part) not in paths]:
            raise InputError(
                f"{next(iter(paths.values()))}: the IDX file of the {split} {missing[0]} is not beside it"
            )
        images, labels = (_read_idx_file(paths[split, part]) for part in ("images", "labels"))
        with _name_read_errors(paths[split, "images"]):
            splits[split] = _create_split(images, labels)
    return splits


def _read_idx_file(path: str) -> Array:
    opener: Any = gzip.open if path.endswith(".gz") else open
    with _name_read_errors(path), opener(path, "rb") as file:
        head = file.read(4)
        if head not in (b"\0\0\x08\x01", b"\0\0\x08\x03"):
            raise ValueError("it is not an IDX file of bytes")
        shape = tuple(np.frombuffer(file.read(4 * head[3]), ">u4").tolist())
        return spool_arrays(_iter_chunks(file, shape, np.dtype(np.uint8)), shape[1:])


def read_npz(path: str) -> dict[str, ArraySplit]:
    splits = {}
    with _name_read_errors(path), zipfile.ZipFile(path) as archive:
        members = {name.removesuffix(".npy").lower(): name for name in archive.namelist()}
        for split, words in SPLIT_KEYS.items():
            pairs = [
                pair
                for word in words
                for pair in ((f"x_{word}", f"y_{word}"), (f"{word}_images", f"{word}_labels"))
            ]
            for image_key, label_key in (pair for pair in pairs if pair[0] in members):
                if label_key not in members:
                    raise ValueError(f"it has {image_key}, but no {label_key}")
                with _name_read_errors(image_key):
                    images = _read_images(lambda name=members[image_key]: archive.open(name))  # type: ignore[misc]
                    splits[split] = _create_split(
                        images, np.lib.format.read_array(archive.open(members[label_key]))
                    )
        if not splits:
            raise ValueError(
                "expected x_train and y_train, or train_images and train_labels, "
                f"but it has {', '.join(members)}"
            )
    return splits


def _read_images(open_member: Callable[[], IO[bytes]]) -> Array:
    """Stream an .npy member to bytes. Floats are on 0..1 or on 0..255, which their maximum tells."""

    def iter_member_chunks() -> Iterator[Array]:
        with open_member() as file:
            read_header = (
                np.lib.format.read_array_header_1_0
                if np.lib.format.read_magic(file) == (1, 0)
                else np.lib.format.read_array_header_2_0
            )
            shape, is_fortran, dtype = read_header(file)
            if dtype.kind not in "buif" or len(shape) < 2 or not math.prod(shape):
                raise ValueError(f"expected numbers for N images, but it is {dtype} of shape {shape}")
            if is_fortran:
                yield np.lib.format.read_array(open_member())
            else:
                yield from _iter_chunks(file, shape, dtype)

    first = next(iter_member_chunks())
    if first.dtype == np.uint8:
        return spool_arrays(iter_member_chunks(), first.shape[1:])
    extremes = np.array([(chunk.min(), chunk.max()) for chunk in iter_member_chunks()], float)
    low, high = extremes.min(), extremes.max()
    if not 0 <= low <= high <= 255:
        raise ValueError(f"its values run from {low:g} to {high:g}, but pixels must be on 0..1 or 0..255")
    gain = 255.0 if high <= 1 else 1.0
    return spool_arrays((np.rint(chunk * gain) for chunk in iter_member_chunks()), first.shape[1:])


def _iter_chunks(file: IO[bytes], shape: tuple[int, ...], dtype: np.dtype[Any]) -> Iterator[Array]:
    element_bytes = math.prod(shape[1:]) * dtype.itemsize
    if not 0 < element_bytes <= 16 * CHUNK_BYTES:
        raise ValueError(f"its shape, {shape}, is not that of images")
    step = max(1, CHUNK_BYTES // element_bytes)
    for start in range(0, shape[0], step):
        count = min(step, shape[0] - start)
        if len(data := file.read(count * element_bytes)) < count * element_bytes:
            raise ValueError("it is truncated")
        yield np.frombuffer(data, dtype).reshape(count, *shape[1:])


def _create_split(images: Array, labels: Array) -> ArraySplit:
    shape = images.shape
    if images.ndim == 2 and math.isqrt(shape[1]) ** 2 == shape[1]:
        images = images.reshape(len(images), math.isqrt(shape[1]), -1)
    elif images.ndim == 4 and shape[3] not in (1, 3) and shape[1] in (1, 3):
        images = np.moveaxis(images, 1, -1)
    images = images[..., 0] if images.shape[3:] == (1,) else images
    if images.ndim < 3 or images.shape[3:] not in ((), (3,)):
        raise ValueError(f"its shape is {shape}, but expected N x height x width, with 1 or 3 channels")
    if labels.ndim == 2 and labels.shape[1] > 1:
        if not (np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all()):
            raise ValueError("some images have no class or several, but each needs exactly one")
        labels = labels.argmax(axis=1)
    if labels.size != len(images):
        raise ValueError(f"there are {len(images):,} images, but {labels.size:,} labels")
    if labels.dtype.kind == "f" and (np.nan_to_num(labels, nan=0.5) % 1).any():
        raise ValueError("its labels are not whole numbers")
    return ArraySplit(images, labels.ravel().astype(str if labels.dtype.kind in "SU" else np.int64))


@contextlib.contextmanager
def _name_read_errors(subject: str) -> Iterator[None]:
    try:
        yield
    except READ_ERRORS as error:
        raise InputError(f"{subject}: {error}") from error
