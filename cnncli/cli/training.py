"""`cnn train` and `cnn score`."""

from dataclasses import replace
from json import dumps
from typing import Annotated, Any, Literal

from typer import Argument, Option

from cnncli.cli.image_command import add_options
from cnncli.cli.messages import print_status, set_verbosity
from cnncli.cli.options import Debug, Jobs, Quiet
from cnncli.core.context import get_context, use_context
from cnncli.core.text import escape_unprintable, format_count
from cnncli.options.training import ScoreOptions, TrainOptions

Json = Annotated[bool, Option("--json", help="Print the metrics as JSON.")]


@add_options(TrainOptions)
def train(
    task: Annotated[Literal["segment", "classify"], Argument(metavar="TASK", help="segment or classify.")],
    paths: Annotated[
        list[str],
        Argument(
            metavar="DATA",
            help="For segment, the images and then their masks or annotations, as directories or as files. "
            "For classify, a directory with a subdirectory for each class, an .npz, or MNIST's IDX files.",
        ),
    ],
    output: Annotated[
        str, Option("--output", "-o", metavar="NAME.onnx", help="The model; NAME.toml goes beside it.")
    ],
    json: Json = False,
    jobs: Jobs = None,
    quiet: Quiet = False,
    debug: Debug = False,
    **values: Any,
) -> None:
    """Train a model for your own classes, on a few labelled images or from random weights.

    \b
    cnn train segment frames/ masks/ -o terrain.onnx --labels grass,road,mud
    cnn train segment photo.jpg strokes.png -o cat.onnx
    cnn train segment frames/ labels.json --distill -o fast.onnx
    cnn train classify parts/ -o parts.onnx    from parts/good/, parts/cracked/, ...
    cnn train classify mnist.npz -m "conv5-16 relu pool2 fc10" -o digits.onnx
    cnn segment drive.mp4 -m terrain.onnx      uses it

    A mask has its image's name and size, and holds class ids or one flat color for each class. Transparent
    pixels are unlabelled, so a few strokes on a layer of their own are enough. Annotations are in the format
    of COCO, YOLO, LabelMe, Label Studio or Pascal VOC.
    """
    from cnncli.training.command import train

    set_verbosity(quiet, debug)
    with use_context(replace(get_context(), threads=jobs or get_context().threads)):
        report = train(task, paths, output, TrainOptions(**values))
    if score := report["held_out"]:
        print_status(
            f"on {format_count(score['pictures'], 'image')}, each held out from the fit that scored it:"
        )
        for line in _format_class_table(score):
            print_status(line)
    else:
        print_status("there are too few images to hold some out for a score")
    if "test_accuracy" in report:
        print_status(f"{report['test_accuracy']:.2%} accuracy on the test split")
    for role in ("teacher", "student") if "teacher" in report else ():
        miou = f"mIoU {report[role]['held_out']['miou']:.3f}, " if score else ""
        print_status(f"{role}: {miou}{1000 * report[role]['seconds']:,.0f} ms for a frame")
    model_path = report["model"]
    print_status(f"wrote {model_path} and its .toml; use it with: cnn {task} IMAGES -m {model_path}")
    if json:
        print(dumps(report))


@add_options(ScoreOptions)
def score(
    task: Annotated[
        Literal["segment", "detect", "classify", "depth"],
        Argument(metavar="TASK", help="segment, detect, classify or depth."),
    ],
    results: Annotated[
        list[str],
        Argument(metavar="RESULTS", help="A file, or a directory of them. For classify, the model."),
    ],
    truth: Annotated[str, Argument(metavar="TRUTH", help="The ground truth, with matching file names.")],
    json: Json = False,
    jobs: Jobs = None,
    quiet: Quiet = False,
    debug: Debug = False,
    **values: Any,
) -> None:
    """Evaluate masks, objects, a classifier or depth maps against the ground truth.

    \b
    cnn score segment predicted/ labelled/
    cnn score segment predicted/ labelled/ --ignore 11 --map 7=8,15=9
    cnn score detect found.json instances.json --masks -o curves.png
    cnn score classify digits.onnx mnist.npz -o confusion.png
    cnn score depth room.depth.tif lidar.png --depth-unit mm

    Masks get each class's intersection over union, counted over all pixels together, and objects get COCO's
    average precision. Ground-truth depth has 0 or NaN for holes, and needs --depth-unit unless it is floats
    in metres. Relative depth is fitted to it.
    """
    from cnncli.evaluation.command import score

    set_verbosity(quiet, debug)
    with use_context(replace(get_context(), threads=jobs or get_context().threads)):
        report = score(task, results, truth, ScoreOptions(**values))
    if values["output"]:
        print_status(f"wrote {values['output']}")
    if json:
        print(dumps(report))
        return
    lines = {"depth": _format_depth_table, "detect": _format_precision_table}.get(task, _format_class_table)(
        report
    )
    lines.append(f"over {format_count(report['pictures'], 'image')}")
    if report["pictures"] > 1 and "worst" in report:
        metric, heading = ("miou", "mIoU") if task == "segment" else ("abs_rel", "AbsRel")
        lines[-1] += f"; the worst, by {heading}:"
        lines += [f"  {entry[metric]:.3f}  {entry['result']}" for entry in report["worst"]]
    print("\n".join(escape_unprintable(line) for line in lines))


def _format_precision_table(score: dict[str, Any]) -> list[str]:
    rows = [(entry, f"{entry['label']} ({entry['id']})") for entry in score["classes"]] + [(score, "mean")]
    lines = [f"{entry['ap']:7.3f}{entry['ap50']:7.3f}{entry['ap75']:7.3f}  {name}" for entry, name in rows]
    return ["     AP   AP50   AP75  Class", *lines]


def _format_class_table(score: dict[str, Any]) -> list[str]:
    metric, heading, width = ("iou", "IoU", 7) if "miou" in score else ("accuracy", "Accuracy", 8)
    rows = [
        f"{entry[metric]:{width}.3f}  {entry['label']} ({entry['id']})"
        for entry in score["classes"]
        if entry[metric] is not None
    ]
    total = f"{score['accuracy']:.1%} accuracy"
    if "miou" in score:
        total = f"mIoU {score['miou']:.3f}, with {score['accuracy']:.1%} of pixels right"
    return [f"{heading:>{width}}  Class", *rows, total]


def _format_depth_table(score: dict[str, Any]) -> list[str]:
    return [
        f"AbsRel  {score['abs_rel']:7.4f}  the mean of |result - truth| / truth",
        f"RMSE    {score['rmse']:7.4f}  in metres",
        f"delta1  {score['delta1']:7.4f}  the fraction of pixels within a factor of 1.25",
        "after fitting each result's scale and offset to its truth"
        if score["aligned"]
        else "with the results taken as metres",
    ]


COMMANDS = {"train": train, "score": score}
