"""Pairing annotated images with image files or with results, by the ends of their paths."""

import os
from collections import defaultdict
from collections.abc import Sequence

from cnncli.core.errors import CnnError
from cnncli.io.annotations.records import AnnotatedImage
from cnncli.io.formats import INPUT_EXTENSIONS, get_extension
from cnncli.masks.names import iter_candidate_names

LAYOUT_DIRECTORIES = {"", ".", "..", "images", "labels", "jpegimages", "annotations"}

Parts = tuple[str, ...]


def match_names(images: Sequence[AnnotatedImage], subjects: Sequence[tuple[str, str]]) -> list[int | None]:
    """Return the index of each image's subject. A subject is a path, and that path below its root.

    They match if one path ends with the other, without the extension and a suffix such as .segment.
    """
    by_stem: dict[str, list[tuple[int, int, Parts, Parts]]] = defaultdict(list)
    for index, (path, relative) in enumerate(subjects):
        *directories, stem = _split_name(relative)
        for suffix_count, name in enumerate(iter_candidate_names(stem)):
            by_stem[name].append((index, suffix_count, tuple(directories), _split_name(path)[:-1]))

    exact: dict[Parts, list[int]] = defaultdict(list)
    for index, (_, relative) in enumerate(subjects):
        exact[_split_name(relative)].append(index)

    matches: list[int | None] = []
    owners: dict[int, AnnotatedImage] = {}
    for image in images:
        parts = _split_name(image.name)
        directories_of_name, ranked = parts[:-1], defaultdict(list)
        stem = next((name for name in iter_candidate_names(parts[-1]) if name in by_stem), "")
        if len(exact.get(parts, ())) == 1:  # without a scan, as every video has a frame 000000
            ranked[False, 0, False], stem = exact[parts], ""
        for index, suffix_count, below_root, absolute in by_stem.get(stem, ()):
            if _ends_with(absolute, directories_of_name) or _ends_with(directories_of_name, below_root):
                is_other_file = os.path.basename(subjects[index][1]) != image.name.rpartition("/")[2]
                ranked[below_root != directories_of_name, suffix_count, is_other_file].append(index)
        if not ranked:
            matches.append(None)
            continue
        match, *others = ranked[min(ranked)]
        name = subjects[match][1]
        if others:
            raise CnnError(
                f"{image.path}: {image.name} could be {name} or {subjects[others[0]][1]}; move or rename one"
            )
        if (owner := owners.setdefault(match, image)) is not image:
            raise CnnError(f"{owner.path} and {image.path} both annotate {name}; remove one")
        matches.append(match)
    return matches


def _split_name(path: str) -> Parts:
    *directories, name = path.replace("\\", "/").split("/")
    stem = name.rpartition(".")[0] if get_extension(name) in INPUT_EXTENSIONS else name
    return *(directory for directory in directories if directory.lower() not in LAYOUT_DIRECTORIES), stem


def _ends_with(parts: Parts, end: Parts) -> bool:
    return len(end) <= len(parts) and parts[len(parts) - len(end) :] == end
