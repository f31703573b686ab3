"""Label lists in JSON, YAML or Python objects."""

from collections.abc import Iterable, Mapping, Set
from typing import Any

from cnncli.core.colors import parse_color
from cnncli.models.labels.entries import LabelEntry, parse_integer, put_background_first

# The keys under which transformers, YOLO, COCO, Label Studio, Supervisely and Mapillary store the list.
LIST_KEYS = ("id2label", "names", "categories", "classes", "labels", "class_names", "class_to_idx")
NAME_KEYS = ("name", "title", "label", "class")


def parse_structure(data: Any) -> list[LabelEntry]:
    """Parse a list of names or records, names by id, or ids or colors by name."""
    if isinstance(data, Mapping):
        for key in LIST_KEYS:
            if isinstance(data.get(key), list | dict):
                return parse_structure(data[key])
        return _parse_mapping(data)
    if isinstance(data, Set):
        raise ValueError("a set has no order; pass a list of names, or a dict of names by id")
    if isinstance(data, str) or not isinstance(data, Iterable):
        raise ValueError("expected a list of names, or a name for each id")
    values = list(data)
    entries = [_parse_value(value) for value in values]
    if values and all(isinstance(value, Mapping) and "attributes" in value for value in values):
        # CVAT's raw labels, whose ids are database keys.
        return put_background_first([entry._replace(id=None) for entry in entries])
    return entries


def _parse_mapping(data: Mapping[Any, Any]) -> list[LabelEntry]:
    has_id_keys = all(parse_integer(key) is not None for key in data)
    # PyTorch's class_to_idx may have numerals as names, but its values are real integers.
    has_integer_values = all(isinstance(value, int) for value in data.values())
    if has_id_keys and not (has_integer_values and all(isinstance(key, str) for key in data)):
        return [_parse_value(value)._replace(id=parse_integer(key)) for key, value in data.items()]
    entries = []
    for name, value in data.items():
        entry = LabelEntry(str(name), parse_integer(value), parse_color(str(value)))
        if entry.id is None and entry.color is None:
            raise ValueError(f"expected a name for each id, but '{name}' has neither an id nor a color")
        entries.append(entry)
    return entries


def _parse_value(value: Any) -> LabelEntry:
    if isinstance(value, Mapping):
        name = next((value[key] for key in NAME_KEYS if key in value), None)
        if name is None:
            raise ValueError(f"a class has none of the keys {', '.join(NAME_KEYS)}")
        is_supervisely = "title" in value and "shape" in value  # whose ids are database keys
        id = None if is_supervisely else parse_integer(value.get("id"))
        return LabelEntry(str(name), id, parse_color(str(value.get("color"))))
    if isinstance(value, list) and len(value) == 2 and isinstance(value[1], str):  # Keras: synset and name
        return LabelEntry(value[1], parse_integer(value[0]))
    if value is None or isinstance(value, list | tuple):
        raise ValueError(f"expected a class name, but found {value}")
    return LabelEntry.from_text(str(value))
