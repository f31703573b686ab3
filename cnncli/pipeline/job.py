"""The configuration that all inputs of a run have in common. It is pickled for workers."""

import os
from dataclasses import dataclass, field

from cnncli.core.cache import compute_key
from cnncli.core.signatures import format_strict_signature
from cnncli.core.values import InputLocation
from cnncli.operations.chain import Chain
from cnncli.pipeline.inputs import Source
from cnncli.pipeline.opening import InputOpener
from cnncli.pipeline.records.fingerprints import hash_file
from cnncli.pipeline.records.overwrite_policy import OverwritePolicy
from cnncli.render.draw import Style


@dataclass(frozen=True)
class Output:
    """One destination of a run: that of -o, or of a --save."""

    stage_index: int
    style: Style = field(default_factory=Style)
    policy: OverwritePolicy = field(default_factory=OverwritePolicy)
    copies_audio: bool = False

    @property
    def is_figure(self) -> bool:
        return self.style.view == "figure"


@dataclass(frozen=True)
class Job:
    chain: Chain
    opener: InputOpener
    outputs: tuple[Output, ...]  # each --save, then -o
    keeps_result: bool = False  # for a preview
    collected_format: str | None = None  # of a file that holds the objects of a whole run
    has_terminal: bool = False  # whether stdout is a terminal, where a matrix's columns are aligned
    common_directory: str | None = None  # the inputs' common ancestor, for pairing them with companions

    @property
    def batch_size(self) -> int:
        """1 for a figure, which carries its scales from frame to frame like a stateful operation."""
        return 1 if any(output.is_figure for output in self.outputs) else self.chain.batch_size

    def get_location(self, source: Source, frame_index: int | None = None) -> InputLocation | None:
        """Return the names by which an image's companion files are found, if the chain reads any."""
        if not self.chain.companions:
            return None
        if frame_index is not None and source.members:
            return self.get_location(source.members[frame_index])
        location = InputLocation(source.path, (source.relative,))
        if source.directory is None:
            location = InputLocation.from_path(source.path, self.common_directory)
        return location._replace(frame=frame_index, is_only_input=self.common_directory is None)

    def find_companion_files(self, source: Source, frame_index: int | None = None) -> list[str]:
        """Return the files that the chain's companion directories hold for an image."""
        location = self.get_location(source, frame_index)
        if not location:
            return []
        paths = (companion.find_path(location) for companion in self.chain.companions)
        return [path for path in paths if path]

    def hash_companion_files(self, source: Source, frame_index: int | None = None) -> str:
        return "".join(map(hash_file, self.find_companion_files(source, frame_index)))

    def hash_video_companion_files(self, source: Source) -> str:
        """Hash all frames' files by their stat signatures, since the frame count may be unknown."""
        if not self.chain.companions:
            return ""
        directories = {os.path.dirname(path) for path in self.find_companion_files(source, 0)}
        directories = directories or {entry.directory for entry in self.chain.companions if entry.directory}
        files = (entry for directory in directories for entry in os.scandir(directory) if entry.is_file())
        visible = (entry for entry in files if entry.name[0] != ".")
        return compute_key(sorted((entry.name, format_strict_signature(entry.stat())) for entry in visible))
