"""Pairing each labelled file with its image or result, by name."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from cnncli.core.context import get_reporter
from cnncli.core.errors import CnnError, InputError, UsageError
from cnncli.core.text import format_count
from cnncli.datasets.annotation_files import read_annotations
from cnncli.datasets.annotation_pairs import match_names
from cnncli.datasets.drawn_masks import DrawnMask, create_drawn_masks
from cnncli.datasets.exports import select_masks
from cnncli.masks.files import read_mask
from cnncli.masks.label_keys import Mask
from cnncli.masks.labels import LabelOptions
from cnncli.masks.names import NAME_SUFFIX, iter_candidate_names
from cnncli.pipeline.inputs import Search, Source

ANY_SUFFIX = re.compile(r"\.[^\W\d]\w*$")  # not numeric: frame.001 does not pair with frame


class Pair(NamedTuple):
    subject: str  # an image, or a result
    labelled: str  # its mask, or its ground truth
    drawn_mask: DrawnMask | None = None  # if `labelled` is an annotation file

    def read_mask(self, subject_size: tuple[int, int]) -> Mask:
        return self.drawn_mask.draw(subject_size) if self.drawn_mask else read_mask(self.labelled)

    @property
    def embedded_image(self) -> bytes | None:
        """The subject's bytes, if it exists only inside its annotation file."""
        read = (
            self.drawn_mask.image.embedded_image
            if self.drawn_mask and self.subject == self.labelled
            else None
        )
        return read() if read else None


def list_files(path: str, may_be_empty: bool = False) -> list[Source]:
    """List the images and arrays under a directory recursively, or return the single file."""
    if not os.path.exists(path):
        raise CnnError(f"{path}: no such file or directory")
    if not os.path.isdir(path):
        return [Source(path, os.path.basename(path), "image")]
    search = Search(None, includes_output_directories=True)
    sources = [source for source in search.walk(path, path) if source.family != "video"]
    if not (sources or may_be_empty):
        raise CnnError(f"{path}: no images or .npy files in this directory")
    return sources


def pair_results(results: str, truth: str, labelled: list[Source] | None = None) -> list[Pair]:
    subjects, labelled = list_files(results), labelled or list_files(truth)
    if _is_within(truth, results):
        subjects = _exclude_sources(subjects, list_files(truth))
    elif _is_within(results, truth):
        labelled = _exclude_sources(labelled, subjects)
    return _pair_by_name(subjects, labelled, "result", results)


def pair_labels(
    subjects: str, label_paths: Sequence[str], options: LabelOptions, noun: str
) -> tuple[list[Pair], LabelOptions]:
    """Pair images or results, as `noun` says, with masks or annotations. These may add to `options`."""
    if annotations := read_annotations(label_paths, options.names, subjects):
        masks, options = create_drawn_masks(annotations, options)
        return _pair_annotations(subjects, masks, noun), options
    if len(label_paths) > 1:
        raise UsageError(f"only annotation files can be listed together, but {label_paths[0]} has none")
    sources, options = select_masks(list_files(label_paths[0]), options)
    return (_pair_images if noun == "image" else pair_results)(subjects, label_paths[0], sources), options


def _pair_annotations(root: str, masks: list[DrawnMask], noun: str) -> list[Pair]:
    has_embedded_images = noun == "image" and all(mask.image.embedded_image for mask in masks)
    sources = list_files(root, may_be_empty=has_embedded_images)
    if len(masks) == 1 and not os.path.isdir(root):
        return [Pair(root, masks[0].image.path, masks[0])]
    subjects = [(os.path.abspath(source.path), source.relative) for source in sources]
    matches = match_names([mask.image for mask in masks], subjects)
    pairs = []
    for mask, index in zip(masks, matches, strict=True):
        image = mask.image
        if index is not None:
            pairs.append(Pair(sources[index].path, image.path, mask))
        elif noun == "image" and image.embedded_image:
            pairs.append(Pair(image.path, image.path, mask))
        elif os.path.isdir(root):
            advice = (
                "Label Studio's PNG export has no image names; export as JSON."
                if image.name.startswith("task-")
                else None
            )
            raise CnnError(f"{image.path}: there is no {noun} for {image.name} in {root}", advice)
    if not pairs:
        raise CnnError(f"{masks[0].image.path} has no annotations for {root}")
    if unpaired_count := len(sources) - len(set(matches) - {None}):
        get_reporter().log_message(f"skipping {format_count(unpaired_count, noun)} without annotations")
    return pairs


