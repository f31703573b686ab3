"""The entry point of `score`, for the command line and the Python API."""

from collections.abc import Sequence
from typing import Any, Literal

from cnncli.core.choices import Alignment, check_choice, check_options_unset
from cnncli.core.depth_units import parse_depth_unit
from cnncli.core.errors import UsageError
from cnncli.masks.labels import LabelOptions
from cnncli.models.labels.label_set import read_labels
from cnncli.options.training import ScoreOptions
from cnncli.pipeline.chart_file import ChartFile

ScoreTask = Literal["segment", "detect", "classify", "depth"]


def score(task: ScoreTask, results: Sequence[str], truth: str, options: ScoreOptions) -> dict[str, Any]:
    _check_options(task, options)
    if len(results) != 1 and not (results and task == "detect"):
        raise UsageError(f"score {task} takes one file or directory of results, and then the ground truth")
    chart = ChartFile.from_option("-o", options.output, [*results, truth])
    report = _compute_report(task, results, truth, options)
    if chart:
        from cnncli.render import charts

        draw = charts.draw_precision_recall if task == "detect" else charts.draw_confusion
        chart.write(draw(report, chart.format))
    return report


def _compute_report(
    task: ScoreTask, results: Sequence[str], truth: str, options: ScoreOptions
) -> dict[str, Any]:
    if task == "segment":
        from cnncli.evaluation.segment import parse_map, score_masks

        return score_masks(
            results[0],
            truth,
            LabelOptions.from_options(options.labels, options.ignore),
            parse_map(options.map),
        )
    if task == "depth":
        from cnncli.evaluation.depth import score_depth

        return score_depth(results[0], truth, parse_depth_unit(options.depth_unit), options.align)
    names = read_labels(options.labels).names
    if task == "detect":
        from cnncli.evaluation.detect import score_objects

        return score_objects(results, truth, names, options.masks)
    from cnncli.evaluation.classify import score_classifier

    return score_classifier(results[0], truth, names)


def _check_options(task: ScoreTask, options: ScoreOptions) -> None:
    check_choice("the task", task, ScoreTask)
    command = f"score {task}"
    if task != "depth":
        check_options_unset(command, "depth maps", depth_unit=options.depth_unit, align=options.align)
    else:
        check_options_unset(command, "masks", labels=options.labels)
        check_options_unset(command, "charts of classes", output=options.output)
    if task != "segment":
        check_options_unset(command, "masks", ignore=options.ignore, map=options.map)
    if task != "detect":
        check_options_unset(command, "score detect", masks=options.masks or None)
    if options.align is not None:
        check_choice("--align", options.align, Alignment)
