"""The `cnn` entry point: command dispatch, and the conversion of errors to exit statuses."""

import errno
import importlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from cnncli.cli import process
from cnncli.cli.messages import TerminalReporter, report_error, set_verbosity
from cnncli.core.context import RunContext, use_context
from cnncli.core.errors import CnnError, UsageError, is_closed_pipe, is_out_of_memory
from cnncli.core.version import __version__
from cnncli.options import COMMANDS as IMAGE_COMMANDS

if TYPE_CHECKING:
    import typer

# The modules of this package that have COMMANDS, each with its heading in the help.
HEADINGS_BY_MODULE = {
    "kernels": "Kernels and pooling",
    "training": "Models",
    "catalog": "Models",
    "shapes": "Network sizes",
    "warm.command": "Speed",
}


class ListedCommand(NamedTuple):
    name: str
    function: Callable[..., object]
    heading: str


def iter_commands(name: str | None = None, has_options: bool = True) -> Iterator[ListedCommand]:
    """Yield all commands, or only the one called `name`. Building one's options takes Typer milliseconds."""
    from cnncli.cli.image_command import create_command

    for command_name, record_type in IMAGE_COMMANDS.items():
        if name in (None, command_name):
            function = (
                create_command(record_type) if has_options else _create_placeholder(record_type.__doc__)
            )
            yield ListedCommand(command_name, function, record_type.heading)
    for module, heading in HEADINGS_BY_MODULE.items():
        for command_name, function in importlib.import_module(f"cnncli.cli.{module}").COMMANDS.items():
            if name in (None, command_name):
                yield ListedCommand(command_name, function, heading)


def _create_placeholder(help: str | None) -> Callable[[], None]:
    def list_only() -> None: ...

    list_only.__doc__ = help
    return list_only


def build_app(entries: Iterable[ListedCommand]) -> "typer.Typer":
    import typer

    from cnncli.cli.typer_classes import Command, Group

    settings = {"help_option_names": ["-h", "--help"], "max_content_width": 100}
    app = typer.Typer(name="cnn", cls=Group, rich_markup_mode=None, context_settings=settings)

    @app.callback(invoke_without_command=True)
    def cnn(
        version: Annotated[bool, typer.Option("--version", "-V", help="Print the version.")] = False,
    ) -> None:
        """Convolution, and the networks made of it.

        \b
        cnn sobel photo.jpg          writes photo.sobel.png
        cnn edges photos/ -o edges/  a directory, on all cores
        cnn segment street.jpg       a mask of the objects in it
        cnn shapes vgg16             the size of every layer

        \b
        'then' joins image commands, with exact numbers between them:
        cnn convolve photo.jpg -k gaussian:2 then sobel then pool
        """
        if version:
            print(f"cnn {__version__}")
            raise typer.Exit

    for name, function, heading in entries:
        app.command(name, cls=Command, rich_help_panel=heading)(function)
    return app


def run(arguments: list[str], owns_process: bool = False) -> int:
    """Run a command line and return its exit status. `owns_process` allows process-wide settings."""
    if arguments[:1] in ([], ["help"]):
        arguments = [*arguments[1:2], "--help"]
    reporter = TerminalReporter()
    with reporter.cleanup, use_context(RunContext(reporter=reporter)):
        return _run_and_report_errors(arguments, owns_process)


def _dispatch(arguments: list[str] | None, command_names: list[str], owns_process: bool) -> int:
    """Parse each stage and run the chain. Append each command's name to `command_names`, for hints."""
    import typer

    from cnncli.cli.chains import merge_shared_options, split_first_stage
    from cnncli.cli.hints import get_command_hint
    from cnncli.cli.image_command import ParsedStage

    stages: list[ParsedStage] = []
    while arguments is not None:
        command = next(iter_commands(arguments[0]), None) if arguments else None
        takes_images = bool(command and command.name in IMAGE_COMMANDS)
        if stages and not takes_images:
            detail = f"not by '{arguments[0]}'" if arguments else "but nothing follows it"
            raise UsageError(
                f"'then' must be followed by an image command, {detail}",
                "For a file named then, write ./then.",
            )
        if not command and (hint := get_command_hint(arguments[0])):
            raise UsageError(f"no command is called '{arguments[0]}'. Use: {hint}")
        # Shell completion also runs without arguments, and needs every command's options.
        is_listing = arguments in (["--help"], ["-h"]) and "_CNN_COMPLETE" not in os.environ
        app: Any = typer.main.get_command(
            build_app([command] if command else iter_commands(has_options=not is_listing))
        )
        rest = None
        if takes_images:
            arguments, rest = split_first_stage(arguments, app.commands[arguments[0]])
        if command:
            command_names.append(command.name)
        stage = app.main(arguments, "cnn", standalone_mode=False)
        if not isinstance(stage, ParsedStage):
            return int(stage or 0)  # a command other than an image command has run, or --help
        stages.append(stage)
        arguments = rest

    shared, save_styles = merge_shared_options(stages)
    set_verbosity(shared.get("quiet", False), shared.get("debug", False))
    if not (any(stage.inputs for stage in stages) or "files_from" in shared) and sys.stdin.isatty():
        typer.echo(stages[0].get_help())
        return 2
    if owns_process:
        process.enable_memory_reuse()
        process.resize_pipes()
    # Import NumPy from a shallow stack. Deeper, it straddles a stack chunk, and page faults cost 25 ms.
    importlib.import_module("cv2")
    from cnncli.cli.execute import execute

    return execute(stages, shared, save_styles, owns_process)


def _run_and_report_errors(arguments: list[str], owns_process: bool) -> int:
    import typer

    command_names: list[str] = []
    try:
        return _dispatch(arguments, command_names, owns_process)
    except CnnError as error:
        report_error(str(error), error, error.advice)
        return error.exit_code
    except typer.TyperException as error:
        hint = f"See 'cnn {command_names[-1]} --help'." if command_names else "See 'cnn --help'."
        report_error(" ".join(error.format_message().split()), error, hint)
        return error.exit_code
    except SystemExit as exit:  # Typer exits on a closed pipe, which is not a failure
        return 0 if is_closed_pipe(exit.__context__) else int(exit.code or 0)
    except OSError as error:
        if is_closed_pipe(error):
            return 0
        if error.errno == errno.EBADF and not error.filename:
            report_error("stdin or stdout is needed, but it is closed", error)
        else:
            report_error(f"{error.filename}: {error.strerror}" if error.filename else str(error), error)
        return 1
    except Exception as error:
        if is_out_of_memory(error):
            report_error("there is not enough memory", error)
            return 1
        hint = "This is a bug in cnn. --debug shows where it happened."
        report_error(f"{type(error).__name__}: {error}", error, hint)
        return 1


def run_in_own_process() -> int:
    """Run `sys.argv` with process-wide settings, and return the exit status."""
    process.prepare()
    try:
        return run(sys.argv[1:], owns_process=True)
    except KeyboardInterrupt:
        return process.INTERRUPTED
