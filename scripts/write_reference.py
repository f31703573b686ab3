"""Prints docs/commands.md, from the commands' help."""

import re

import typer

from cnncli.cli.main import build_app, iter_commands
from cnncli.options.shared import MANY, OUTPUT, RUN

INTRODUCTION = """# Commands

This is each command's `--help`, as `python scripts/write_reference.py > docs/commands.md` writes it.
The options that the image commands share stand once, [at the end](#shared-options); `classify` has
those that are not about writing files.
"""


def build_reference() -> str:
    app = typer.main.get_command(build_app(iter_commands()))
    root = app.context_class(app, info_name="cnn", terminal_width=100)
    helps = {
        name: command.get_help(command.context_class(command, root, name))
        for name, command in app.commands.items()
    }
    sections = re.compile(rf"\n\n(?=(?:{OUTPUT}|{MANY}|{RUN}):\n)")
    pages = {name: sections.split(help, maxsplit=1)[0] for name, help in helps.items()}
    pages["Shared options"] = sections.split(helps["sobel"], maxsplit=1)[1]
    return "\n".join(
        [INTRODUCTION, *(f"## {name}\n\n```text\n{text}\n```\n" for name, text in pages.items())]
    )


if __name__ == "__main__":
    print(build_reference(), end="")
