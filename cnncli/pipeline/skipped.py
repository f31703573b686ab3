"""Find the images that the input search missed because they are inside an output directory."""

import os
from collections.abc import Iterable

from cnncli.io.formats import INPUT_EXTENSIONS, get_extension
from cnncli.pipeline.records.journal import Journal
from cnncli.pipeline.records.marker import MARKER, read_marker


def find_unrecorded_images(directories: Iterable[str]) -> list[str]:
    """Return the images in `directories` that have no journal record."""
    unrecorded_paths = []
    for directory in directories:
        if (marker := read_marker(directory)) and marker.version == 1:
            continue  # version 1 has no records, so every file counts as a result
        records = Journal(directory, directory).read()
        for parent, children, names in os.walk(directory):
            nested = [child for child in children if os.path.exists(os.path.join(parent, child, MARKER))]
            unrecorded_paths += find_unrecorded_images(os.path.join(parent, child) for child in nested)
            children[:] = [child for child in children if child[0] != "." and child not in nested]
            images = (name for name in names if name[0] != "." and get_extension(name) in INPUT_EXTENSIONS)
            for path in (os.path.join(parent, name) for name in images):
                if not records.find_records(path.removeprefix(os.path.join(directory, ""))):
                    unrecorded_paths.append(path)
    return unrecorded_paths
