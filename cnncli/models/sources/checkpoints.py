"""Locating a model's weights. They are downloaded once, into the cache of the model's own library."""

import contextlib
import os
import re
import socket
from collections.abc import Iterator
from pathlib import Path

from cnncli.core.cache import compute_digest, compute_key
from cnncli.core.context import get_reporter
from cnncli.core.errors import CnnError
from cnncli.models.catalog import suggest_other_models
from cnncli.models.model import Download, Hub, Local, WeightsSource
from cnncli.models.sources import hub


def fetch(source: WeightsSource) -> Path:
    """Return the path of the weights file, downloading and verifying it if necessary."""
    if isinstance(source, Download):
        return _download(source)
    if isinstance(source, Hub) or os.path.isdir(source.path):
        return hub.fetch_weights(source)
    if not os.path.isfile(source.path):
        raise CnnError(f"{source.path}: no such file")
    return Path(source.path)


def find_cached(source: WeightsSource) -> Path | None:
    """Return the path of the weights file, or None if it has not been downloaded."""
    if isinstance(source, Download):
        path = _get_torch_path(source)
        return path if path.is_file() else None
    if isinstance(source, Local) and os.path.isfile(source.path):
        return Path(source.path)
    return next(filter(None, (hub.find(source, name, download=False) for name in hub.WEIGHT_FILES)), None)


def remove(source: WeightsSource) -> None:
    """Delete downloaded weights. A `Local` source is never deleted."""
    if isinstance(source, Download):
        _get_torch_path(source).unlink(missing_ok=True)
    elif isinstance(source, Hub) and (path := find_cached(source)):
        hub.remove(path)


def compute_fingerprint(source: WeightsSource) -> str:
    """Return a key for the weights and their configuration. A pinned model needs no file for it."""
    if not isinstance(source, Local) and source.sha256:
        return source.sha256
    weights = fetch(source)
    is_directory = isinstance(source, Hub) or (isinstance(source, Local) and os.path.isdir(source.path))
    config = weights.with_name("config.json")
    contents = map(compute_digest, [weights, *hub.list_shards(weights)])
    return compute_key(*contents, is_directory and config.is_file() and compute_digest(config))


def _get_torch_path(download: Download) -> Path:
    """Return the path under `torch.hub.get_dir()`, without the cost of importing PyTorch."""
    home = os.environ.get("TORCH_HOME") or os.path.join(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "torch")
    return Path(home, "hub", "checkpoints", download.file_name).expanduser()


def _download(download: Download) -> Path:
    path = _get_torch_path(download)
    # PyTorch's convention: "resnet18-f37072fd.pth" contains a prefix of its SHA-256.
    hash_match = re.search(r"-([0-9a-f]{8,})\.", download.file_name)
    sha256 = download.sha256 or (hash_match[1] if hash_match else "")
    if path.is_file():
        if not compute_digest(path).startswith(sha256):
            raise hub.create_checksum_error(path)
        return path
    import http.client
    import urllib.error

    import huggingface_hub.constants
    import torch.hub

    try:
        if huggingface_hub.constants.HF_HUB_OFFLINE:
            raise OSError("HF_HUB_OFFLINE is set")
        get_reporter().report_download(download.file_name, download.size)
        path.parent.mkdir(parents=True, exist_ok=True)
        with _set_socket_timeout():
            torch.hub.download_url_to_file(download.url, str(path), sha256, get_reporter().shows_progress)
    except (OSError, http.client.HTTPException, RuntimeError) as error:
        cause = error.reason if type(error) is urllib.error.URLError else error
        if isinstance(error, RuntimeError):
            cause = hub.CORRUPT_DOWNLOAD
        advice = (
            f"Get it from {download.url} and pass it with --weights FILE.{suggest_other_models(download)}"
        )
        raise CnnError(f"cannot download {download.file_name}: {cause}", advice) from error
    return path


@contextlib.contextmanager
def _set_socket_timeout() -> Iterator[None]:
    """Set the default socket timeout, because PyTorch's downloader has none."""
    previous = socket.getdefaulttimeout()
    socket.setdefaulttimeout(hub.TIMEOUT_SECONDS)
    try:
        yield
    finally:
        socket.setdefaulttimeout(previous)
