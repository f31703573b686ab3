"""A worked example as Markdown or LaTeX. It contains no user text, so nothing needs escaping."""

import re
from collections.abc import Iterator

from cnncli.render.explanation import Explanation, Grid


def format_markdown(explanation: Explanation) -> str:
    """Return Markdown tables, with the window and the output cell in bold."""
    blocks = [f"### {explanation.title}"]
    for grid in (*(grid for term in explanation.terms for grid in term), explanation.output):
        blocks += [f"{grid.heading}:", "\n".join(_format_table(grid))]
    blocks.append("\n".join(f"- **{name}:** {text}" for name, text in explanation.totals))
    return "\n\n".join(blocks) + "\n"


def format_latex(explanation: Explanation) -> str:
    """Return amsmath display math, with the window and the output cell boxed."""
    blocks = [rf"\paragraph{{{explanation.title}}}"]
    for grids in (*explanation.terms, [explanation.output]):
        blocks += [r"\[", "\n\\qquad\n".join(map(_format_matrix, grids)), r"\]"]
    steps = (rf"\text{{{name}:}} \quad & {_format_math(text)}" for name, text in explanation.totals)
    return "\n".join([*blocks, r"\begin{align*}", " \\\\\n".join(steps), r"\end{align*}"]) + "\n"


def _format_table(grid: Grid) -> Iterator[str]:
    rows, columns = grid.shape
    yield f"| | {' | '.join(grid.column_names or map(str, range(columns)))} |"
    yield "|---|" + "--:|" * columns
    for name, texts, flags in zip(grid.row_names or range(rows), grid.texts, grid.is_marked, strict=True):
        cells = (f"**{text}**" if is_marked else text for text, is_marked in zip(texts, flags, strict=True))
        yield f"| *{name}* | {' | '.join(cells)} |"


def _format_matrix(grid: Grid) -> str:
    def format_cell(text: str, is_marked: bool) -> str:
        return rf"\boxed{{{_format_math(text)}}}" if is_marked else _format_math(text)

    rows = " \\\\\n".join(
        " & ".join(map(format_cell, *row)) for row in zip(grid.texts, grid.is_marked, strict=True)
    )
    array = f"\\left[\\begin{{array}}{{{'r' * grid.shape[1]}}}\n{rows}\n\\end{{array}}\\right]"
    caption = r" \\ ".join(rf"\text{{{line}}}" for line in (grid.name, grid.caption) if line)
    return rf"\underset{{\substack{{{caption}}}}}{{{array}}}"


def _format_math(text: str) -> str:
    text = re.sub(r"(?<=\d)e\+?(-?)0*(\d+)", r"\\cdot 10^{\1\2}", text)
    text = re.sub(r"  (\(.*\))$", r" \\quad \\text{\1}", text)
    text = re.sub(r"\b(max|relu|sigmoid|step|nan)\b", r"\\operatorname{\1}", text)
    return re.sub(r"\binf\b", r"\\infty", text)
