"""The networks, and `shapes`."""

import os
import subprocess
from functools import partial

from commands import CNN, OUT, Cases, Commands, build_script_command
from inputs import (
    find_photo,
    get_test_data_path,
    make_onnx_copy,
    make_photo_directory,
    make_stand_in_weights,
    make_video_clip,
)

# Each model's command, and the architecture of its stand-in weights.
STAND_INS = {
    "deeplabv3-resnet50": ("segment", "deeplabv3_resnet50"),
    "deeplabv3-mobilenet": ("segment", "deeplabv3_mobilenet_v3_large"),
    "depth-anything-v2-small": ("depth", "depth_anything"),
    "midas-small": ("depth", "midas_small"),
}
ON_REAL_WEIGHTS = {
    "resnet50": "classify",
    "vgg16": "classify",
    "detr-resnet50": "detect",
    "dpt-large": "depth",
}
PROMPTED_REPOSITORIES = {
    "owlvit-base": "google/owlvit-base-patch32",
    "sam2-tiny": "facebook/sam2.1-hiera-tiny",
}
RESULT = f"{OUT}.png"


def find_small_onnx_model() -> str:
    return get_test_data_path("models", "deeplabv3_mnv2_voc_257.onnx")


def build_stand_in_arguments(model: str) -> list[str]:
    command, architecture = STAND_INS[model]
    weights = make_stand_in_weights(architecture)
    if architecture == "depth_anything":
        return [command, "-m", weights]
    return [command, "-m", model, "--weights", weights]


def download_model(model: str) -> str:
    subprocess.run([CNN, "models", "pull", "-q", model], check=True)
    return subprocess.check_output([CNN, "models", "path", model], text=True).strip()


def compare_segment_photo(*options: str) -> Commands:
    weights, source = make_stand_in_weights("deeplabv3_resnet50"), find_photo("highway.jpg")
    arguments = build_stand_in_arguments("deeplabv3-resnet50")
    return {
        "cnn": [CNN, *arguments, source, "--size", "native", *options, "-o", RESULT],
        "PyTorch": [*build_script_command("peers/torch_segment"), weights, source, RESULT],
        "ONNX Runtime": [
            *build_script_command("peers/onnxruntime_segment"),
            make_onnx_copy(weights),
            source,
            RESULT,
        ],
    }


def compare_onnx_segment(source_type: str) -> Commands:
    model = find_small_onnx_model()
    sources = {
        "file": partial(find_photo, "dog_12mp.jpg"),
        "directory": partial(make_photo_directory, 200),
        "video": make_video_clip,
    }
    source = sources[source_type]()
    result = RESULT if source_type == "file" else f"{OUT}/"
    return {
        "cnn": [CNN, "segment", "-m", model, source, "-o", result],
        "ONNX Runtime": [*build_script_command("peers/onnxruntime_segment"), model, source, result],
    }


def compare_segment_call() -> Commands:
    timer = build_script_command("timed/segment_calls")
    return {
        name: [*timer, name, find_small_onnx_model(), find_photo("highway.jpg")]
        for name in ("cnn", "ONNX Runtime")
    }


def compare_depth_photo(model: str) -> Commands:
    weights, source = make_stand_in_weights(STAND_INS[model][1]), find_photo("highway.jpg")
    return {
        "cnn": [CNN, *build_stand_in_arguments(model), source, "-o", RESULT],
        "PyTorch": [*build_script_command("peers/torch_depth"), weights, source, RESULT],
    }


def compare_dpt_photo() -> Commands:
    directory, source = os.path.dirname(download_model("dpt-large")), find_photo("highway.jpg")
    subprocess.run([CNN, "models", "pull", "-q", "hf:Intel/dpt-large"], check=True)  # for the processor
    return {
        "cnn": [CNN, "depth", "-m", "dpt-large", source, "-o", RESULT],
        "transformers": [*build_script_command("peers/transformers_depth"), directory, source, RESULT],
    }


def compare_detect_photo(name: str) -> Commands:
    download_model("detr-resnet50")
    subprocess.run([CNN, "models", "pull", "-q", "hf:facebook/detr-resnet-50"], check=True)
    source = find_photo(name)
    return {
        "cnn": [CNN, "detect", source],
        "transformers": [*build_script_command("peers/transformers_detect"), source],
    }


def clear_caches(*names: str) -> list[str]:
    """Return a prefix that deletes these caches of embeddings before it runs a command."""
    paths = " ".join(f'"$CNN_CACHE_DIR"/models/*@{name}' for name in names)
    return ["sh", "-c", f'rm -rf {paths}; exec "$@"', "sh"]


def compare_find(count: int) -> Commands:
    from huggingface_hub import snapshot_download

    directories = []
    for model, repository in PROMPTED_REPOSITORIES.items():
        revision = os.path.basename(os.path.dirname(download_model(model)))
        directories.append(
            snapshot_download(repository, revision=revision, allow_patterns=["*.json", "*.txt"])
        )
    source, words = (
        (find_photo("highway.jpg"), "car,road")
        if count == 1
        else (make_photo_directory(count), "car,person,dog")
    )
    command = [CNN, "segment", source, "--find", words, "-o", f"{OUT}/"]
    return {
        "cnn": [*clear_caches("embeddings", "words"), *command],
        "transformers": [*build_script_command("peers/transformers_find"), *directories, words, source, OUT],
    }


def compare_another_point() -> Commands:
    download_model("sam2-tiny")
    command = [CNN, "segment", find_photo("highway.jpg"), "-o", RESULT, "--point", "640,600"]
    return {
        "cnn": [*command, "--point", "900,520"],
        "the first point": [*clear_caches("embeddings"), *command],
    }


