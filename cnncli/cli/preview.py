"""Terminal previews: kitty or iTerm2 graphics if supported, else half-block characters."""

import base64
import math
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from rich.color import Color
from rich.console import Console
from rich.style import Style as TextStyle
from rich.text import Text

from cnncli.core.frame import Frame
from cnncli.core.rendered_image import RenderedImage
from cnncli.core.strips import Array, Strips
from cnncli.core.text import escape_unprintable
from cnncli.io.images import png_writer
from cnncli.render.draw import Style, draw
from cnncli.render.masks import SummaryLine
from cnncli.render.thumbnail import create_thumbnail
from cnncli.render.views import apply_view

MAX_COLUMNS, MAX_ROWS = 120, 36
CELL_WIDTH, CELL_HEIGHT = 9, 18  # pixels, roughly; the terminal scales the image to its cells
BAR_CELLS = 32
KITTY_CHUNK = 4096


def show_preview(frame: Frame, summary: Sequence[SummaryLine], style: Style) -> bool:
    """Show `frame` with its color bar and legend. Return False if the terminal lacks color or Unicode."""
    console = Console(stderr=True)
    if console.no_color or console.color_system is None or console.options.ascii_only:
        return False
    if console.color_system == "standard":  # TERM=xterm reports 16 colors, too few for an image
        console = Console(stderr=True, color_system="256")
    result, style = apply_view(frame, Style() if style.view == "figure" else style, "png")
    rendered = draw(result, replace(style, bits=8))
    columns = min(console.width, MAX_COLUMNS)
    rows = max(6, min(console.height - 5 - len(summary), MAX_ROWS))
    if encode_escape := _detect_graphics_protocol():
        image = create_thumbnail(rendered, result.kind, rows * CELL_HEIGHT, columns * CELL_WIDTH)
        png = b"".join(png_writer.encode(RenderedImage(Strips.from_array(image))))
        encoded = base64.b64encode(png).decode()
        print(encode_escape(encoded, math.ceil(image.shape[1] / CELL_WIDTH)), file=sys.stderr, flush=True)
    else:
        image = create_thumbnail(rendered, result.kind, 2 * rows, columns)
        console.print(_render_half_blocks(image), crop=False)
    if rendered.scale:
        console.print(_render_color_bar(rendered))
    for line in summary:
        swatch = Text.assemble(("  ", _get_cell_style(None, line.color)), " ") if line.color else ""
        console.print(Text.assemble(swatch, escape_unprintable(line.text)))
    return True


def _detect_graphics_protocol() -> Callable[[str, int], str] | None:
    """Return the terminal's image encoder, if any. A multiplexer inherits its variables but drops images."""
    terminal = os.environ.get("TERM", "")
    if terminal.startswith(("screen", "tmux")) or "TMUX" in os.environ:
        return None
    if terminal in ("xterm-kitty", "xterm-ghostty"):
        return _encode_kitty
    program = os.environ.get("TERM_PROGRAM") or os.environ.get("LC_TERMINAL")
    return _encode_iterm if program in ("iTerm.app", "iTerm2", "WezTerm") else None


def _encode_kitty(encoded: str, columns: int) -> str:
    chunks = [encoded[start : start + KITTY_CHUNK] for start in range(0, len(encoded), KITTY_CHUNK)]
    first = f"a=T,f=100,q=2,c={columns},"  # display a PNG `columns` wide, and suppress the reply
    return "".join(
        f"\x1b_G{'' if index else first}m={int(index < len(chunks) - 1)};{chunk}\x1b\\"
        for index, chunk in enumerate(chunks)
    )


def _encode_iterm(encoded: str, columns: int) -> str:
    return f"\x1b]1337;File=inline=1;width={columns}:{encoded}\a"


def _render_half_blocks(image: Array) -> Text:
    """Each character is two pixels: its upper half in the text color, the lower in the background."""
    rows = image.tolist()
    if len(rows) % 2:
        rows.append([None] * len(rows[0]))
    lines = [
        Text.assemble(*(("\u2580", _get_cell_style(*pixels)) for pixels in zip(upper, lower, strict=True)))
        for upper, lower in zip(rows[::2], rows[1::2], strict=True)
    ]
    return Text("\n", no_wrap=True).join(lines)


def _render_color_bar(rendered: RenderedImage) -> Text:
    assert rendered.scale
    levels = np.linspace(0, min(rendered.scale.steps, 255), BAR_CELLS).round().astype(int)
    colors = np.stack([levels] * 3, axis=1) if rendered.palette is None else rendered.palette[levels]
    cells = [(" ", _get_cell_style(None, color)) for color in colors.tolist()]
    suffix = "  in each of red, green and blue" if rendered.levels.channels == 3 else ""
    first, last = map(rendered.scale.format_value, rendered.scale.ends)
    return Text.assemble(f"{first} ", *cells, f" {last}{suffix}")


def _get_cell_style(foreground: Sequence[int] | None, background: Sequence[int] | None) -> TextStyle:
    return TextStyle.from_color(*(Color.from_rgb(*rgb) if rgb else None for rgb in (foreground, background)))
