"""A run's report: status messages on stderr, and rows or JSON on stdout."""

import json
import os
import sys
import time
from collections import Counter
from collections.abc import Iterator

from cnncli.cli.messages import print_line, print_status, report_error
from cnncli.cli.rows import print_header, print_rows
from cnncli.core.context import get_reporter
from cnncli.core.regions import Regions
from cnncli.core.text import format_count
from cnncli.io.files import STANDARD_STREAM
from cnncli.io.formats import ANNOTATION_FORMATS, IMAGE_FORMATS, VECTOR_FORMATS
from cnncli.pipeline.item_result import ItemResult
from cnncli.pipeline.naming import WorkItem
from cnncli.pipeline.output import describe_out_of_range
from cnncli.pipeline.run import Run
from cnncli.render.draw import Style
from cnncli.render.summaries import summarize_counts


def report_run(run: Run, as_json: bool, as_csv: bool) -> int:
    """Report each item's result as it arrives, and return the number of failures."""
    item_results, items = run.item_results, run.items
    is_long = len(items) > 1 or any(item.source.is_sequence for item in items)
    writes_stdout = any(item.destination == STANDARD_STREAM for item in items)
    if is_long and get_reporter().shows_progress and not writes_stdout:
        from cnncli.cli.progress import track_results

        item_results = track_results(item_results, len(items))
    missed_scores: dict[str, float] = {}
    item_results = _collect_missed_words(item_results, missed_scores)
    count_lines: list[str] = []
    if run.job.chain.is_tracking or run.job.chain.result_types[-1] is Regions:
        item_results = _collect_counts(item_results, count_lines, names_inputs=len(items) > 1)
    columns = () if run.collector else run.job.chain.columns
    if (columns or run.collector) and not writes_stdout:
        item_results = _print_all_rows(item_results, columns, as_json, as_csv)
        as_json = False
    if not run.writes_files:
        failure_count = sum(map(_report_problems, item_results))
    else:
        failure_count = _report_files(item_results, run, as_json)
    if run.collector and run.collector.summary:
        print_status(run.collector.summary)
    for line in count_lines:
        print_status(line)
    for word, score in missed_scores.items():
        print_status(f"found no '{word}'; its best score was {score:.3f}")
    saved_paths = {save.directory or save.destination for item in items for save in item.saves}
    if saved_paths and not failure_count:
        print_status(f"saved {', '.join(sorted(saved_paths))}")
    if skipped := run.skipped_images:
        images = "1 image that is" if len(skipped) == 1 else f"{len(skipped):,} images that are"
        print_status(f"skipped {images} in a result directory but not from cnn, such as {skipped[0]}")
    return failure_count


def _collect_counts(
    item_results: Iterator[ItemResult], lines: list[str], names_inputs: bool
) -> Iterator[ItemResult]:
    """Yield `item_results`, and add to `lines` the counts of each sequence's tracks, or of all regions."""
    region_counts, has_regions, is_complete = Counter[str](), False, True
    for item_result in item_results:
        fields = item_result.json_fields
        if "counts" in fields:
            prefix = f"{item_result.item.source.name}: " if names_inputs else ""
            total = format_count(sum(fields["counts"].values()), "object")
            lines += [f"{prefix}tracked {total}", *(f"  {line}" for line in summarize_counts(fields))]
        elif item_result.is_kept and not fields.get("unit") and item_result.frames_written is None:
            is_complete = False  # its regions are only in the annotation file
        elif "unit" in fields and "objects" in fields and not item_result.totals:
            has_regions = True
            region_counts.update(row["label"] for row in fields["objects"])
        yield item_result
    if has_regions and is_complete:
        lines.append(f"measured {format_count(region_counts.total(), 'region')}")
        lines += [f"  {line}" for line in summarize_counts({"counts": dict(region_counts.most_common())})]


def _collect_missed_words(
    item_results: Iterator[ItemResult], scores: dict[str, float]
) -> Iterator[ItemResult]:
    """Yield `item_results`, and keep in `scores` the best score of each word that no image so far has."""
    is_first = True
    for item_result in item_results:
        if "objects" in item_result.json_fields:
            missed = {word["label"]: word["score"] for word in item_result.json_fields.get("not_found", ())}
            if not is_first:
                missed = {word: max(score, scores[word]) for word, score in missed.items() if word in scores}
            scores.clear()
            scores.update(missed)
            is_first = False
        yield item_result


