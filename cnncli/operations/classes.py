"""Resolve --classes and --class, given as names or ids."""

from cnncli.core.errors import UsageError, suggest_name
from cnncli.core.parsing import split_list
from cnncli.models.class_names import ADE20K, UNUSED
from cnncli.models.model import Model
from cnncli.options.models import ClassSelection


def parse_classes(classes: ClassSelection) -> tuple[str, ...]:
    return tuple(name.lower() for name in split_list(classes))


def resolve_class_ids(requested: tuple[str, ...], labels: tuple[str, ...], model: Model) -> tuple[int, ...]:
    ids = []
    names = [label.lower() for label in labels] if requested else []
    if model.task == "detect":
        names = ["" if name == UNUSED.lower() else name for name in names]
    for query in requested:
        if query and query in names:
            ids += [id for id, name in enumerate(names) if name == query]
        elif query.isdecimal() and int(query) < len(labels) and names[int(query)]:
            ids.append(int(query))
        else:
            raise UsageError(
                f"--classes: {model.name} has no class '{query}'. {_suggest_class(query, names, model)}"
            )
    return tuple(ids)


def resolve_class_id(requested: str, labels: tuple[str, ...], model: Model) -> int:
    """Return the id of one class, given its name, one of its comma-separated synonyms, or its id."""
    query = requested.strip().lower().replace("_", " ")
    names = [label.lower().replace("_", " ") for label in labels]
    ids = [id for id, name in enumerate(names) if name == query]
    ids = ids or [id for id, name in enumerate(names) if query in name.split(", ")]
    if not ids and query.isdecimal() and int(query) < len(labels):
        return int(query)
    if len(ids) == 1:
        return ids[0]
    similar_ids = ids or [id for id, name in enumerate(names) if query in name.replace(",", "").split()]
    choices = ", ".join(f"{labels[id].split(', ')[0]} ({id})" for id in similar_ids[:6])
    synonyms = (synonym for name in names for synonym in name.split(", "))
    advice = f"Choose from {choices}" if similar_ids else suggest_name(query, synonyms)
    problem = "several classes called" if ids else "no class"
    raise UsageError(
        f"--class: {model.name} has {problem} '{requested}'. {advice}",
        "'cnn models labels NAME' lists them all.",
    )


def _suggest_class(requested: str, names: list[str], model: Model) -> str:
    if model.task == "segment" and requested in ADE20K and tuple(names) != ADE20K:
        return "-m upernet-ade20k has it"
    if model.task == "segment" and requested == "vegetation":
        return "-m upernet-ade20k has tree, grass and plant"
    names = list(filter(None, names))
    listed = names if len(names) <= 21 else [*names[:21], "..."]
    return f"{suggest_name(requested, names)} It has {', '.join(listed)}".lstrip()
