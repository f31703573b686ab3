"""`--view crops`: a directory for each image, with a file for each object.

The number of files is unknown beforehand. So the image's planned output is a hidden list of their names,
which is written last, and which --resume keeps or not like any other result.
"""

import functools
import json
import os
import re
from collections.abc import Container
from dataclasses import replace
from pathlib import Path

from cnncli.core.choices import Format
from cnncli.core.errors import InputError
from cnncli.core.frame import Frame
from cnncli.io import files
from cnncli.pipeline.output import Encoded, encode
from cnncli.pipeline.records.fingerprints import InputFingerprint
from cnncli.pipeline.records.overwrite_policy import OutputChecker, OverwriteError, OverwritePolicy, Target
from cnncli.render.draw import Style
from cnncli.render.views import check_has_objects

CROP_NAME = re.compile(r"[^.].*-[0-9]+\.(png|jpg|webp|tif)", re.DOTALL)
WHITE = (255, 255, 255)


def encode_crops(frame: Frame, format: Format, style: Style) -> Encoded:
    from cnncli.render.objects import iter_crops

    check_has_objects(frame, "crops")
    if format == "jpg":
        style = replace(style, background=style.background or WHITE)
    crops = {
        f"{name}.{format}": b"".join(encode(Frame(crop), format, Style()).data)
        for name, crop in iter_crops(frame, style)
    }
    return Encoded([json.dumps(list(crops)).encode()], frame.image.values.shape, crops=crops)


def write_crops(policy: OverwritePolicy, target: Target, crops: dict[str, bytes]) -> None:
    """Write `crops` beside the list at `target`, and delete the unedited ones that an earlier run left."""
    checker, directory = policy.get_checker(target.item), os.path.dirname(target.path)
    contents = {os.path.join(directory, name): data for name, data in crops.items()}
    try:  # all are checked before any is written
        decisions = {
            path: checker.check_output(path, target.fingerprint, target.dependency) for path in contents
        }
    except OverwriteError as error:
        raise InputError(str(error)) from error
    for path, decision in decisions.items():
        if not decision.kept:
            record = functools.partial(
                policy.record, target._replace(path=path, decision=decision), None, True
            )
            files.write(path, [contents[path]], record)
    delete_crops(checker, target.path, target.fingerprint, kept_names=crops)


def delete_crops(
    checker: OutputChecker, list_path: str, fingerprint: InputFingerprint, kept_names: Container[str] = ()
) -> None:
    """Delete the unedited crops that the list at `list_path` names, if there is one."""
    try:
        listed_names = set(json.loads(Path(list_path).read_bytes()))
    except (OSError, ValueError, TypeError):
        return
    for path in list_crops(os.path.dirname(list_path)):
        name = os.path.basename(path)
        if (
            name in listed_names
            and name not in kept_names
            and checker.can_delete(path, fingerprint, follows_frames=True, repeats_stream=False)
        ):
            os.unlink(path)


def list_crops(directory: str) -> list[str]:
    names = os.listdir(directory) if os.path.isdir(directory) else []
    return [os.path.join(directory, name) for name in names if CROP_NAME.fullmatch(name)]
