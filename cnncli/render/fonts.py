"""Fonts for class and file names: Matplotlib's DejaVu Sans, or an installed font that covers the text."""

import functools
import importlib.util
import os
import re
from typing import Any

from cnncli.core.context import get_reporter

# Latin, Greek and Cyrillic, which need no search.
COMMON_TEXT = re.compile("[\x20-\x7e\xa0-\u024f\u0391-\u03c9\u0400-\u045f\u2010-\u2027\u202f\u2192\u2212]*")


@functools.lru_cache(256)
def load_font(text: str, size: int) -> Any:
    """Return a Pillow font of `size` pixels that has the glyphs of `text`, if any installed font does."""
    path = _get_default_font_path() if COMMON_TEXT.fullmatch(text) else find_font(text)
    return _open_font(path, size)


@functools.lru_cache(64)
def _open_font(path: str, size: int) -> Any:
    from PIL import ImageFont

    return ImageFont.truetype(path, size)


@functools.lru_cache(1024)
def find_font(text: str) -> str:
    """Return the path of the first font that covers `text`, or else of the default font."""
    from matplotlib.font_manager import findSystemFonts

    default_path = _get_default_font_path()
    if _has_glyphs(default_path, text):
        return default_path
    for path in sorted(findSystemFonts(), key=_rank_font):
        if _has_glyphs(path, text):
            return path
    get_reporter().log_message(
        "no installed font has all the characters of a name; install Noto Sans for its script"
    )
    return default_path


@functools.cache
def _get_default_font_path() -> str:
    """Locate the file without importing Matplotlib, which takes 0.2 s."""
    spec = importlib.util.find_spec("matplotlib")
    assert spec and spec.origin
    return os.path.join(os.path.dirname(spec.origin), "mpl-data", "fonts", "ttf", "DejaVuSans.ttf")


def _rank_font(path: str) -> tuple[bool, bool, str]:
    name = os.path.basename(path).lower()
    return bool(re.search("bold|italic|oblique|light|thin|black", name)), "sans" not in name, path


def _has_glyphs(path: str, text: str) -> bool:
    from matplotlib.ft2font import FT2Font

    try:
        font = FT2Font(path)
    except (OSError, RuntimeError):
        return False
    return bool(font.scalable) and all(font.get_char_index(ord(character)) for character in text)
