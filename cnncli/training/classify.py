"""`train classify`: a linear classifier on the features of a frozen backbone."""

from typing import TYPE_CHECKING, Any

import numpy as np

from cnncli.core.context import get_reporter
from cnncli.core.parallel import map_parallel
from cnncli.core.text import format_count
from cnncli.datasets.classification import ClassDataset
from cnncli.training.backbone import Backbone, preprocess_image
from cnncli.training.model_files import ModelFiles, describe_model

if TYPE_CHECKING:
    from torch import Tensor

PATCH_COUNT = 256  # in the network's input, as in 224x224
FOLDS = 5
MIN_IMAGES_PER_CLASS = 3  # for cross-validation


def train_classifier(
    dataset: ClassDataset, files: ModelFiles, backbone: Backbone, side: int | None
) -> dict[str, Any]:
    """Train and write the model, and return the --json fields. `side` is --size."""
    names = dataset.names
    samples = [(split, index) for split in dataset.splits for index in range(len(split.class_ids))]
    shapes = map_parallel(lambda sample: sample[0].read_image(sample[1]).shape, samples)
    sizes = [
        (shape[0], shape[1]) for shape in get_reporter().track_progress(shapes, "checking", len(samples))
    ]
    entries = log_classes(dataset)
    preprocess_config = backbone.get_preprocess_config(sizes, PATCH_COUNT, side)
    backbone = backbone.load_for(len(samples), preprocess_config)

    import torch

    from cnncli.models.pytorch.threads import enable_determinism
    from cnncli.models.pytorch.trained.classifier import ClassifierModule, fit_linear, pool_tokens

    class_ids = [torch.from_numpy(split.class_ids) for split in dataset.splits]
    with enable_determinism():
        extracted = map_parallel(
            lambda sample: backbone.extract_tokens(
                preprocess_image(sample[0].read_image(sample[1]), preprocess_config)
            ),
            samples,
        )
        tracked = get_reporter().track_progress(extracted, "computing features", len(samples))
        pooled = torch.cat([pool_tokens(torch.from_numpy(tokens[None])) for tokens in tracked])
        train, *held_out = zip(torch.split(pooled, list(map(len, class_ids))), class_ids, strict=True)
        with get_reporter().report_step("fitting"):
            linear = fit_linear(*train, len(names))
            validation_score, test_score = (
                score_predictions(linear(features).argmax(dim=1), ids, names) if len(ids) else None
                for features, ids in held_out
            )
            if not validation_score and min(entry["pictures"] for entry in entries) >= MIN_IMAGES_PER_CLASS:
                validation_score = _cross_validate(*train, names)
    module = ClassifierModule(backbone.load_module(), linear)
    files.write(
        module, backbone.describe("classifier", preprocess_config), describe_model(preprocess_config, names)
    )
    fields = {
        "model": files.graph,
        "pictures": len(class_ids[0]),
        "classes": entries,
        "held_out": validation_score,
    }
    return fields | {"test_accuracy": test_score["accuracy"]} if test_score else fields


def log_classes(dataset: ClassDataset) -> list[dict[str, Any]]:
    """Log each class's number of training images, and return them as JSON fields."""
    counts = np.bincount(dataset.train.class_ids, minlength=len(dataset.names)).tolist()
    get_reporter().log_message(f"training on {format_count(sum(counts), 'image')}:")
    for id, name in enumerate(dataset.names):
        get_reporter().log_message(f"{counts[id]:7,}  {name} ({id})")
    return [{"id": id, "label": name, "pictures": counts[id]} for id, name in enumerate(dataset.names)]


def _cross_validate(pooled: "Tensor", class_ids: "Tensor", names: list[str]) -> dict[str, Any]:
    """Score every image with a model that was fitted without its fold."""
    import torch

    from cnncli.models.pytorch.trained.classifier import fit_linear

    folds = torch.arange(len(class_ids)) % FOLDS
    predicted_ids = torch.zeros_like(class_ids)
    for fold in range(FOLDS):
        is_held_out = folds == fold
        linear = fit_linear(pooled[~is_held_out], class_ids[~is_held_out], len(names))
        predicted_ids[is_held_out] = linear(pooled[is_held_out]).argmax(dim=1)
    return score_predictions(predicted_ids, class_ids, names)


def score_predictions(predicted_ids: "Tensor", class_ids: "Tensor", names: list[str]) -> dict[str, Any]:
    is_correct = (predicted_ids == class_ids).double()
    entries = [
        {"id": id, "label": names[id], "accuracy": is_correct[class_ids == id].mean().item()}
        for id in sorted(set(class_ids.tolist()))
    ]
    return {"pictures": len(class_ids), "accuracy": is_correct.mean().item(), "classes": entries}
