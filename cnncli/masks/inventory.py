"""The label keys in a set of masks, and whether each is to be read as an id or as a color."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from cnncli.masks.label_keys import BLACK, WHITE, Color, LabelKey
from cnncli.masks.labels import VOID, LabelOptions
from cnncli.masks.paint import SAME_DISTANCE, compute_distance

MIN_GRAY_STEP = 32  # painted grays lie at least this far apart; ids seldom do

ResolvedKeys = dict[LabelKey, LabelKey]  # a key as stored -> the key that it is interpreted as


@dataclass
class LabelInventory:
    """The label keys and class names in a set of masks, each with the first file that has it."""

    keys: dict[LabelKey, str] = field(default_factory=dict)
    names: dict[tuple[int, str], str] = field(default_factory=dict)

    def add(self, path: str, keys: Iterable[LabelKey], names: Mapping[int, str]) -> None:
        for key in keys:
            self.keys.setdefault(key, path)
        for entry in names.items():
            self.names.setdefault(entry, path)


def resolve_keys(inventories: list[LabelInventory], label_options: LabelOptions) -> list[ResolvedKeys]:
    """Decide which keys are ids and which are colors, consistently across the compared `inventories`."""
    keys = [key for inventory in inventories for key in inventory.keys]
    color_keys = _find_painted_grays(keys) | _find_rescaled_ids(keys, label_options)
    color_keys |= _find_unordered_palettes(inventories)
    return [_resolve_set(inventory, color_keys, label_options) for inventory in inventories]


def _resolve_set(inventory: LabelInventory, color_keys: set[LabelKey], options: LabelOptions) -> ResolvedKeys:
    if _is_named_by_color(inventory, options):
        return {key: _to_color_key(key) for key in inventory.keys}
    if _is_black_and_white(inventory, options):
        return {key: LabelKey(int(sum(key.display_color or BLACK) > 255)) for key in inventory.keys}
    return {key: _to_color_key(key) if key in color_keys else key for key in inventory.keys}


def _to_color_key(key: LabelKey) -> LabelKey:
    return key if key.is_from_cnn else LabelKey(None, key.display_color, key.is_estimated)


def _is_named_by_color(inventory: LabelInventory, label_options: LabelOptions) -> bool:
    """Return whether --labels lists colors, and these and --ignore cover every key."""
    named_colors = {*label_options.colors, *(label_options.ignored or ())}
    return bool(label_options.colors) and all(key.display_color in named_colors for key in inventory.keys)


def _is_black_and_white(inventory: LabelInventory, label_options: LabelOptions) -> bool:
    """Return whether the masks are binary. Then 255 is a class: as void, it would leave only one."""

    def is_displayed_as(key: LabelKey, color: Color) -> bool:
        tolerance = SAME_DISTANCE if key.id is None else 0  # colors may have JPEG error; ids are exact
        shown = key.display_color
        return bool(shown and not key.is_from_cnn and compute_distance(shown, color) <= tolerance)

    if {VOID, WHITE, BLACK} & (label_options.ignored or set()) or label_options.colors:
        return False
    others = [key for key in inventory.keys if not is_displayed_as(key, BLACK)]
    return bool(others) and all(is_displayed_as(key, WHITE) for key in others)


def _find_painted_grays(keys: list[LabelKey]) -> set[LabelKey]:
    """Find grays such as 0, 128 and 255, which are colors in RGB files. 0, 1 and 2 are always ids."""
    grays = {key for key in keys if key.id is not None and key.display_color == (key.id,) * 3}
    grays = {key for key in grays if not key.is_from_cnn}
    levels = sorted({key.id or 0 for key in grays})
    if any(0 < level < MIN_GRAY_STEP for level in levels):
        return set()
    has_color_keys = any(key.id is None for key in keys)
    is_spaced = len(levels) > 1 and np.diff(levels).min() >= MIN_GRAY_STEP
    is_rgb = any(key.color for key in grays)
    return grays if (is_rgb and (is_spaced or has_color_keys)) or (is_spaced and has_color_keys) else set()


def _find_rescaled_ids(keys: list[LabelKey], label_options: LabelOptions) -> set[LabelKey]:
    """Find gray levels spread over 0..255, such as 0, 127 and 255. There 255 is a class, and not void."""
    grays = {key for key in keys if key.id is not None and key.display_color == (key.id,) * 3}
    levels = sorted({key.id or 0 for key in grays})
    if len(levels) < 2 or levels[-1] != VOID or VOID in (label_options.ignored or ()):
        return set()
    # Levels that cnn's masks or --labels use as ids are not rescaled.
    cnn_ids = {key.id for key in keys if key.is_from_cnn} - {0, VOID}
    if cnn_ids & {*levels} or len(label_options.names) > levels[-2]:
        return set()
    step = np.diff(levels).min()
    is_spread = (step >= MIN_GRAY_STEP and levels[-2] >= 2 * MIN_GRAY_STEP) or (
        step >= MIN_GRAY_STEP // 2 and len(levels) > 3 and levels[-2] >= VOID // 2
    )
    return {key for key in grays if not key.is_from_cnn} if is_spread else set()


def _find_unordered_palettes(inventories: list[LabelInventory]) -> set[LabelKey]:
    """Find palette keys whose ids are arbitrary, because an editor gave each file its own palette.

    Two inventories may show the same ids in different colors, so they are matched by color only if they
    share their colors.
    """
    entries = [
        {key: path for key, path in inventory.keys.items() if key.id is not None and key.color}
        for inventory in inventories
    ]
    unordered = {key for entry in entries if _has_conflict(entry) for key in entry}
    colors = sorted(({key.color for key in entry} for entry in entries), key=len)
    combined = {key: path for entry in entries for key, path in entry.items()}
    if len(colors[0]) > 1 and colors[0] <= colors[-1] and _has_conflict(combined):
        unordered |= combined.keys()
    return unordered


def _has_conflict(entries: Mapping[LabelKey, str]) -> bool:
    """Return whether two files give one id two colors, or one color two ids."""
    first: dict[object, tuple[LabelKey, str]] = {}
    for key, path in entries.items():
        for id_or_color in (key.id, key.color):
            other, other_path = first.setdefault(id_or_color, (key, path))
            if other[:2] != key[:2] and other_path != path:
                return True
    return False
