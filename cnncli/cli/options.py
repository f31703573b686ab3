"""The shared options that `train`, `score` and the other commands take too."""

from typing import TYPE_CHECKING

from cnncli.cli.image_command import SHARED_FIELDS, get_annotation

if TYPE_CHECKING:
    Jobs = int | None
    Quiet = bool
    Debug = bool
else:
    Jobs, Quiet, Debug = (get_annotation(SHARED_FIELDS[name]) for name in ("jobs", "quiet", "debug"))
