"""`cnn models`: listing, downloading and removing models."""

from json import dumps
from typing import Annotated, Literal

from typer import Argument, Option

from cnncli.cli.messages import print_status, set_verbosity
from cnncli.cli.options import Debug
from cnncli.core.errors import CnnError, UsageError
from cnncli.core.text import escape_unprintable
from cnncli.models.catalog import CATALOG, TASKS
from cnncli.models.class_names import UNUSED
from cnncli.models.model import Local, Model
from cnncli.models.sources.lookup import find_model, list_model_names, refresh_model


def models(
    action: Annotated[
        Literal["list", "pull", "remove", "path", "labels"],
        Argument(
            metavar="ACTION",
            help="list; pull: download or update, and convert; remove: delete both; "
            "path: print where the weights are; "
            "labels: print the class ids and names.",
        ),
    ] = "list",
    names: Annotated[
        list[str] | None,
        Argument(
            metavar="NAME",
            help="Catalog names, timm:NAME or hf:OWNER/NAME.",
            autocompletion=lambda: list_model_names(),
        ),
    ] = None,
    json: Annotated[bool, Option("--json", help="List them as JSON lines.")] = False,
    quiet: Annotated[bool, Option("--quiet", "-q", help="Print only errors.")] = False,
    debug: Debug = False,
) -> None:
    """List, download, remove or locate pretrained models.

    \b
    cnn models
    cnn models pull midas-small    so that later runs need no network
    cnn models remove vgg16
    cnn models path resnet18       with no name: the cache directory
    cnn models labels upernet-ade20k
    """
    from cnncli.core.cache import get_cache_directory
    from cnncli.models.sources import checkpoints

    set_verbosity(quiet, debug)
    if action == "list":
        _print_catalog(json)
        return
    if action == "path" and not names:
        print(get_cache_directory())
        return
    if not names:
        raise UsageError(f"{action} needs a model's name; 'cnn models' lists them")
    if action == "pull":
        for name in names:
            refresh_model(name)
    for model in [find_model(name) for name in names]:
        if action == "pull":
            from cnncli.models.network import Network
            from cnncli.models.text_queries import load_tokenizer

            checkpoints.fetch(model.source)
            network = Network(model, device="cpu")
            network.load()
            if TASKS[model.task].is_prompted:
                network.prompt_network.load()
            if model.task == "find":
                load_tokenizer(model)
            print_status(f"{model.name} is ready")
        elif action == "remove":
            from cnncli.models.entries import remove_entries

            remove_entries(model)
            checkpoints.remove(model.source)
            is_local = isinstance(model.source, Local)
            print_status(f"removed {model.name}'s converted copy" if is_local else f"removed {model.name}")
        elif action == "labels":
            _print_labels(model)
        elif path := checkpoints.find_cached(model.source):
            print(path)
        else:
            raise CnnError(f"{model.name} is not downloaded; 'cnn models pull {model.name}' downloads it")


def _print_labels(model: Model) -> None:
    from cnncli.models.network import Network

    if not TASKS[model.task].has_classes:
        raise UsageError(f"{model.name} is a {model.task} model, which has no classes")
    for id, label in enumerate(Network(model, device="cpu").get_known_labels()):
        if label != UNUSED:
            print(f"{id}\t{escape_unprintable(label)}")


def _print_catalog(as_json: bool) -> None:
    from cnncli.models.sources.checkpoints import find_cached

    rows = [("Model", "Task", "MB", "Licence", "Published accuracy", "Here")]
    for model in CATALOG:
        path = find_cached(model.source)
        size = path.stat().st_size if path else getattr(model.source, "size", 0)
        if as_json:
            json_fields = {"name": model.name, "task": model.task, "bytes": size, "licence": model.licence}
            print(dumps(json_fields | {"accuracy": model.accuracy, "downloaded": bool(path)}))
        megabytes = format(size / 1e6, ".1f" if size < 1e6 else ".0f")
        rows.append(
            (model.name, model.task, megabytes, model.licence, model.accuracy, "yes" if path else "no")
        )
    if not as_json:
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            cells = (
                cell.rjust(width) if index == 2 else cell.ljust(width)
                for index, (cell, width) in enumerate(zip(row, widths, strict=True))
            )
            print(" ".join(cells).rstrip())


COMMANDS = {"models": models}
