"""The models of the transformers library."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import transformers
from torch import Tensor, nn
from torch.nn import functional

from cnncli.core.errors import CnnError, get_first_line, is_out_of_memory
from cnncli.models.catalog import TASKS
from cnncli.models.model import Download, Model
from cnncli.models.pytorch.dinov2 import Tokens
from cnncli.models.pytorch.pretrained import Pretrained
from cnncli.models.pytorch.prompted import OwlImageTower, SamEncoder
from cnncli.models.sources import hub

SMALL_DINOV2 = {"hidden_size": 384, "num_attention_heads": 6, "image_size": 518, "patch_size": 14}


class SingleOutput(nn.Module):
    """A transformers model that returns only its logits or its depth."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.whole = network

    def forward(self, image: Tensor) -> Tensor:
        result: Tensor
        match self.whole.config.model_type:
            case "upernet":  # without the auxiliary head, and without upsampling every class's logits
                result = self.whole.decode_head(self.whole.backbone(image).feature_maps)
            case "depth_anything":
                result = self._forward_depth_anything(image)
            case "dpt" if _is_plain_dpt(self.whole):
                result = self._forward_dpt(image)
            case _:
                result = self.whole(pixel_values=image)[0]
        return result

    def _forward_dpt(self, image: Tensor) -> Tensor:
        """Run DPT on any aspect ratio. transformers assumes a square grid of patches."""
        network, config = self.whole, self.whole.config
        rows, columns = (side // config.patch_size for side in image.shape[2:])
        layers = network.dpt(image, output_hidden_states=True).hidden_states[1:]
        selected = [layer for index, layer in enumerate(layers) if index in config.backbone_out_indices]
        result: Tensor = network.head(network.neck(selected, rows, columns))
        return result

    def _forward_depth_anything(self, image: Tensor) -> Tensor:
        """Keep the output size dynamic. transformers casts it to int, which tracing makes constant."""
        network, head = self.whole, self.whole.head
        rows, columns = (side // network.config.patch_size for side in image.shape[2:])
        features = network.neck(network.backbone(image).feature_maps, rows, columns)[head.head_in_index]
        upsampled = functional.interpolate(
            head.conv1(features), image.shape[2:], mode="bilinear", align_corners=True
        )
        depth: Tensor = head.activation2(head.conv3(head.activation1(head.conv2(upsampled)))) * head.max_depth
        return depth


class DetectorOutputs(nn.Module):
    """A transformers detector that returns only each query's logits and box."""

    is_unordered = True  # some sort their queries by scores that rounding can swap

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.whole = network

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self.whole(pixel_values=image)
        return outputs.logits, outputs.pred_boxes


def _is_plain_dpt(network: Any) -> bool:
    """Return whether the backbone is DPT's own vision transformer, not a hybrid or external one."""
    return hasattr(network, "dpt") and not network.config.is_hybrid


def _get_auto_class(model: Model) -> Any:
    if model.task == "mask":  # its auto class would be the video model
        return transformers.Sam2Model
    return getattr(transformers, f"AutoModel{TASKS[model.task].hub_head}")


def read_config(path: Path) -> Any:
    """Parse a `config.json` offline. Given a backbone's name, transformers would look it up on the Hub."""
    fields = json.loads(path.read_bytes())
    backbone, options = fields.get("backbone"), fields.get("backbone_kwargs") or {}
    if backbone and not fields.get("backbone_config"):
        if not fields.get("use_timm_backbone", "/" not in backbone):
            raise ValueError(f"config.json names the backbone {backbone}, but has no backbone_config")
        if options:
            channel_count = options.pop("in_chans", 3)
            defaults = {"out_indices": [1, 2, 3, 4], "num_channels": channel_count}
            if fields.get("dilation"):
                defaults["output_stride"] = 16
            timm_config = {"model_type": "timm_backbone", "backbone": backbone, **defaults, **options}
            fields |= {"backbone_config": timm_config, "backbone": None, "backbone_kwargs": None}
    return transformers.CONFIG_MAPPING[fields["model_type"].replace("sam2_video", "sam2")].from_dict(fields)


def read_tokenizer(directory: Path) -> str:
    """Return CLIP's tokenizer in the format of the `tokenizers` library."""
    with suppress_logging():
        tokenizer = transformers.CLIPTokenizer.from_pretrained(directory, local_files_only=True)
    return str(tokenizer.backend_tokenizer.to_str())


def load(model: Model) -> Pretrained:
    assert not isinstance(model.source, Download)
    directory = hub.fetch_weights(model.source).parent
    config_file = hub.find(model.source, "config.json")
    assert config_file
    try:
        with suppress_logging():
            network, loading_info = _get_auto_class(model).from_pretrained(
                directory,
                config=read_config(config_file),
                dtype="float32",
                local_files_only=True,
                trust_remote_code=False,
                output_loading_info=True,
            )
    except Exception as error:  # from the configuration, the unpickler or safetensors
        if is_out_of_memory(error):
            raise
        raise CnnError(f"{model.name} cannot be loaded: {get_first_line(error)}") from error
    missing_keys = loading_info["missing_keys"]
    missing = {key: tensor for key, tensor in network.state_dict().items() if key in missing_keys}
    for module in network.modules():  # tracing reads loss_function, which warns if it is unset
        if isinstance(module, transformers.PreTrainedModel):
            module.loss_function = functional.l1_loss
    wrapper_classes = {"train": Tokens, "detect": DetectorOutputs, "find": OwlImageTower, "mask": SamEncoder}
    return Pretrained(wrapper_classes.get(model.task, SingleOutput)(network), missing)


@contextlib.contextmanager
def suppress_logging() -> Iterator[None]:
    """Suppress transformers' warnings and progress bars."""
    logging = transformers.logging
    with contextlib.ExitStack() as stack:
        stack.callback(logging.set_verbosity, logging.get_verbosity())
        logging.set_verbosity_error()
        if logging.is_progress_bar_enabled():
            stack.callback(logging.enable_progress_bar)
            logging.disable_progress_bar()
        yield


def build_architecture(model: Model) -> nn.Module:
    """Build a catalog model from its published settings, to count its layers without a download."""
    if model.architecture == "owlvit":
        return OwlImageTower(transformers.OwlViTForObjectDetection(transformers.OwlViTConfig()))
    if model.architecture == "sam2":
        return SamEncoder(transformers.Sam2Model(transformers.Sam2Config()))
    if model.architecture == "upernet":
        stages = [f"stage{n}" for n in (1, 2, 3, 4)]
        backbone = transformers.ConvNextConfig(
            hidden_sizes=[96, 192, 384, 768], depths=[3, 3, 9, 3], out_features=stages
        )
        config = transformers.UperNetConfig(
            backbone_config=backbone, num_labels=len(model.labels), auxiliary_in_channels=384
        )
    elif model.architecture == "detr":
        backbone = transformers.ResNetConfig(out_features=["stage4"])
        config = transformers.DetrConfig(backbone_config=backbone, num_labels=len(model.labels))
    elif model.architecture == "dinov2":
        config = transformers.Dinov2Config(**SMALL_DINOV2)
    elif model.architecture == "dpt":
        config = transformers.DPTConfig(
            hidden_size=1024,
            num_hidden_layers=24,
            num_attention_heads=16,
            intermediate_size=4096,
            backbone_out_indices=[5, 11, 17, 23],
            neck_hidden_sizes=[256, 512, 1024, 1024],
        )
    else:
        backbone = transformers.Dinov2Config(
            **SMALL_DINOV2, reshape_hidden_states=False, out_indices=[3, 6, 9, 12]
        )
        config = transformers.DepthAnythingConfig(backbone_config=backbone)
    module: nn.Module = _get_auto_class(model).from_config(config)
    return module
