"""The tasks, and the models that `--model` accepts by name. A task's first model is its default."""

import os

from cnncli.models.class_names import ADE20K, COCO, VOC
from cnncli.models.model import Download, Hub, Local, Model, TaskName, TaskSpec, WeightsSource
from cnncli.models.preprocessing.config import PreprocessConfig

TASKS: dict[TaskName, TaskSpec] = {
    "segment": TaskSpec(
        ("scores",), is_dense=True, has_classes=True, hub_head="ForSemanticSegmentation", max_drift=0.2
    ),
    "depth": TaskSpec(("depth",), is_dense=True, has_classes=False, hub_head="ForDepthEstimation"),
    "classify": TaskSpec(("scores",), is_dense=False, has_classes=True, max_drift=0.15),
    "detect": TaskSpec(
        ("scores", "boxes"),
        is_dense=True,
        has_classes=True,
        hub_head="ForObjectDetection",
        accepts_onnx=False,
    ),
    "find": TaskSpec(
        ("weights", "biases", "boxes"),
        is_dense=True,
        has_classes=False,
        hub_head="ForZeroShotObjectDetection",
        accepts_onnx=False,
        is_prompted=True,
    ),
    "mask": TaskSpec(
        ("fine", "medium", "coarse"),
        is_dense=True,
        has_classes=False,
        hub_head="ForMaskGeneration",
        accepts_onnx=False,
        is_prompted=True,
    ),
    "train": TaskSpec(("tokens",), is_dense=True, has_classes=False, hub_head="", accepts_onnx=False),
}


def _describe_torchvision(
    name: str, architecture: str, file: str, sha256: str, size: int, gigamacs: float, accuracy: str
) -> Model:
    return Model(
        name=name,
        task="segment",
        source=Download(f"https://download.pytorch.org/models/{file}-{sha256[:8]}.pth", sha256, size),
        preprocess_config=PreprocessConfig((520, 520), "cover"),
        library="torchvision",
        architecture=architecture,
        labels=VOC,
        upsample="via-input",
        winograd="resnet" in architecture,
        gigamacs=gigamacs,
        licence="BSD-3-Clause",
        accuracy=accuracy,
    )


