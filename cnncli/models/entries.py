"""A model's cache entries. Their names share a prefix, so that they can be removed together."""

import re
import shutil

from cnncli.core.cache import get_cache_directory
from cnncli.models.model import Model


def get_entry_name(model: Model, key: str) -> str:
    name = re.sub(r"[^\w.-]+", "-", model.name, flags=re.ASCII).strip("-.")[-80:]
    return f"models/{name}@{key}"


def remove_entries(model: Model) -> None:
    for directory in get_cache_directory().glob(get_entry_name(model, "*")):
        shutil.rmtree(directory)
