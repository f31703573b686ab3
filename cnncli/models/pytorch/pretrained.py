"""Loading a checkpoint's weights into a network."""

from collections.abc import Callable
from typing import NamedTuple

from torch import nn

from cnncli.core.errors import CnnError
from cnncli.models.class_names import generate_class_names
from cnncli.models.model import Model
from cnncli.models.pytorch.state_dicts import State, read_state
from cnncli.models.sources.checkpoints import fetch

PROBE_CLASS_COUNT = 1013  # an unusual value, to find the tensors whose shape depends on the class count
MISMATCH_ADVICE = "Export a different architecture to ONNX, and pass the file with -m."


class Pretrained(NamedTuple):
    module: nn.Module
    missing: State  # its tensors that the checkpoint lacks
    labels: tuple[str, ...] = ()  # the class names stored with the weights


def from_checkpoint(
    model: Model,
    build: Callable[[int | None], nn.Module],
    adapt: Callable[[State, nn.Module], State] = lambda state, _: state,
) -> Pretrained:
    """Load the model's checkpoint, which may have a different class count.

    `build` creates the network for a class count, or for the published one if passed None. `adapt` converts
    the checkpoint's state dict to that network's.
    """
    checkpoint = fetch(model.source)
    state = read_state(checkpoint)
    module = build(None)
    state = adapt(state, module)
    class_count = None
    if _describe_mismatch(state, module):
        class_count = _infer_class_count(state, build(PROBE_CLASS_COUNT))
    if class_count:
        module = build(class_count)
    if problem := _describe_mismatch(state, module):
        raise CnnError(f"{checkpoint} is not a checkpoint of {model.name}: {problem}", MISMATCH_ADVICE)
    missing_keys = module.load_state_dict(state, strict=False).missing_keys
    missing = {key: tensor for key, tensor in module.state_dict().items() if key in missing_keys}
    return Pretrained(module, missing, generate_class_names(class_count or 0))


def _describe_mismatch(state: State, module: nn.Module) -> str | None:
    """Describe the first unexpected or misshapen tensor. Otherwise a ResNet-34 would load as a ResNet-18."""
    expected = module.state_dict()
    for key, tensor in state.items():
        if key not in expected:
            return f"it has {key}, which that network does not"
        if tensor.shape != expected[key].shape:
            return f"its {key} is {list(tensor.shape)}, not {list(expected[key].shape)}"
    return None


def _infer_class_count(state: State, probe: nn.Module) -> int | None:
    """Return the checkpoint's class count. `probe` is the network built for `PROBE_CLASS_COUNT` classes."""
    heads = (key for key, tensor in probe.state_dict().items() if tensor.shape[:1] == (PROBE_CLASS_COUNT,))
    return next((len(state[key]) for key in heads if key in state and state[key].ndim), None)