CATALOG = (
    _describe_torchvision(
        name="deeplabv3-resnet50",
        architecture="deeplabv3_resnet50",
        file="deeplabv3_resnet50_coco",
        sha256="cd0a25694c4a0f7106b38f4938bf90a874f2f241cc410b8f63c7024399538f06",
        size=168_312_152,
        gigamacs=250,
        accuracy="mIoU 66.4 (COCO)",
    ),
    _describe_torchvision(
        name="deeplabv3-mobilenet",
        architecture="deeplabv3_mobilenet_v3_large",
        file="deeplabv3_mobilenet_v3_large",
        sha256="fc3c493d68e89cc31ef488c803d5d7dd2f3190fb570598faa49fef69be8e5e70",
        size=44_356_159,
        gigamacs=15,
        accuracy="mIoU 60.3 (COCO)",
    ),
    _describe_torchvision(
        name="lraspp-mobilenet",
        architecture="lraspp_mobilenet_v3_large",
        file="lraspp_mobilenet_v3_large",
        sha256="d234d4eae9d55d5f76de18b77cf0dc62c66fe5c5482758209d00f950c92bb280",
        size=13_097_061,
        gigamacs=3,
        accuracy="mIoU 57.9 (COCO)",
    ),
    Model(
        name="upernet-ade20k",
        task="segment",
        source=Hub(
            "openmmlab/upernet-convnext-tiny",
            "876ffc56b819a829448f7e81e9f8606deef6fb65",
            "cd55b1d36c6602d34f8cd300d7f788ea0fa5c3ed928e9ac98f353ecb31c7fa1d",
            241_053_050,
        ),
        preprocess_config=PreprocessConfig((512, 512)),
        library="transformers",
        architecture="upernet",
        labels=ADE20K,
        upsample="via-input",
        winograd=True,
        gigamacs=230,
        licence="MIT",
        accuracy="mIoU 46.1 (ADE20K)",
    ),
    Model(
        name="depth-anything-v2-small",
        task="depth",
        source=Hub(
            "depth-anything/Depth-Anything-V2-Small-hf",
            "5426e4f0f36572d16453bbda7a8389317b1bef99",
            "3152477ce0d8d6978d76b995120de97cb5b928701fd0f817769f59e249a16b70",
            99_173_660,
        ),
        preprocess_config=PreprocessConfig((518, 518), "cover", multiple=14, resample="cubic"),
        library="transformers",
        architecture="depth_anything",
        upsample="corners",
        gigamacs=100,
        licence="Apache-2.0",
        accuracy="d1 97.3% (NYUv2)",
    ),
    Model(
        name="midas-small",
        task="depth",
        source=Download(
            "https://github.com/isl-org/MiDaS/releases/download/v2_1/midas_v21_small_256.pt",
            "70d6b9c891758c67f974a6097fb0c608c7ee67fb81ac3e5588847d5596d56fca",
            85_761_505,
        ),
        preprocess_config=PreprocessConfig((256, 256), "contain", multiple=32, resample="cubic"),
        library="cnncli",
        architecture="midas_small",
        upsample="cubic",
        gigamacs=3,
        licence="MIT",
        accuracy="d1 86.6% (NYUv2)",
    ),
    Model(
        name="dpt-large",
        task="depth",
        source=Hub(
            "Intel/dpt-large",
            "bc15f29aa3a80d532f2ed650b5e16ac48d8958f9",
            "c173e7fd575c4d6c2164621063fed3a0e7e2eb6adbfb7c1845b364bc0fed9ce8",
            1_367_456_044,
        ),
        preprocess_config=PreprocessConfig(
            (384, 384), multiple=32, mean=(0.5, 0.5, 0.5), std=(0.5, 0.5, 0.5)
        ),
        library="transformers",
        architecture="dpt",
        upsample="cubic",
        winograd=True,
        gigamacs=260,
        licence="Apache-2.0",
        accuracy="d1 91.7% (NYUv2)",
    ),
    Model(
        name="detr-resnet50",
        task="detect",
        source=Hub(
            "facebook/detr-resnet-50",
            "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
            "830f5e2eeaada8c8c8281779dcc8ab12833972eb8514ed0a35be6c1d4420ad81",
            166_587_896,
        ),
        preprocess_config=PreprocessConfig((800, 800), "cover", longest=1333),
        library="transformers",
        architecture="detr",
        labels=COCO,
        has_no_object_class=True,
        min_score=0.9,
        gigamacs=95,
        licence="Apache-2.0",
        accuracy="AP 42.0 (COCO)",
    ),
    Model(
        name="owlvit-base",
        task="find",
        source=Hub(
            "google/owlvit-base-patch32",
            "cbc355fb364588351c5d51c7f74465e8e7ec6f72",
            "4dbe0399f0b7d7c8dddf1535a98769cc30743bebc877aea681998c8d984ce52b",
            612_983_940,
        ),
        preprocess_config=PreprocessConfig(
            (768, 768),
            resample="bicubic",
            mean=(0.48145466, 0.4578275, 0.40821073),
            std=(0.26862954, 0.26130258, 0.27577711),
        ),
        library="transformers",
        architecture="owlvit",
        min_score=0.07,
        gigamacs=57,
        licence="Apache-2.0",
    ),
    Model(
        name="sam2-tiny",
        task="mask",
        source=Hub(
            "facebook/sam2.1-hiera-tiny",
            "de431c4043854a71d8101e17995dfe596bf101a5",
            "48c14467e5cf9e51870511feb72c89688e82dd74523142c0538b663e193ac2a7",
            155_908_064,
        ),
        preprocess_config=PreprocessConfig((1024, 1024)),
        library="transformers",
        architecture="sam2",
        gigamacs=130,
        licence="Apache-2.0",
    ),
    Model(
        name="vgg16",
        task="classify",
        source=Hub(
            "timm/vgg16.tv_in1k",
            "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
            "57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8",
            553_432_986,
        ),
        preprocess_config=PreprocessConfig((224, 224), crop=0.875),
        library="timm",
        architecture="vgg16.tv_in1k",
        gigamacs=15,
        licence="BSD-3-Clause",
        accuracy="top-1 71.6% (ImageNet)",
    ),
    Model(
        name="resnet50",
        task="classify",
        source=Hub(
            "timm/resnet50.a1_in1k",
            "767268603ca0cb0bfe326fa87277f19c419566ef",
            "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb",
            102_469_840,
        ),
        preprocess_config=PreprocessConfig((224, 224), resample="bicubic", crop=0.95),
        library="timm",
        architecture="resnet50.a1_in1k",
        gigamacs=4,
        licence="Apache-2.0",
        accuracy="top-1 80.4% (ImageNet)",
    ),
    Model(
        name="resnet18",
        task="classify",
        source=Hub(
            "timm/resnet18.a1_in1k",
            "491b427b45c94c7fb0e78b5474cc919aff584bbf",
            "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
            46_807_446,
        ),
        preprocess_config=PreprocessConfig((224, 224), resample="bicubic", crop=0.95),
        library="timm",
        architecture="resnet18.a1_in1k",
        gigamacs=2,
        licence="Apache-2.0",
        accuracy="top-1 71.5% (ImageNet)",
    ),
    Model(
        name="lenet5",
        task="classify",
        source=Local(os.path.join(os.path.dirname(__file__), "lenet5.safetensors")),
        preprocess_config=PreprocessConfig((32, 32), resample="digit", channels="grey"),
        library="cnncli",
        architecture="lenet5",
        labels=tuple("0123456789"),
        is_bundled=True,
        gigamacs=0,
        licence="MIT",
        accuracy="top-1 99.5% (MNIST)",
    ),
    Model(
        name="dinov2-small",
        task="train",
        source=Hub(
            "facebook/dinov2-small",
            "ed25f3a31f01632728cabb09d1542f84ab7b0056",
            "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
            88_249_960,
        ),
        preprocess_config=PreprocessConfig((476, 630), "area", multiple=14),
        library="transformers",
        architecture="dinov2",
        gigamacs=55,
        licence="Apache-2.0",
        accuracy="top-1 81.1% (ImageNet)",
    ),
)


def suggest_other_models(source: WeightsSource) -> str:
    """Return a hint that names the task's other catalog models, or "" if there are none."""
    task = next((model.task for model in CATALOG if model.source == source), None)
    others = [model.name for model in CATALOG if model.task == task and model.source != source]
    hint = f" Or choose another model with -m: {', '.join(others)}." if others else ""
    return f"{hint} --find WORD,... and -m detr-resnet50 also give masks." if task == "segment" else hint
