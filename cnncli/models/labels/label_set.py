"""Reading `--labels` from text, a file or a Python object, and checking its ids."""

import csv
import json
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

from cnncli.core.colors import Color
from cnncli.core.errors import UsageError, get_first_line
from cnncli.models.class_names import generate_class_names
from cnncli.models.labels.entries import LabelEntry
from cnncli.models.labels.structured import parse_structure
from cnncli.models.labels.text import parse_list, parse_text

LabelsArgument: TypeAlias = str | os.PathLike[str] | Iterable[str] | Mapping[Any, Any] | None

VOID_ID = 255
MAX_CLASS_ID = 65_535


@dataclass(frozen=True)
class LabelSet:
    names: tuple[str, ...] = ()  # by id; an id that the list skips is "class N"
    colors: tuple[Color | None, ...] = ()  # by id; empty if no class has one
    ignored: frozenset[int | Color] = frozenset()  # ids and colors that the list marks as unlabelled
    path: str | None = None


def read_labels(labels: LabelsArgument) -> LabelSet:
    if labels is None:
        return LabelSet()
    text = os.fspath(labels) if isinstance(labels, str | os.PathLike) else ""
    try:
        if not isinstance(labels, str | os.PathLike):
            return _index_by_id(parse_structure(labels))
        if os.path.exists(text):
            return replace(_index_by_id(_parse_file(Path(text))), path=os.path.abspath(text))
        if isinstance(labels, os.PathLike) or ("," not in text and re.search(r"[./\\]", text)):
            raise ValueError("no such file")
        return _index_by_id(parse_list([cell.strip() for cell in text.split(",")]))
    except UnicodeDecodeError as error:
        raise UsageError(f"--labels {text}: not UTF-8 text; save it as UTF-8") from error
    except json.JSONDecodeError as error:
        raise UsageError(f"--labels {text}: not valid JSON: {error}") from error
    except (ValueError, csv.Error) as error:
        raise UsageError(f"{f'--labels {text}'.strip()}: {error}") from error


def _parse_file(path: Path) -> list[LabelEntry]:
    text = path.read_text("utf-8-sig").strip("\ufeff")
    if "\0" in text:
        raise ValueError("not UTF-8 text; save it as UTF-8")
    if path.suffix.lower() == ".json":
        return parse_structure(json.loads(text))
    if re.match(r"\s*(<[?\w]|item\s*\{|\w+\s*=\s*[\[{(])", text):
        raise ValueError("XML, protobuf and source code are not read; list 'ID NAME' on each line")
    if path.suffix.lower() in (".yaml", ".yml") or text.lstrip().startswith(("[", "{")):
        import yaml

        try:
            # YAML covers Python's literals too. This loader keeps names such as `no` and `on` as text.
            return parse_structure(yaml.load(text, yaml.BaseLoader))
        except yaml.YAMLError as error:
            raise ValueError(f"not valid YAML: {get_first_line(error)}") from error
    return parse_text(text)


def _index_by_id(entries: list[LabelEntry]) -> LabelSet:
    entries = [entry._replace(name=" ".join(entry.name.split())) for entry in entries]
    if not entries:
        raise ValueError("the list has no classes")
    if not all(entry.name for entry in entries):
        raise ValueError("expected a name for each class, but one is empty")
    has_ids = {entry.id is not None for entry in entries}
    if len(has_ids) > 1:
        raise ValueError("only some classes have an id")
    first_id = -1 if entries[0].name == "__ignore__" else 0  # LabelMe's numbering
    by_id: dict[int, LabelEntry] = {}
    for index, entry in enumerate(entries, first_id):
        id = index if entry.id is None else entry.id
        if not -1 <= id <= MAX_CLASS_ID:
            raise ValueError(f"'{entry.name}' has the id {id}, but ids range from 0 to {MAX_CLASS_ID}")
        if id in by_id and id not in (-1, VOID_ID):
            raise ValueError(f"'{by_id[id].name}' and '{entry.name}' both have the id {id}")
        by_id[id] = entry

    void_ids = {-1, VOID_ID} if max(by_id.keys() - {VOID_ID}, default=0) < VOID_ID - 1 else {-1}
    ignored: set[int | Color] = {*(void_ids & by_id.keys())}
    ignored |= {entry.color for entry in entries if entry.id in void_ids and entry.color}
    by_id = {id: entry for id, entry in by_id.items() if id not in void_ids}
    class_count = max(by_id, default=0) + 1
    if len(by_id) < class_count and len({entry.name for entry in by_id.values()}) < len(by_id):
        raise ValueError("a name repeats, so the numbers may be parts of names; write 'ID,NAME' from id 0")
    classes = [by_id.get(id, LabelEntry(name)) for id, name in enumerate(generate_class_names(class_count))]
    colors = tuple(entry.color for entry in classes)
    return LabelSet(tuple(entry.name for entry in classes), colors if any(colors) else (), frozenset(ignored))