def compare_network_alone(model: str, count: int) -> Commands:
    """The ratio to the network alone is the fraction of the run that the network takes."""
    source = make_photo_directory(count)
    return {
        "cnn": [CNN, *build_stand_in_arguments(model), source, "-o", OUT],
        "the network alone": [
            *build_script_command("timed/network_alone"),
            *build_stand_in_arguments(model),
            source,
        ],
    }


def compare_first_use(model: str) -> Commands:
    if model in STAND_INS:
        arguments = [*build_stand_in_arguments(model), "-o", RESULT]
    else:
        download_model(model)
        arguments = (
            ["depth", "-m", model, "-o", RESULT] if model == "dpt-large" else ["classify", "-m", model]
        )
    in_empty_cache = ["sh", "-c", 'CNN_CACHE_DIR="$0" "$@"', OUT]
    return {"cnn": [*in_empty_cache, CNN, *arguments, find_photo("highway.jpg")]}


def compare_classify(model: str, architecture: str, count: int) -> Commands:
    source = find_photo("highway.jpg") if count == 1 else make_photo_directory(count)
    return {
        "cnn": [CNN, "classify", "-m", model, source],
        "PyTorch": [
            *build_script_command("peers/torch_classify"),
            architecture,
            download_model(model),
            source,
        ],
    }


def compare_features() -> Commands:
    source, result = find_photo("highway.jpg"), f"{OUT}.npy"
    return {
        "cnn": [CNN, "features", "-m", "resnet50", "--layer", "layer2", source, "-o", result],
        "PyTorch": [
            *build_script_command("peers/torch_features"),
            download_model("resnet50"),
            source,
            result,
        ],
    }


def compare_heatmap() -> Commands:
    source = find_photo("highway.jpg")
    return {
        "cnn": [CNN, "heatmap", "-m", "resnet50", source, "-o", RESULT],
        "PyTorch": [*build_script_command("peers/torch_heatmap"), download_model("resnet50"), source, RESULT],
    }


def compare_point_cloud() -> Commands:
    command = [CNN, *build_stand_in_arguments("midas-small"), find_photo("dog_12mp.jpg"), "-o"]
    return {"cnn": [*command, f"{OUT}.ply"], "depth as PNG": [*command, RESULT]}


def compare_one_photo(model: str) -> Commands:
    """The difference between the two times is the command's overhead."""
    arguments = (
        [*build_stand_in_arguments(model)] if model in STAND_INS else [ON_REAL_WEIGHTS[model], "-m", model]
    )
    result = ["-o", RESULT] if arguments[0] in ("segment", "depth") else []
    return {
        "cnn": [CNN, *arguments, find_photo("highway.jpg"), *result],
        "the network alone": [
            *build_script_command("timed/network_alone"),
            *arguments,
            find_photo("highway.jpg"),
        ],
    }


def compare_shapes(name: str) -> Commands:
    return {
        "cnn": [CNN, "shapes", name],
        "torchinfo": [*build_script_command("peers/torchinfo_summary"), name],
    }


CASES: Cases = {
    "file: segment, 720p at its own size": compare_segment_photo,
    "file: segment --precision fast, the same": partial(compare_segment_photo, "--precision", "fast"),
    "file: segment, small ONNX model, 12 MP": partial(compare_onnx_segment, "file"),
    "directory: segment, small ONNX model, 200 x 1 MP": partial(compare_onnx_segment, "directory"),
    "video: segment, small ONNX model, 300 x 720p to masks": partial(compare_onnx_segment, "video"),
    "Python: segment, small ONNX model, 720p": compare_segment_call,
    **{
        f"file: depth, {model}, 720p": partial(compare_depth_photo, model)
        for model in ("depth-anything-v2-small", "midas-small")
    },
    "file: depth, dpt-large, 720p": compare_dpt_photo,
    "file: segment --find, 720p": partial(compare_find, 1),
    "directory: segment --find, 8 x 1 MP": partial(compare_find, 8),
    "file: segment, another point": compare_another_point,
    "warm: segment, another point": compare_another_point,
    "file: detect, 720p": partial(compare_detect_photo, "highway.jpg"),
    "file: detect, 12 MP": partial(compare_detect_photo, "dog_12mp.jpg"),
    **{
        f"directory: {command}, {model}, {count} x 1 MP": partial(compare_network_alone, model, count)
        for (model, (command, _)), count in zip(STAND_INS.items(), (20, 100, 20, 200), strict=True)
    },
    "file: classify, vgg16": partial(compare_classify, "vgg16", "vgg16.tv_in1k", 1),
    "directory: classify, resnet50, 200 x 1 MP": partial(
        compare_classify, "resnet50", "resnet50.a1_in1k", 200
    ),
    "file: features, resnet50": compare_features,
    "file: heatmap, resnet50": compare_heatmap,
    "file: point cloud, midas-small, 12 MP": compare_point_cloud,
    "warm: segment, 720p at its own size": compare_segment_photo,
    **{
        f"warm: one photo, {model}": partial(compare_one_photo, model)
        for model in (*STAND_INS, *ON_REAL_WEIGHTS)
    },
    **{
        f"first use: {model}": partial(compare_first_use, model)
        for model in ("deeplabv3-resnet50", "depth-anything-v2-small", "dpt-large", "vgg16")
    },
    **{f"shapes {name}": partial(compare_shapes, name) for name in ("vgg16", "resnet50")},
}
