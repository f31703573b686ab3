"""The names of files that are derived from an image, such as a.segment.png and a_mask.png."""

import re
from collections.abc import Iterator

from cnncli.io.formats import INPUT_EXTENSIONS

NAME_SUFFIX = re.compile(
    r"(?i)(?:[._-](?:segment|detect|seg|masks?|labels?|strokes|depth|truth|gt|annot)|(?-i:_L)"
    r"|_Simple Segmentation|_leftImg8bit|_gt(?:Fine|Coarse)_label(?:Train)?Ids"  # ilastik and Cityscapes
    rf"|{'|'.join(map(re.escape, sorted(INPUT_EXTENSIONS)))})$"
)


def is_derived_name(stem: str) -> bool:
    """A stereo camera's _L and Cityscapes' _leftImg8bit are suffixes of images too."""
    suffix = NAME_SUFFIX.search(stem)
    return bool(suffix and suffix[0] not in ("_L", "_leftImg8bit"))


def iter_candidate_names(stem: str) -> Iterator[str]:
    """Yield `stem`, and then the remainder after stripping each suffix."""
    yield stem
    while suffix := NAME_SUFFIX.search(stem):
        stem = stem[: suffix.start()]
        yield stem
