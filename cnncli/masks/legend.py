"""Maps each label key to a class id, from all the masks together."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from cnncli.core.colors import parse_color
from cnncli.core.errors import CnnError, UsageError
from cnncli.core.strips import Array
from cnncli.core.text import escape_unprintable
from cnncli.masks.inventory import MIN_GRAY_STEP, LabelInventory, resolve_keys
from cnncli.masks.label_keys import BLACK, Color, LabelKey
from cnncli.masks.labels import VOC_VOID_COLOR, VOID, LabelOptions, get_color_name
from cnncli.masks.paint import FAR_DISTANCE, NEAR_DISTANCE, SAME_DISTANCE, compute_distance
from cnncli.render.palettes import generate_class_colors

UNLABELLED = -1
NAMED_COLOR_DISTANCE = 127  # the tolerance for a named color: what users call green is CSS's lime


@dataclass(frozen=True)
class Legend:
    ids: Mapping[LabelKey, int]  # UNLABELLED for what is ignored
    names: Mapping[int, str]  # of the classes that have one
    colors: Mapping[int, Color] = field(default_factory=dict)  # of the classes that were painted

    def build_lookup_table(self, keys: Iterable[LabelKey]) -> Array:
        """Return the table from a mask's indices to class ids."""
        return np.array([*(self.ids[key] for key in keys), UNLABELLED], np.int32)

    def get_name(self, id: int) -> str:
        return self.names.get(id, f"class {id}")


def build_legends(
    inventories: list[LabelInventory], label_options: LabelOptions, needs_ids: bool = False
) -> list[Legend]:
    """Return a legend for each inventory, such that an id means the same class in all.

    Ids are preserved. A color gets its id from --labels or a palette, or else a new one. With `needs_ids`,
    the user refers to classes by id, so ambiguous colors are an error.
    """
    resolved_sets = resolve_keys(inventories, label_options)
    files = {
        resolved[key]: path
        for inventory, resolved in zip(inventories, resolved_sets, strict=True)
        for key, path in inventory.keys.items()
    }
    names = _collect_names(inventories, label_options)
    canonical_keys = _merge_similar_colors(key for key in files if key.id is None)
    color_ids = _match_known_colors(files, set(canonical_keys.values()), names, label_options)
    new_colors = sorted({key.color for key in canonical_keys.values() if key.color} - color_ids.keys())
    if new_colors:
        path = next(files[key] for key, base in canonical_keys.items() if base.color == new_colors[-1])
        new_ids = _assign_new_colors(new_colors, path, files, color_ids, names, label_options, needs_ids)
        color_ids |= new_ids
        if not any(key.id for key in files) or any(map(parse_color, names.values())):
            names = {
                id: "background" if color == BLACK else get_color_name(color) for color, id in new_ids.items()
            } | names

    ignored = {VOID} if label_options.ignored is None else set(label_options.ignored)
    ignored |= label_options.void_entries
    ignored |= {id for color, id in label_options.colors.items() if color in ignored}

    def get_id(key: LabelKey) -> int:
        id = color_ids[canonical_keys[key].color or BLACK] if key.id is None else key.id
        # The user did not choose the colors of cnn's palette, so --ignore does not match them.
        return UNLABELLED if id in ignored or (key.color in ignored and not key.is_from_cnn) else id

    colors = {id: color for color, id in (*label_options.colors.items(), *color_ids.items())}
    return [
        Legend({key: get_id(resolved_key) for key, resolved_key in resolved.items()}, names, colors)
        for resolved in resolved_sets
    ]


def check_ids(legend: Legend, inventory: LabelInventory, label_options: LabelOptions, max_count: int) -> None:
    """Reject an id that has no name in --labels, or is not below `max_count`."""
    count = min(len(label_options.names) or max_count, max_count)
    for key, id in legend.ids.items():
        ignored = {*(label_options.ignored or ()), *label_options.void_entries}
        is_ignored = id == UNLABELLED and (key.id != UNLABELLED or UNLABELLED in ignored)
        if not (is_ignored or 0 <= id < count):
            word = id if id == key.id or not key.display_color else get_color_name(key.display_color)
            description = f"the id {word}" if word == id else f"the color {word}"
            limit = "--labels names only" if len(label_options.names) == count else "class ids range from"
            raise CnnError(
                f"{inventory.keys[key]} has {description}, but {limit} 0 to {count - 1}",
                f"If it marks unlabelled pixels, add --ignore {word}.",
            )


def _collect_names(inventories: list[LabelInventory], label_options: LabelOptions) -> dict[int, str]:
    """Merge the class names. --labels may rename a class, but not move a name to another id."""
    names, sources = dict(enumerate(label_options.names)), dict[int, str]()
    for (id, name), path in (entry for inventory in inventories for entry in inventory.names.items()):
        if name in label_options.names and names.get(id) != name:
            raise UsageError(
                f"{name} is class {id} in {path}, but class {label_options.names.index(name)} in --labels",
                "List the names in the order of their ids, from 0.",
            )
        if not label_options.names and names.setdefault(id, name) != name:
            advice = "Map result ids to ground truth ids with --map." if len(inventories) > 1 else None
            raise CnnError(f"class {id} is {names[id]} in {sources[id]}, but {name} in {path}", advice)
        sources.setdefault(id, path)
    return names


