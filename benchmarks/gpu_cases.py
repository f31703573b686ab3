"""Directories of photos on an NVIDIA GPU. There are no cases without one."""

import shutil
from functools import partial

from commands import CNN, OUT, Cases, Commands, build_script_command
from inputs import make_photo_directory, make_stand_in_weights
from model_cases import STAND_INS, build_stand_in_arguments

MODELS = ("resnet50", "deeplabv3-resnet50", "depth-anything-v2-small")


def compare_directory(model: str, precision: str) -> Commands:
    source = make_photo_directory(5000)
    if model in STAND_INS:
        weights = make_stand_in_weights(STAND_INS[model][1])
        arguments = [*build_stand_in_arguments(model), "-o", OUT]
    else:
        weights = make_stand_in_weights(model)
        arguments = ["classify", "-m", model, "--weights", weights]
    return {
        "cnn": [CNN, *arguments, source, "--device", "cuda", "--precision", precision],
        "PyTorch": [*build_script_command("peers/torch_gpu_loop"), arguments[0], weights, source, OUT],
        "DataLoader": [
            *build_script_command("peers/torch_gpu_loader"),
            arguments[0],
            weights,
            source,
            OUT,
            precision,
        ],
    }


CASES: Cases = {
    f"{prefix}: {model}, {precision}, 5,000 x 1 MP": partial(compare_directory, model, precision)
    for prefix in (("GPU", "warm GPU") if shutil.which("nvidia-smi") else ())
    for model in MODELS
    for precision in ("exact", "fast")
}
