"""Files of a model in the Hub's layout. Only a file that is not cached causes a network request."""

import contextlib
import itertools
import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from cnncli.core.cache import compute_digest
from cnncli.core.context import get_reporter
from cnncli.core.errors import CnnError, get_first_line
from cnncli.models.catalog import suggest_other_models
from cnncli.models.model import Hub, Local

INDEX_SUFFIX = ".index.json"  # of the file that lists a sharded checkpoint's shards
WEIGHT_FILES = (
    "model.safetensors",
    f"model.safetensors{INDEX_SUFFIX}",
    "pytorch_model.bin",
    f"pytorch_model.bin{INDEX_SUFFIX}",
)
TIMEOUT_SECONDS = 10
MAX_TIMEOUT_SECONDS = 24 * 60 * 60
CORRUPT_DOWNLOAD = "the data was truncated or corrupt, and was discarded"


def find(source: Hub | Local, name: str, download: bool = True, refresh: bool = False) -> Path | None:
    """Return the path of the file `name`, or None if absent. With `refresh`, use the latest revision."""
    if isinstance(source, Local):
        path = Path(source.path, name)
        return path if path.is_file() else None
    import huggingface_hub as client
    from huggingface_hub import constants, errors

    # Users of slow mirrors set this to years, which overflows the client's connection timeout.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_TIMEOUT_SECONDS)
    is_weights = not name.endswith(".json")
    try:
        cached = client.try_to_load_from_cache(source.repository, name, revision=source.revision)
        if (cached is not None and not refresh) or not download:
            return Path(cached) if isinstance(cached, str) else None  # the cache also records absent files
        # The download would retry an unreachable Hub for half a minute, so probe it. HTTP errors pass.
        etag = None
        with contextlib.suppress(errors.HfHubHTTPError):
            url = client.hf_hub_url(source.repository, name, revision=source.revision)
            etag = client.get_hf_file_metadata(url, timeout=TIMEOUT_SECONDS).etag
            if is_weights:
                get_reporter().report_download(source.repository, source.size)
        bar = None if get_reporter().shows_progress else _create_hidden_bar()
        repository = Path(constants.HF_HUB_CACHE, f"models/{source.repository}".replace("/", "--"))
        existing_blobs = {blob.name for blob in repository.glob("blobs/*")}
        path = Path(client.hf_hub_download(source.repository, name, revision=source.revision, tqdm_class=bar))
    except errors.RemoteEntryNotFoundError:
        return None
    except Exception as error:  # from the Hub's client, its HTTP library or the disk
        raise _create_download_error(source, name, _describe_cause(error)) from error
    if is_weights and not _is_intact(source, path, etag):
        is_downloaded = _get_blob_path(path).name not in existing_blobs  # an existing blob was only linked
        for file in (path.resolve(), _get_blob_path(path), path) if is_downloaded else (path,):
            file.unlink(missing_ok=True)
        raise _create_download_error(source, name, CORRUPT_DOWNLOAD)
    return path


def fetch_weights(source: Hub | Local) -> Path:
    """Download and verify the weights. Return the path of their file, or of the shard index."""
    cached = (_find_verified(source, name) for name in WEIGHT_FILES)
    downloaded = (find(source, name) for name in WEIGHT_FILES)
    path = next(filter(None, itertools.chain(cached, downloaded)), None)
    if not path:
        location = source.repository if isinstance(source, Hub) else source.path
        raise CnnError(f"{location} has no model.safetensors or pytorch_model.bin")
    for shard in list_shards(path):
        if not (_find_verified(source, shard.name) or find(source, shard.name)):
            raise CnnError(f"{path} names {shard.name}, which is missing")
    return path


def list_shards(weights: Path) -> list[Path]:
    """Return the shards that `weights` lists, or [] if it is not a shard index."""
    if not weights.name.endswith(INDEX_SUFFIX):
        return []
    try:
        return sorted(map(weights.with_name, set(json.loads(weights.read_bytes())["weight_map"].values())))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise CnnError(f"{weights} is damaged: it does not list the shards") from error


def remove(path: Path) -> None:
    """Delete the cached revision that contains `path`, except for blobs that other models share."""
    from huggingface_hub import scan_cache_dir

    revision, _, repository, directory = path.parents[:4]
    cache = scan_cache_dir(directory)
    repos = frozenset(repo for repo in cache.repos if repo.repo_path.name == repository.name)
    replace(cache, repos=repos).delete_revisions(revision.name).execute()  # a fork has the same revisions


def create_checksum_error(path: Path) -> CnnError:
    """Return the error for a cached file with the wrong SHA-256. Only this run's downloads are deleted."""
    return CnnError(
        f"{path} does not have the expected SHA-256, so it is damaged or modified",
        "Move it away, or delete it with 'cnn models remove NAME'; it is then downloaded again.",
    )


def _find_verified(source: Hub | Local, name: str) -> Path | None:
    """Return the file if it is local or cached. Raise if a cached file fails its checksum."""
    path = find(source, name, download=False)
    if path and isinstance(source, Hub) and not _is_intact(source, path, _get_blob_path(path).name):
        raise create_checksum_error(path)
    return path


def _is_intact(source: Hub, path: Path, etag: str | None) -> bool:
    """The pinned hash covers only `model.safetensors`. The Hub's ETag is a SHA-256 only for a large file."""
    pinned = source.sha256 if path.name == WEIGHT_FILES[0] else None
    expected = pinned or (etag if re.fullmatch("[0-9a-f]{64}", etag or "") else None)
    return expected is None or expected == compute_digest(path)


def _get_blob_path(path: Path) -> Path:
    """Follow one symlink, to the blob named by the file's hash. The blob may link to a different hash."""
    return path.parent / path.readlink() if path.is_symlink() else path


def _create_hidden_bar() -> Any:
    from huggingface_hub.utils.tqdm import tqdm

    class HiddenBar(tqdm):
        def __init__(self, **options: Any) -> None:
            super().__init__(**options | {"disable": True})  # type: ignore[no-untyped-call]

    return HiddenBar


def _describe_cause(error: BaseException) -> str:
    from huggingface_hub import constants, errors

    if constants.HF_HUB_OFFLINE:
        return "HF_HUB_OFFLINE is set"
    if isinstance(error, errors.RepositoryNotFoundError):
        return "there is no such model, or it needs a login"
    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    return get_first_line(error)


def _create_download_error(source: Hub, name: str, cause: str) -> CnnError:
    page = f"https://huggingface.co/{source.repository}/tree/{source.revision or 'main'}"
    if source.repository.startswith("timm/"):
        advice = f"Get {WEIGHT_FILES[0]} from {page} and pass it with --weights FILE."
    else:
        advice = f"Get its files from {page} and pass their directory with -m DIRECTORY."
    return CnnError(
        f"cannot download {name} of {source.repository}: {cause}", advice + suggest_other_models(source)
    )
