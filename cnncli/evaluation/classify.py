"""`score classify`: a model's accuracy on a data set's test split."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cnncli.core.context import get_reporter, get_thread_limit
from cnncli.core.errors import CnnError, InputError
from cnncli.core.parallel import map_parallel_after_first
from cnncli.core.text import format_count
from cnncli.datasets.classification import read_dataset
from cnncli.evaluation.confusion import Confusion, normalize_class_name
from cnncli.models.network import Network
from cnncli.models.tasks.classification import Classifier, check_has_classes

CHUNK_SIZE = 16  # small networks take less time than a thread switch
REFUSED = -1


def score_classifier(model: str, path: str, names: Sequence[str]) -> dict[str, Any]:
    network = Network.from_options("classify", model)
    dataset = read_dataset(path, names)
    split = next(split for split in reversed(dataset.splits) if len(split.class_ids))
    count = len(split.class_ids)
    if split is not dataset.test:
        part = "its validation split" if split is dataset.validation else "all of it"
        get_reporter().log_message(f"{path} has no test split, so {part} is scored")
    network = network.configure_for_job(count, get_thread_limit())
    check_has_classes(network)
    labels = network.get_known_labels()
    model_ids = _match_classes(dataset.names, labels, network.model.name)
    classifier = Classifier(network, 1)

    def classify_image(index: int) -> int:
        image = split.read_image(index)
        try:
            inputs = classifier.preprocess([image])
        except InputError:  # such as a digit reader's "no digit"
            return REFUSED
        return classifier.decode(classifier.forward(inputs), image).predictions[0]["id"]

    starts = range(0, count, CHUNK_SIZE)
    chunks = map_parallel_after_first(
        lambda start: list(map(classify_image, range(start, min(start + CHUNK_SIZE, count)))), iter(starts)
    )
    predicted_ids = [
        id for chunk in get_reporter().track_progress(chunks, "scoring", len(starts)) for id in chunk
    ]
    if refused_count := predicted_ids.count(REFUSED):
        get_reporter().log_message(
            f"the model refused {format_count(refused_count, 'image')}, which count as wrong"
        )
    confusion = Confusion()
    confusion.counts.update(zip(np.take(model_ids, split.class_ids).tolist(), predicted_ids, strict=True))
    ids = list(confusion.compute_ious())
    true_names = dict(zip(model_ids, dataset.names, strict=True))
    classes = [
        {
            "id": id,
            "label": labels[id] if labels else true_names.get(id, str(id)),
            "accuracy": confusion.compute_accuracy([id]),
        }
        for id in ids
    ]
    return {
        "pictures": count,
        "accuracy": confusion.compute_accuracy(),
        "classes": classes,
        "confusion": confusion.to_matrix(ids),
    }


def _match_classes(names: Sequence[str], labels: Sequence[str], model_name: str) -> list[int]:
    """Return the model's id for each of `names`: by a label or one of its synonyms, or else by number."""
    ids = {
        normalize_class_name(synonym): id for id, label in enumerate(labels) for synonym in label.split(", ")
    }
    ids |= {normalize_class_name(label): id for id, label in enumerate(labels)}
    missing = [name for name in names if name not in labels and normalize_class_name(name) not in ids]
    if not missing:
        return [labels.index(name) if name in labels else ids[normalize_class_name(name)] for name in names]
    if len(missing) == len(names) and all(
        name.isdecimal() and (not labels or int(name) < len(labels)) for name in names
    ):
        return list(map(int, names))
    raise CnnError(f"the data set has the class {missing[0]}, but {model_name} does not")
