"""A case returns a command line for `cnn` and one for each peer. OUT is a placeholder for the output path."""

import sys
from collections.abc import Callable
from pathlib import Path

Commands = dict[str, list[str]]
Cases = dict[str, Callable[[], Commands]]

CNN = str(Path(sys.executable).with_name("cnn"))
OUT = "OUT"


def build_script_command(name: str) -> list[str]:
    return [sys.executable, str(Path(__file__).resolve().parent / f"{name}.py")]


def build_piped_command(command: list[str], source: str) -> list[str]:
    """Run a command between two pipes."""
    return ["sh", "-c", 'cat "$0" | "$@" | cat > /dev/null', source, *command]
