"""Resolving the value of `--model` to a model record."""

import os

from cnncli.core.errors import UsageError, suggest_name
from cnncli.models.catalog import CATALOG, TASKS
from cnncli.models.model import Hub, Local, Model, TaskName

USAGES = {"find": "--find", "mask": "--point, --box and --mask-model"}  # the tasks that are no commands


def describe_other_sources(task: TaskName) -> str:
    """Return the forms of --model that `task` accepts besides catalog names."""
    spec = TASKS[task]
    forms = ["timm:NAME"] if spec.hub_head is None else ["hf:OWNER/NAME", "a directory in that layout"]
    if spec.accepts_onnx:
        forms.append("FILE.onnx")
    return f"{', '.join(forms[:-1])}, or {forms[-1]}"


def list_model_names(task: TaskName | None = None) -> list[str]:
    return [model.name for model in CATALOG if task in (None, model.task)]


def find_model(name: str | None, task: TaskName | tuple[TaskName, ...] | None = None) -> Model:
    """Return the named model, or else the first task's default. Refuse a model for none of the tasks."""
    tasks = task if isinstance(task, tuple) else (task,)
    model = _resolve_name(name or list_model_names(tasks[0])[0], tasks[0])
    if task and model.task not in tasks:
        usage, requested_usage = (USAGES.get(str(key), f"cnn {key}") for key in (model.task, tasks[0]))
        raise UsageError(f"{name} is a model for {usage}, not for {requested_usage}")
    return model


def refresh_model(name: str) -> None:
    """Point an unpinned Hub model at its owner's latest revision, whose files are then downloaded on use."""
    from cnncli.models.sources import hub

    source = Hub(name.removeprefix("hf:")) if name.startswith("hf:") else find_model(name).source
    if isinstance(source, Hub) and not source.revision:
        hub.find(source, "config.json", refresh=True)


def _resolve_name(name: str, task: TaskName | None) -> Model:
    if known := next((model for model in CATALOG if model.name == name), None):
        return known
    if name.startswith("timm:"):
        from cnncli.models.sources.timm_models import describe_timm

        return describe_timm(name.removeprefix("timm:"))
    if name.lower().endswith(".onnx") and task:
        if not TASKS[task].accepts_onnx:
            alternatives = f"{list_model_names(task)[0]}, {describe_other_sources(task)}"
            raise UsageError(f"{task} does not support ONNX files; choose {alternatives}")
        from cnncli.models.onnx.description import describe_onnx

        return describe_onnx(name, task)
    if name.startswith("hf:") or os.path.isdir(name):
        from cnncli.models.sources.hub_directories import describe_directory

        return describe_directory(name, Hub(name[3:]) if name.startswith("hf:") else Local(name))
    others = f", {describe_other_sources(task)}" if task else ""
    advice = suggest_name(name, list_model_names(task), f"Choose {', '.join(list_model_names(task))}{others}")
    raise UsageError(f"no model is called '{name}'. {advice}")