def _merge_similar_colors(keys: Iterable[LabelKey]) -> dict[LabelKey, LabelKey]:
    """Map each key to one canonical key for all those of nearly the same color."""
    canonical_keys: dict[LabelKey, LabelKey] = {}
    distinct: dict[Color, LabelKey] = {}
    for key in sorted(keys, key=lambda key: key.is_estimated):
        color = key.color or BLACK
        near = _find_nearest(color, distinct, FAR_DISTANCE if key.is_estimated else SAME_DISTANCE)
        canonical_keys[key] = distinct.setdefault(near or color, key)
    return canonical_keys


def _match_known_colors(
    keys: Iterable[LabelKey], color_keys: set[LabelKey], names: Mapping[int, str], label_options: LabelOptions
) -> dict[Color, int]:
    """Return the ids of the colors that match --labels, --ignore, a class name or a palette."""
    # A model trained on unnamed colors uses the colors as class names.
    known = {color: id for id, name in names.items() if (color := parse_color(name))}
    known = known or {key.color: key.id for key in keys if key.color and key.id is not None}
    if label_options.ignored != frozenset():  # --ignore none
        known[VOC_VOID_COLOR] = VOID
    for entry in (*(label_options.ignored or ()), *label_options.void_entries):
        if isinstance(entry, tuple):
            known[entry] = UNLABELLED
        elif MIN_GRAY_STEP <= entry <= VOID:  # a gray level that is read as a color
            known[entry, entry, entry] = UNLABELLED
    known |= label_options.colors
    colors = {key.color or BLACK: key for key in color_keys}
    color_ids = {}
    for color, key in colors.items():
        exact_tolerance = NEAR_DISTANCE if label_options.colors else SAME_DISTANCE
        tolerance = FAR_DISTANCE if key.is_estimated else exact_tolerance
        named = _find_nearest(color, label_options.colors, NAMED_COLOR_DISTANCE)
        is_mutual = named and _find_nearest(named, colors, NAMED_COLOR_DISTANCE) == color
        if named and is_mutual and not _find_nearest(color, known, SAME_DISTANCE):
            color_ids[color] = known[named]
        elif near := _find_nearest(color, known, tolerance):
            color_ids[color] = known[near]
    return color_ids


def _assign_new_colors(
    colors: list[Color],
    path: str,
    files: Mapping[LabelKey, str],
    color_ids: Mapping[Color, int],
    names: Mapping[int, str],
    label_options: LabelOptions,
    needs_ids: bool,
) -> dict[Color, int]:
    """Assign ids to unmatched `colors`, or raise if that is ambiguous. `path` contains the last color."""
    if label_options.colors:
        raise CnnError(
            f"{path} has {get_color_name(colors[-1])}, a color that neither --labels nor --ignore names"
        )
    is_edited_result = bool(names) and not label_options.names and not any(map(parse_color, names.values()))
    new_ids = _match_cnn_palette(colors, len(label_options.names))
    if not (len(new_ids) == len(colors) or (is_edited_result and new_ids.keys() - {BLACK})):
        new_ids = {BLACK: 0} if BLACK in colors and 0 not in color_ids.values() else {}
    others = [color for color in colors if color not in new_ids]
    ids = {key.id for key in files} - {None}
    used_ids = {*new_ids.values(), *color_ids.values(), *(label_options.ignored or ())}
    # If other colors already have ids, an unmatched one is a new class. Otherwise it may be any class.
    has_class_ids = any(0 < id < VOID for id in (*color_ids.values(), *new_ids.values()))
    if has_class_ids and not label_options.names:
        used_ids |= {*ids, *names}
    elif others and (label_options.names or needs_ids or ids - {0, VOID}):
        free_ids = set(range(len(label_options.names)) or ids - {VOID} or range(len(colors))) - used_ids
        is_ordered = len(others) == 1 or all(len(set(other)) == 1 for other in others)  # from dark to light
        if not (is_ordered and len(free_ids) == len(others)):
            raise _create_ambiguity_error(path, colors, names)
    unused_ids = (id for id in itertools.count() if id not in used_ids)
    return new_ids | dict(zip(others, unused_ids, strict=False))


def _match_cnn_palette(colors: list[Color], classes: int) -> dict[Color, int]:
    """Return the ids of colors from cnn's palettes, which remain when an editor saves a result as RGB."""
    candidates = []
    for count, has_background in ((32, True), (255, True), (255, False)):
        palette = generate_class_colors(count, has_background)
        entries = {tuple(entry): id for id, entry in enumerate(palette[: classes or None].tolist())}
        matches = {color: _find_nearest(color, entries, 2) for color in colors}
        candidates.append({color: entries[match] for color, match in matches.items() if match})
    return max(candidates, key=len)


def _create_ambiguity_error(path: str, colors: list[Color], names: Mapping[int, str]) -> UsageError:
    color_names = ", ".join(map(get_color_name, colors))
    example = ",".join(f"{names.get(id, 'NAME')}=COLOR" for id in range(max(len(colors), len(names))))
    return UsageError(
        f"{path} is painted in colors, but --labels does not specify which class each color is",
        f"The colors are {color_names}. List them in id order: --labels '{escape_unprintable(example)}'",
    )


def _find_nearest(color: Color, others: Iterable[Color], tolerance: int) -> Color | None:
    candidates = list(others)
    distances = compute_distance(np.reshape(candidates, (-1, 3)), color)
    return candidates[int(distances.argmin())] if candidates and distances.min() <= tolerance else None
