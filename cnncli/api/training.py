"""Training models, and scoring results. The keywords are the fields in `options/training.py`."""

import os
from collections.abc import Iterable
from typing import Any, Literal

from cnncli.api.batch import PathLike
from cnncli.api.inputs import document_fields
from cnncli.core.context import CORES, RunContext, use_context
from cnncli.core.errors import UsageError
from cnncli.evaluation import command as evaluation_command
from cnncli.options.training import ScoreOptions, TrainOptions


@document_fields(TrainOptions)
def train(
    task: Literal["segment", "classify"],
    *directories: PathLike,
    output: PathLike,
    jobs: int | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Train a model on labelled images. `segment` and `classify` then take it as `model=`.

    Args:
        task: "segment" or "classify".
        *directories: The images, and then their masks or annotations; or, to classify, one data set.
        output: The model's file, NAME.onnx. NAME.toml is written beside it.
        jobs: The number of cores to use; by default all.

    Returns:
        What `--json` prints: the "classes", and the "held_out" score if there were enough images.
    """
    from cnncli.training import command

    with use_context(_build_context(jobs)):
        return command.train(
            task, [os.fspath(path) for path in directories], os.fspath(output), TrainOptions(**options)
        )


@document_fields(ScoreOptions)
def score(
    task: evaluation_command.ScoreTask,
    results: PathLike | Iterable[PathLike],
    truth: PathLike,
    *,
    jobs: int | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Evaluate masks, objects, a classifier or depth maps against the ground truth.

    Args:
        task: "segment", "detect", "classify" or "depth".
        results: A file, or a directory of them; for "detect", also several. For "classify", the model.
        truth: The ground truth: a file, or a directory with matching file names.
        jobs: The number of cores to use; by default all.

    Returns:
        What `--json` prints: the number of "pictures", and the task's metrics, such as "miou", "ap",
        "accuracy" or "abs_rel".
    """
    paths = [results] if isinstance(results, str | os.PathLike) else list(results)
    with use_context(_build_context(jobs)):
        return evaluation_command.score(
            task, [os.fspath(path) for path in paths], os.fspath(truth), ScoreOptions(**options)
        )


def _build_context(jobs: int | None) -> RunContext:
    if jobs is not None and jobs < 1:
        raise UsageError("jobs must be at least 1")
    return RunContext(threads=jobs or CORES)