def _report_files(item_results: Iterator[ItemResult], run: Run, as_json: bool) -> int:
    counts = Counter[str]()
    start_time = time.perf_counter()
    for item_result in item_results:
        if as_json and item_result.has_json_line(run.job.chain.runs_model):
            print_line(json.dumps(item_result.as_json()), sys.stdout)
        if item_result.frame is not None:
            _report_problems(item_result)
            continue
        if item_result.error or item_result.frames_failed:
            counts["failed"] += 1
        else:
            counts["kept" if item_result.is_kept else "written"] += 1
        counts["edited"] += item_result.edited
        counts["out of range"] += item_result.out_of_range_count
        _report_problems(item_result)
        if len(run.items) == 1 and not item_result.error:
            _print_result(item_result, run.job.outputs[-1].style)
    if len(run.items) != 1:
        _print_summary(counts, run.items, time.perf_counter() - start_time)
    if edited := counts["edited"]:
        print_status(f"kept {format_count(edited, 'edited result')}")
    if counts["out of range"]:
        print_status(describe_out_of_range(counts["out of range"]))
    return counts["failed"]


def _print_all_rows(
    item_results: Iterator[ItemResult], columns: tuple[str, ...], as_json: bool, as_csv: bool
) -> Iterator[ItemResult]:
    """Print and yield `item_results`. The rows are the command's output, so a closed pipe ends the run."""
    if as_csv:
        print_header(columns)
    for item_result in item_results:
        if item_result.has_json_line(runs_model=True):
            if as_json:
                print(json.dumps(item_result.as_json()), flush=True)
            elif columns and not item_result.error and item_result.frames_written is None:
                print_rows(item_result, columns, as_csv)
        yield item_result


def _report_problems(item_result: ItemResult) -> bool:
    """Print the item's error or warning. Return whether it failed."""
    name = item_result.item.source.name
    if item_result.error:
        report_error(f"{name}: {item_result.error}", item_result.error)
    elif item_result.has_unused_frames:
        print_status(f"{name} has several frames; only the first was used")
    return bool(item_result.error)


def _print_summary(counts: Counter[str], items: list[WorkItem], seconds: float) -> None:
    destinations = {
        item.directory or ("stdout" if item.destination == STANDARD_STREAM else os.curdir) for item in items
    }
    suffix = f" to {', '.join(sorted(destinations))}" if 0 < len(destinations) <= 3 else ""
    details = "".join(f"; {counts[state]:,} {state}" for state in ("kept", "failed") if counts[state])
    print_status(f"wrote {counts['written']:,} of {len(items):,} results{suffix} in {seconds:.1f} s{details}")


def _print_result(item_result: ItemResult, style: Style) -> None:
    summary_lines = [line.text for line in item_result.summary]
    if item_result.result:
        from cnncli.cli.preview import show_preview

        if show_preview(item_result.result, item_result.summary, style):
            summary_lines = []  # the preview includes them
    if item_result.frames_failed:
        summary_lines.append(f"{format_count(item_result.frames_failed, 'frame')} failed")
    if item_result.is_kept:
        print_status(f"kept {item_result.output}")
    elif item_result.item.has_crops:
        print_status(f"wrote {item_result.output} ({format_count(item_result.crop_count, 'crop')})")
    elif item_result.shape and item_result.item.destination != STANDARD_STREAM:
        height, width, *channels = item_result.shape
        is_image = item_result.item.format in (*IMAGE_FORMATS, *VECTOR_FORMATS, *ANNOTATION_FORMATS)
        details = [f"{width}x{height}" if is_image else f"{width} wide, {height} high"]
        details += [f"{count} channels" for count in channels]
        if item_result.frames_written:
            details.append(format_count(item_result.frames_written, "frame"))
        elif item_result.scale:
            low, high = map(item_result.scale.format_value, sorted(item_result.scale.ends))
            details.append(
                "in millimetres" if item_result.scale.has_no_data else f"drawn from {low} to {high}"
            )
        print_status(f"wrote {item_result.output} ({', '.join(details)})")
    for line in summary_lines:
        print_status(line)
