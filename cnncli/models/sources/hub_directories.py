"""Records for models in the Hub's layout. transformers is imported only on a model's first use."""

import json
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from cnncli.core import cache
from cnncli.core.context import get_reporter
from cnncli.core.errors import CnnError, UsageError
from cnncli.core.results import METRES
from cnncli.models.catalog import CATALOG, TASKS
from cnncli.models.class_names import mark_unused
from cnncli.models.model import DepthKind, Hub, Local, Model
from cnncli.models.preprocessing.config import PreprocessConfig
from cnncli.models.sources import hub

HEADS = {task.hub_head: name for name, task in TASKS.items() if task.hub_head and not task.is_prompted}
PROMPTED_FAMILIES = {"owlvit": "find", "owlv2": "find", "sam2": "mask", "sam2_video": "mask"}
PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
# All published models of these families have the same preprocessing, so they need no processor file.
UNIFORM_FAMILIES = ("depth_anything", "upernet")
DETECTORS = ("detr", "rt_detr", "rt_detr_v2", "d_fine")
MAX_BACKBONE_BYTES = (2 << 30) - (64 << 20)  # protobuf's limit, less the embeddings and the head
REVISION = 2  # increment when the same processor would yield a different PreprocessConfig


def describe_directory(name: str, source: Hub | Local) -> Model:
    if not (config := hub.find(source, "config.json")):
        raise CnnError(f"{name} has no config.json, so it is not a model in the Hugging Face layout")
    if isinstance(source, Hub):  # one revision for the whole run, and for a daemon's cache key
        source = replace(source, revision=config.parent.name)
    try:
        return _describe(name, source, config)
    except (KeyError, TypeError, AttributeError, json.JSONDecodeError, UnicodeDecodeError) as error:
        cause = f"it has no key {error}" if isinstance(error, KeyError) else error
        raise CnnError(f"{name}: cannot use its config.json: {cause}") from error


def _describe(name: str, source: Hub | Local, config_file: Path) -> Model:
    config = json.loads(config_file.read_bytes())
    architecture, family = config["architectures"][0], config["model_type"]
    if family == "dinov2" and config["patch_size"] == 14:  # its input is chosen by `train`
        backbone = next(model for model in CATALOG if model.task == "train")
        _check_exportable(name, config)
        return replace(backbone, name=name, source=source, licence="", accuracy="")
    if family in PROMPTED_FAMILIES:
        return _describe_prompted(name, source, config)
    task = next((task for suffix, task in HEADS.items() if architecture.endswith(suffix)), None)
    if task is None:
        raise CnnError(f"{name} is a {architecture}; its class name must end in {' or '.join(HEADS)}")
    depth_kind = _infer_depth_kind(name, config) if task == "depth" else "inverse-depth"
    if task == "detect" and family not in DETECTORS:
        raise CnnError(f"{name} is a {architecture}; cnn detect supports only DETR, RT-DETR, D-FINE and OWL")

    base = next((model for model in CATALOG if (model.architecture, model.task) == (family, task)), None)
    if processor := next(filter(None, (hub.find(source, file) for file in PROCESSOR_FILES)), None):
        preprocess_config = _load_preprocess_config(name, config_file, processor)
        if base and preprocess_config.fit == "stretch" and preprocess_config.multiple == 1:
            # --size needs the network's multiple, which such a processor does not specify.
            preprocess_config = replace(preprocess_config, multiple=base.preprocess_config.multiple)
        upsample = base.upsample if base else "bilinear"
        if task == "depth":  # as transformers does
            upsample = "cubic"
    elif base and family in UNIFORM_FAMILIES:
        preprocess_config, upsample = base.preprocess_config, base.upsample
    else:
        raise CnnError(f"{name} has no preprocessor_config.json, and its mean and std are never guessed")

    # The catalog's own revision shares its converted copy.
    pinned = base.source if base else None
    if base and isinstance(pinned, Hub) and source == Hub(pinned.repository, pinned.revision):
        name, source = base.name, pinned
    names = config.get("id2label", {}) if TASKS[task].has_classes else {}
    return replace(
        base or Model(name, task, source, preprocess_config, "transformers", family),
        name=name,
        source=source,
        preprocess_config=preprocess_config,
        upsample=upsample,
        depth_kind=depth_kind,
        depth_unit=METRES if depth_kind == "depth" else None,
        labels=mark_unused(tuple(str(names[str(id)]).strip() for id in range(len(names)))),
        licence="",
        accuracy="",
    )


def _describe_prompted(name: str, source: Hub | Local, config: dict[str, Any]) -> Model:
    """All sizes of these families share their normalization, and differ only in their input's side."""
    family = config["model_type"]
    base = next(model for model in CATALOG if model.task == PROMPTED_FAMILIES[family])
    if isinstance(base.source, Hub) and source == Hub(base.source.repository, base.source.revision):
        return base
    is_sam = base.task == "mask"
    input_config = config.get("prompt_encoder_config" if is_sam else "vision_config") or {}
    side = input_config.get("image_size", base.preprocess_config.size[0])
    return replace(
        base,
        name=name,
        source=source,
        architecture=base.architecture if is_sam else family,
        preprocess_config=replace(base.preprocess_config, size=(side, side)),
        licence="",
    )


def _check_exportable(name: str, config: dict[str, Any]) -> None:
    """Raise before the download if the backbone is too large for `train` to save as ONNX."""
    weights_per_block = (4 + 2 * config.get("mlp_ratio", 4)) * config["hidden_size"] ** 2
    byte_count = 4 * weights_per_block * config["num_hidden_layers"]
    if byte_count > MAX_BACKBONE_BYTES:
        raise UsageError(
            f"--model {name} has {byte_count / 2**30:.1f} GiB of weights, but ONNX's limit is 2 GiB",
            "Choose a smaller backbone, such as hf:facebook/dinov2-large.",
        )


def _load_preprocess_config(name: str, config: Path, processor: Path) -> PreprocessConfig:
    def probe_processor() -> Any:
        with get_reporter().report_step(f"inferring the preprocessing of {name}"):
            from cnncli.models.pytorch.processors import infer_preprocess_config

            return asdict(infer_preprocess_config(name, processor.parent))

    key = cache.compute_key(
        cache.compute_digest(config), cache.compute_digest(processor), version("transformers"), REVISION
    )
    fields = cache.get_or_compute_json(f"processors/{key}", probe_processor)
    fields = {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}
    return PreprocessConfig(**fields)


def _infer_depth_kind(name: str, config: dict[str, Any]) -> DepthKind:
    match config["model_type"]:
        case "depth_anything":
            return "depth" if config.get("depth_estimation_type") == "metric" else "inverse-depth"
        case "dpt":  # MiDaS's family, except for the heads on DINOv2
            is_dinov2 = (config.get("backbone_config") or {}).get("model_type") == "dinov2"
            return "depth" if is_dinov2 else "inverse-depth"
    raise CnnError(f"{name}: the kind of depth output is known only for Depth Anything and DPT models")