def _pair_images(images: str, masks: str, labelled: list[Source]) -> list[Pair]:
    """The masks may be in a subdirectory of `images`, or beside them with names such as a.mask.png."""
    subjects = list_files(images)
    if os.path.samefile(images, masks):
        labelled = [source for source in labelled if NAME_SUFFIX.search(_get_stem(source))]
        if not labelled:
            raise UsageError(f"{masks} holds both images and masks, but no file is named like a.mask.png")
    if _is_within(images, masks):
        return _pair_by_name(subjects, _exclude_sources(labelled, subjects), "image", images)
    return _pair_by_name(_exclude_sources(subjects, labelled), labelled, "image", images)


def check_sizes(pair: Pair, subject: tuple[int, ...], labelled: tuple[int, ...]) -> None:
    """Raise InputError unless the two (height, width) sizes are equal."""
    if subject != labelled:
        actual, expected = (f"{width}x{height}" for height, width in (labelled, subject))
        advice = "Images are rotated by their EXIF orientation; rotate the other file to match."
        name = f"{pair.drawn_mask.image.name} in {pair.labelled}" if pair.drawn_mask else pair.labelled
        raise InputError(
            f"{name} is {actual}, but {pair.subject} is {expected}",
            advice if subject == labelled[::-1] else None,
        )


def _pair_by_name(subjects: list[Source], labelled: list[Source], noun: str, subject_root: str) -> list[Pair]:
    if len(subjects) == len(labelled) == 1 and not (subjects[0].directory or labelled[0].directory):
        return [Pair(subjects[0].path, labelled[0].path)]
    # Name -> number of suffixes stripped to reach it -> subject paths.
    by_name: dict[str, dict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
    for source in subjects:
        for suffix_count, name in enumerate(iter_candidate_names(_get_stem(source))):
            by_name[name][suffix_count].append(source.path)
        by_name[source.relative][0].append(source.path)  # a.jpg.png distinguishes a.jpg from a.png

    paired: dict[str, str] = {}
    for source in labelled:
        candidates = [by_name[name] for name in iter_candidate_names(_get_stem(source)) if name in by_name]
        matches = candidates[0][min(candidates[0])] if candidates else None
        matches = matches or by_name.get(ANY_SUFFIX.sub("", _get_stem(source)), {}).get(0)
        if not matches:
            raise CnnError(
                f"{source.path} has no {noun} in {subject_root}",
                "Files pair by their paths below the two directories, without the extension and a suffix "
                "such as .segment or _mask.",
            )
        same_name = [path for path in matches if path.endswith(os.path.basename(source.path))]
        subject, *others = same_name if len(matches) > 1 and same_name and noun == "result" else matches
        if others:
            raise CnnError(f"{source.path} could belong to {subject} or to {others[0]}; move or rename one")
        if paired.setdefault(subject, source.path) != source.path:
            raise CnnError(f"{paired[subject]} and {source.path} both belong to {subject}; remove one")
    if unpaired_count := len(subjects) - len(paired):
        missing = "ground truth" if noun == "result" else "a mask"
        get_reporter().log_message(f"skipping {format_count(unpaired_count, noun)} without {missing}")
    return [Pair(*pair) for pair in paired.items()]


def _get_stem(source: Source) -> str:
    return os.path.splitext(source.relative)[0]


def _is_within(inner: str, outer: str) -> bool:
    return os.path.realpath(inner).startswith(os.path.join(os.path.realpath(outer), ""))


def _exclude_sources(sources: list[Source], others: list[Source]) -> list[Source]:
    excluded = {os.path.abspath(other.path) for other in others}
    return [source for source in sources if os.path.abspath(source.path) not in excluded]
