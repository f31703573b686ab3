"""A classification data set, from class directories or from arrays."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cnncli.core.errors import CnnError, UsageError
from cnncli.core.strips import Array
from cnncli.datasets import array_files, class_directories
from cnncli.io.read import Reader, read_file_bytes
from cnncli.operations.models import to_model_image


class Split(NamedTuple):
    images: list[str] | Array  # paths, or N x height x width [x 3]
    class_ids: Array

    def read_image(self, index: int) -> Array:
        return (
            read_image(self.images[index]) if isinstance(self.images, list) else np.array(self.images[index])
        )


EMPTY_SPLIT = Split([], np.zeros(0, np.int64))


class ClassDataset(NamedTuple):
    names: list[str]
    train: Split
    validation: Split  # empty if there is no such split
    test: Split
    files: list[str]

    @property
    def splits(self) -> tuple[Split, Split, Split]:
        return self.train, self.validation, self.test


def read_image(path: str) -> Array:
    """Read an image exactly as `segment` and `classify` do."""
    with read_file_bytes(path) as data:
        return decode_image(data)


def decode_image(data: bytes) -> Array:
    return to_model_image(Reader().read(data)).values.to_array()


def read_dataset(path: str, names: Sequence[str] = ()) -> ClassDataset:
    """`names` are those of an array's labels, from 0."""
    if not os.path.exists(path):
        raise CnnError(f"{path}: no such file or directory")
    if idx_paths := array_files.find_idx_files(path):
        return _from_arrays(path, array_files.read_idx(idx_paths), names, list(idx_paths.values()))
    if not os.path.isdir(path):
        if not path.lower().endswith(".npz"):
            raise CnnError(f"{path} is not a data set: a directory of classes, an .npz, or MNIST's IDX files")
        return _from_arrays(path, array_files.read_npz(path), names, [path])
    if names:
        raise UsageError(
            f"--labels is for masks and arrays; the classes of {path} have their directories' names"
        )
    directories = class_directories.read_splits(path)
    class_names = list(directories.train)
    train, validation, test = [
        Split(
            [file for files in split.values() for file in files],
            np.repeat([class_names.index(name) for name in split], list(map(len, split.values()))).astype(
                np.int64
            ),
        )
        for split in directories
    ]
    files = [file for split in directories for paths in split.values() for file in paths]
    return ClassDataset(class_names, train, validation, test, files)


def _from_arrays(
    path: str, arrays: dict[str, array_files.ArraySplit], names: Sequence[str], files: list[str]
) -> ClassDataset:
    values = np.unique(np.concatenate([split.labels for split in arrays.values()]))
    if names and (values.dtype.kind != "i" or values[0] < 0 or values[-1] >= len(names)):
        raise CnnError(
            f"{path} has the labels {values[0]} to {values[-1]}, but --labels names 0 to {len(names) - 1}"
        )
    values = np.arange(len(names)) if names else values
    train, validation, test = (
        Split(arrays[key].images, np.searchsorted(values, arrays[key].labels))
        if key in arrays
        else EMPTY_SPLIT
        for key in array_files.SPLIT_KEYS
    )
    return ClassDataset(list(names or map(str, values.tolist())), train, validation, test, files)
