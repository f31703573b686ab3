"""`train segment`: from images and their masks to a segmenter."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cnncli.core.context import get_reporter
from cnncli.core.parallel import map_parallel
from cnncli.core.strips import Array
from cnncli.core.text import format_count
from cnncli.datasets.pairs import pair_labels
from cnncli.masks.labels import LabelOptions
from cnncli.models.blueprint import PATCH_SIDE
from cnncli.models.preprocessing.config import PreprocessConfig
from cnncli.models.tasks.segmentation import upsample_argmax
from cnncli.options.training import TrainOptions
from cnncli.training import scale, tiles
from cnncli.training.backbone import Backbone, preprocess_image
from cnncli.training.distill import Teacher, distill
from cnncli.training.examples import Example, Examples, read_examples, score_examples
from cnncli.training.model_files import ModelFiles, describe_model
from cnncli.training.tiles import FeatureTile
from cnncli.training.unlabelled import find_unlabelled, read_unlabelled

if TYPE_CHECKING:
    from cnncli.models.pytorch.trained.segmenter import Head

PATCH_COUNT = 1550  # in the network's input, as in 476x630
MAX_ZOOM = 2  # the limit for upsampling a small image
# Small sets are augmented by scale, but not by mirroring: "left lane" may be a class.
ZOOMS, TARGET_VIEW_COUNT = (1, 0.85, 1.12, 0.72), 40
TILE_MEMORY = 1_200_000_000
HOLDOUT_INTERVAL, MAX_HELD_OUT = 5, 20


class ExtractedView(NamedTuple):
    """An image at one scale, after the backbone."""

    image_index: int
    tiles: list[FeatureTile]
    backbone_io: tuple[Array, Array] | None  # the backbone's input and output, if they are needed for a score


def train_segmenter(
    images: str, label_paths: Sequence[str], files: ModelFiles, options: TrainOptions
) -> dict[str, Any]:
    """Train and write the model, and return the --json fields."""
    label_options = LabelOptions.from_options(options.labels, options.ignore)
    backbone = Backbone.from_name(options.model, options.device)
    pairs, label_options = pair_labels(images, label_paths, label_options, "image")
    unlabelled_paths = find_unlabelled(images, pairs, options.list_unlabelled()) if options.distill else []
    files.check(path for paths in (*(pair[:2] for pair in pairs), *unlabelled_paths) for path in paths)
    examples = read_examples(pairs, label_options)
    sizes = [example.size for example in examples.members]
    fractions = np.mean([example.class_fractions for example in examples.members], axis=0)
    classes = [
        {"id": id, "label": examples.names[id], "share": float(fraction)}
        for id, fraction in zip(examples.ids, fractions, strict=True)
    ]
    _log_class_summary(examples, classes, label_options)
    report = {"model": files.graph, "pictures": len(sizes), "classes": classes}

    patch_count = min(PATCH_COUNT, round(np.median(np.prod(sizes, axis=1)) * (MAX_ZOOM / PATCH_SIDE) ** 2))
    config = backbone.get_preprocess_config(sizes, max(patch_count, tiles.TILE_SIDE**2), options.size)
    window_size = None if options.size else scale.choose_window_size(examples, config.size)
    if window_size:
        examples = scale.cut_windows(examples, window_size)
    fields = describe_model(config, examples.names, colors=examples.legend.colors)
    if trained_scale := scale.describe_scale(examples, window_size):
        fields |= trained_scale._asdict()
    unlabelled = read_unlabelled(unlabelled_paths, window_size, config.size) if options.distill else None
    held_out = _select_validation_set(examples.members)
    views = _extract_features(examples, fractions, backbone, config, held_out)
    head, score = _fit_head(examples, views, held_out, seed=options.seed or 0)
    del views

    from cnncli.models.pytorch.trained.segmenter import SegmenterModule

    module = SegmenterModule(backbone.load_module(), head, examples.ids, len(examples.names))
    blueprint = backbone.describe("segmenter", config)
    blueprint["ids"], blueprint["class_count"] = examples.ids, len(examples.names)
    if unlabelled is not None:
        return report | distill(
            Teacher(module, blueprint, config, fields, score), examples, held_out, unlabelled, files, options
        )
    files.write(module, blueprint, fields)
    return report | {"held_out": score}


def _fit_head(
    examples: Examples, views: list[ExtractedView], held_out: set[int], seed: int
) -> tuple["Head", dict[str, Any] | None]:
    """The head is scored halfway, and then learns from the held-out images too."""
    from cnncli.models.pytorch.threads import enable_determinism
    from cnncli.training import fit

    all_tiles = [tile for view in views for tile in view.tiles]
    train_tiles = [tile for view in views if view.image_index not in held_out for tile in view.tiles]
    steps, rng, score = fit.get_step_count(len(all_tiles)), np.random.default_rng(seed), None
    with enable_determinism(seed):
        head = fit.create_head(all_tiles)
        if held_out:
            steps //= 2
            fit.fit_head(head, train_tiles, steps, rng, "fitting, with some held out")
            score = _score_held_out(head, examples, views)
        fit.fit_head(head, all_tiles, steps, rng, "fitting")
    return head, score


def _log_class_summary(
    examples: Examples, classes: list[dict[str, Any]], label_options: LabelOptions
) -> None:
    log = get_reporter().log_message
    log(f"training on {format_count(len(examples.members), 'image')}, with these class fractions:")
    for entry in classes:
        log(f"{entry['share']:7.2%}  {entry['label']} ({entry['id']})")
    if (unlabelled := 1 - sum(entry["share"] for entry in classes)) > 1e-9:
        log(f"{unlabelled:7.2%}  is unlabelled: transparent, or {label_options.ignored_text}")
    accounted_ids = {*examples.ids, *(label_options.ignored or ())}
    if absent := [name for id, name in enumerate(label_options.names) if id not in accounted_ids]:
        log(f"no mask has {', '.join(absent)}, so the model will never predict it")


def _select_validation_set(members: list[Example]) -> set[int]:
    """Select evenly spaced images, but leave at least one training image for every class."""
    target_count = min(len(members) // HOLDOUT_INTERVAL, MAX_HELD_OUT)
    image_counts, selected = np.sum([example.class_fractions > 0 for example in members], axis=0), set()
    for index in ((2 * step + 1) * len(members) // (2 * target_count) for step in range(target_count)):
        remaining = image_counts - (members[index].class_fractions > 0)
        if remaining.all():
            image_counts = remaining
            selected.add(index)
    return selected


def _extract_features(
    examples: Examples,
    areas: Array,
    backbone: Backbone,
    preprocess_config: PreprocessConfig,
    held_out: set[int],
) -> list[ExtractedView]:
    """Run the backbone, and keep as many tiles of each image as fit in TILE_MEMORY."""
    members, fractions = examples.members, areas / areas.sum()
    zooms = ZOOMS[: max(1, round(TARGET_VIEW_COUNT / len(members)))]
    views = [(index, zoom) for index in range(len(members)) for zoom in zooms]
    backbone = backbone.load_for(len(views), preprocess_config)

    def extract_view(view: tuple[int, float]) -> ExtractedView:
        index, zoom = view
        rng = np.random.default_rng([index, zooms.index(zoom)])
        tensor = preprocess_image(examples.read_image(members[index]), preprocess_config, zoom)
        tokens = backbone.extract_tokens(tensor)
        classes = examples.read_class_ids(members[index])
        all_tiles = tiles.cut_tiles(tensor, tokens, classes, len(fractions), rng)
        quota = TILE_MEMORY / tiles.compute_tile_bytes(tokens.shape[1]) / len(views)
        kept = tiles.select_tiles(all_tiles, int(quota + rng.random()), fractions, rng)
        return ExtractedView(index, kept, (tensor, tokens) if index in held_out and zoom == 1 else None)

    extracted = map_parallel(extract_view, views)
    return list(get_reporter().track_progress(extracted, "computing features", len(views)))


def _score_held_out(head: "Head", examples: Examples, views: list[ExtractedView]) -> dict[str, Any]:
    import torch

    predictions = {}
    for index, (tensor, tokens) in (
        (view.image_index, view.backbone_io) for view in views if view.backbone_io
    ):
        with torch.no_grad():
            scores = head.compute_probabilities(torch.from_numpy(tensor), torch.from_numpy(tokens[None]))
        example = examples.members[index]
        left, top, right, bottom = example.window or (0, 0, *example.size[::-1])
        predictions[index] = upsample_argmax(scores[0].contiguous().numpy(), [(bottom - top, right - left)])
    return score_examples(examples, predictions)
