"""A classification data set: a directory for each class, optionally below train/, valid/ and test/."""

import os
from typing import NamedTuple

from cnncli.core.context import get_reporter
from cnncli.core.errors import CnnError
from cnncli.core.text import format_count
from cnncli.datasets.pairs import list_files
from cnncli.pipeline.inputs import sort_naturally

PathsByClass = dict[str, list[str]]

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("valid", "val", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


class DirectorySplits(NamedTuple):
    train: PathsByClass
    validation: PathsByClass  # empty if there is no such split
    test: PathsByClass


def read_splits(directory: str) -> DirectorySplits:
    splits = _find_splits(directory)
    train_directory = splits.get("train") or next(iter(splits.values()), directory)
    train = _list_classes(train_directory)
    if len(train) < 2:
        contents = f"only one class, {next(iter(train))}" if train else "no subdirectories with images"
        raise CnnError(
            f"{train_directory} has {contents}, but a data set needs at least two class subdirectories"
        )
    held_out = []
    for split in ("validation", "test"):
        paths_by_class = _list_classes(splits[split]) if split in splits else {}
        for name in paths_by_class:
            if name not in train:
                raise CnnError(f"{splits[split]} has the class {name}, but {train_directory} does not")
        held_out.append(paths_by_class)
    if splits and "train" not in splits:  # it can only be scored
        train = {name: [] for name in train}
    return DirectorySplits(train, *held_out)


def _find_splits(directory: str) -> dict[str, str]:
    """Return each split's directory, or nothing if the subdirectories are classes. A class may be `train`."""
    names = _list_subdirectories(directory)
    splits: dict[str, str] = {}
    others = []
    for name in names:
        split = SPLIT_NAMES.get(name.lower().rpartition("_")[2])  # also seg_train
        path = os.path.join(directory, name)
        if split is None:
            others.append(name)
        elif splits.setdefault(split, path) != path:
            raise CnnError(f"{splits[split]} and {path} are both the {split} split; move or rename one")
    if others and ("train" not in splits or len(splits) == 1):
        return {}
    if others:
        get_reporter().log_message(f"skipping directories that are not splits: {', '.join(others)}")
    return splits


def _list_classes(directory: str) -> PathsByClass:
    paths_by_class: PathsByClass = {}
    loose_count = 0
    for source in list_files(directory):
        name, separator, _ = source.relative.partition(os.sep)
        if separator:
            paths_by_class.setdefault(name, []).append(source.path)
        else:
            loose_count += 1
    if loose_count:
        get_reporter().log_message(
            f"skipping {format_count(loose_count, 'image')} outside the subdirectories of {directory}"
        )
    empty_names = [name for name in _list_subdirectories(directory) if name not in paths_by_class]
    if empty_names:
        get_reporter().log_message(f"skipping subdirectories without images: {', '.join(empty_names)}")
    return paths_by_class


def _list_subdirectories(directory: str) -> list[str]:
    if not os.path.isdir(directory):
        return []
    with os.scandir(directory) as entries:
        return sort_naturally(entry.name for entry in entries if entry.is_dir() and entry.name[0] != ".")
