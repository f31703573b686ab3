"""Records for timm's models. Importing timm takes seconds, so each model's settings are cached."""

from importlib.metadata import version
from typing import Any

from cnncli.core import cache
from cnncli.core.errors import CnnError, UsageError, suggest_name
from cnncli.models.catalog import CATALOG
from cnncli.models.model import Download, Hub, Model
from cnncli.models.preprocessing.config import PreprocessConfig

REVISION = 2  # increment when `_query_timm` returns different fields
MAX_EMBEDDING_SIZE = 4096


def describe_timm(name: str) -> Model:
    key = cache.compute_key(name, version("timm"), REVISION)
    settings = cache.get_or_compute_json(f"timm/{key}", lambda: _query_timm(name))
    architecture = ".".join(filter(None, (settings["architecture"], settings["tag"])))
    if pinned := next((model for model in CATALOG if model.architecture == architecture), None):
        return pinned
    channels, height, width = settings["input_size"]
    if channels != 3 or settings["hf_hub_filename"]:
        raise CnnError(f"timm:{name} is not supported: it has a non-RGB input or a custom weights file")
    preprocess_config = PreprocessConfig(
        (height, width),
        resample=settings["interpolation"],
        mean=tuple(settings["mean"]),
        std=tuple(settings["std"]),
        crop=settings["crop_pct"],
        crop_mode=settings["crop_mode"],
    )
    repository, _, revision = (settings["hf_hub_id"] or "").partition("@")
    source = Hub(repository, revision or None) if repository else Download(settings["url"])
    return Model(
        f"timm:{architecture}",
        "classify",
        source,
        preprocess_config,
        "timm",
        architecture,
        has_classes=settings["has_classes"],
    )


def _query_timm(name: str) -> Any:
    import timm

    trained_names = timm.list_pretrained()
    if name not in trained_names and not timm.is_model_pretrained(name):
        advice = suggest_name(name, {trained_name: f"timm:{trained_name}" for trained_name in trained_names})
        raise UsageError(f"timm has no trained model '{name}'. {advice}")
    settings = timm.get_pretrained_cfg(name).to_dict(remove_null=False)
    # timm also counts the length of CLIP's embedding as classes, and the head that DINO never trains.
    is_imagenet = timm.data.infer_imagenet_subset(settings) and not (settings["tag"] or "").endswith("dino")
    return settings | {"has_classes": bool(is_imagenet) or settings["num_classes"] > MAX_EMBEDDING_SIZE}
