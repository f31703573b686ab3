"""The layer notation: `conv3-64 conv7-64:s2:p3 pool2 gap fc10`. `#` starts a comment."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from cnncli.core import limits
from cnncli.core.errors import UsageError, suggest_name
from cnncli.core.geometry import Window

ACTIVATIONS = (
    *("relu", "relu6", "leakyrelu", "elu", "selu", "gelu", "silu", "swish", "mish"),
    *("hardswish", "hardsigmoid", "sigmoid", "tanh", "softplus", "softmax", "step"),
)
# For each type: its syntax, and its allowed settings.
LAYER_SYNTAX = {
    "conv": ("convK-N", ("s", "p", "d", "g", "nobias")),
    "deconv": ("deconvK-N", ("s", "p", "d", "g", "nobias")),
    "maxpool": ("maxpoolK", ("s", "p", "d")),
    "avgpool": ("avgpoolK", ("s", "p")),
    "fc": ("fcN", ("nobias",)),
    **{name: (name, ()) for name in ("gap", "bn", "flatten", "dropout", *ACTIVATIONS)},
}
ALIASES = {
    r"^(fc|linear|dense)-?": "fc",  # the VGG paper writes FC-4096
    r"^batchnorm(2d)?$": "bn",
    r"^dropout0?\.\d+$": "dropout",
    r"(?<=[a-z])(\d+)x\1(?!\d)": r"\1",
}
LAYER_PATTERN = re.compile(r"(relu6|[a-z]+)(\d{1,9})?(?:-(\d{1,9}))?")
SETTING_PATTERN = re.compile(r"([spdg])(\d{1,9})|(nobias)")
DASHES = str.maketrans(dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-"))


@dataclass(frozen=True)
class LayerSpec:
    """One layer as written, before its input is known."""

    type: str
    units: int = 0  # filters or outputs
    window: Window | None = None
    groups: int = 1
    bias: bool = True
    rate: float = 0.5  # of dropout
    name: str | None = None
    text: str = field(default="", compare=False)


def is_layer_notation(text: str) -> bool:
    """Return True if the text is in the layer notation, and so is not the name of a network or a file."""
    stem = re.split(r"[^a-z]", text.lower())[0]
    is_single_layer = stem in (*LAYER_SYNTAX, "pool") or re.fullmatch(r"[a-z]+\d+-\d+(:\w+)*", text.lower())
    return bool(re.search(r"[\s,;]", text) or is_single_layer) and not re.search(r"\.[a-z]+$", text)


def parse_layers(text: str, source: str | None = None) -> list[LayerSpec]:
    """Parse layers separated by spaces, commas, arrows or newlines. `source` is the file name for errors."""
    specs = []
    for line_number, line in enumerate(text.translate(DASHES).lower().splitlines(), 1):
        for token in re.findall(r"[^\s,;\"'\ufeff]+", re.sub(r"#.*|->|\u2192", " ", line)):
            try:
                specs.append(parse_layer(token))
            except UsageError as error:
                raise UsageError(f"{source}, line {line_number}: {error}" if source else str(error)) from None
            if len(specs) > limits.LAYERS:
                raise UsageError(f"a network may have at most {limits.LAYERS:,} layers")
    if not specs:
        raise UsageError(f"{source or 'the network'} has no layers")
    return specs


def name_layers(specs: Sequence[LayerSpec]) -> list[LayerSpec]:
    """Name each unnamed layer by its type and number, as in conv1 and pool2."""
    named, counts = [], Counter[str]()
    for spec in specs:
        stem = "pool" if spec.type.endswith("pool") else spec.type
        counts[stem] += 1
        separator = "_" if stem[-1].isdigit() else ""
        named.append(replace(spec, name=spec.name or f"{stem}{separator}{counts[stem]}"))
    return named


def format_named_layers(specs: Sequence[LayerSpec]) -> str:
    return " ".join(f"{spec.name}={spec.text}" for spec in specs)


def parse_named_layers(text: str) -> list[LayerSpec]:
    """Parse NAME=LAYER NAME=LAYER ..."""
    return [
        replace(parse_layer(layer), name=name)
        for name, _, layer in (entry.partition("=") for entry in text.split())
    ]


def parse_layer(token: str) -> LayerSpec:
    head, *settings = token.split(":")
    for pattern, replacement in ALIASES.items():
        head = re.sub(pattern, replacement, head)
    match = LAYER_PATTERN.fullmatch(head)
    name = match[1] if match else re.split(r"[^a-z]", head)[0]
    type = "maxpool" if name == "pool" else name
    if type not in LAYER_SYNTAX:
        hint = suggest_name(
            name,
            {name: syntax for name, (syntax, _) in LAYER_SYNTAX.items()},
            "Layers look like conv3-64, pool2 or fc10",
        )
        raise UsageError(f"'{token[:40]}' is not a layer. {hint}")
    syntax, allowed = LAYER_SYNTAX[type]
    numbers = [int(number) for number in match.groups()[1:] if number] if match else []
    if not match or len(numbers) != syntax.count("K") + syntax.count("N") or 0 in numbers:
        rule = syntax if syntax == type else f"{syntax}, with numbers above 0"
        raise UsageError(f"'{token[:40]}' should be written {rule}")

    values: dict[str, int] = {}
    for setting in settings:
        parsed = SETTING_PATTERN.fullmatch(setting)
        if not parsed or (key := parsed[1] or parsed[3]) not in allowed or key in values:
            setting_names = [f":{key}{key.upper()}" if len(key) == 1 else f":{key}" for key in allowed]
            reason = f"takes {', '.join(setting_names)}, each once" if allowed else "takes no settings"
            raise UsageError(f"'{token[:40]}': {type} {reason}")
        values[key] = int(parsed[2] or 1)
        if values[key] == 0 and key != "p":
            raise UsageError(f"'{token[:40]}': :{key} must be at least 1")

    spec = LayerSpec(
        type, numbers[-1] if "N" in syntax else 0, groups=values.get("g", 1), bias="nobias" not in values
    )
    spec = replace(spec, text=token)
    if rate := re.fullmatch(r"dropout(0?\.\d+)", token):
        return replace(spec, rate=float(rate[1]))
    if "K" not in syntax:
        return spec
    size, dilation = numbers[0], values.get("d", 1)
    padding = values.get("p", (size - 1) * dilation // 2 if type == "conv" else 0)
    stride = values.get("s", size if type.endswith("pool") else 1)
    return replace(spec, window=Window.from_options(size, stride, dilation, padding))
