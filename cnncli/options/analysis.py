"""The options and help of the commands that count and measure objects."""

from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from cnncli.options.models import COLOR_SCALE_OPTIONS, OBJECT_VIEWS, ClassSelection, DetectOptions
from cnncli.options.record import ANNOTATION_FORMATS_HELP, IMAGE_FORMATS_HELP, StageOptions, option

LINE_METAVAR, ZONE_METAVAR = "X0,Y0,X1,Y1", "X,Y,X,Y,X,Y,..."


@dataclass(kw_only=True, repr=False, eq=False)
class TrackOptions(DetectOptions):
    """Multi-object tracking: an id for each object in a video, and counts.

    \b
    cnn track drive.mp4 --classes car,truck --line 0,500,1280,500
    cnn track drive.mp4 --find "red car" -o tracks.mp4
    cnn track frames/ --zone 0,0,400,0,400,300,0,300 --json
    cnn track detections.txt --format mot -o tracks.txt
    cnn depth drive.mp4 --known lidar/ then track -o all.mp4

    Prints the rows of detect with a track_id, and then the counts. It runs detect, unless it follows it. The
    input is a video, a stream, a directory of frames, or detections in MOTChallenge's text format.
    """

    heading = "Counting and measuring"
    format_help = f"The rows: csv, mot. {ANNOTATION_FORMATS_HELP} {IMAGE_FORMATS_HELP}"

    line: Any = option(
        None,
        "Count the boxes' centers that cross this line. Forward is from its left to its right, looking from "
        "its first point to its second. Repeat it for more lines.",
        LINE_METAVAR,
        separator=",",
        is_repeated=True,
    )
    zone: Any = option(
        None, "Count the boxes' centers inside this polygon.", ZONE_METAVAR, separator=",", is_repeated=True
    )


@dataclass(kw_only=True, repr=False, eq=False)
class MeasureOptions(StageOptions):
    """Count and measure regions: area, centroid, perimeter, axes and mean.

    \b
    cnn measure mask.png --image cells.tif --pixel-size 0.5um
    cnn measure masks/ --min-area 20 --format csv
    cnn segment cells.tif -m nuclei.onnx then measure --split -o numbered.png
    cnn detect coins.jpg --find coin --masks then measure

    Prints a row for each connected region or instance, but for the background. The definitions are those of
    scikit-image's regionprops. The centroid and the box are always in pixels.
    """

    heading = "Counting and measuring"
    format_help = f"The rows: csv. {ANNOTATION_FORMATS_HELP} {IMAGE_FORMATS_HELP}"
    views = MappingProxyType({"overlay": "the regions, numbered", **OBJECT_VIEWS})
    unused_options = COLOR_SCALE_OPTIONS

    image: Any = option(None, "The image whose mean is measured, or a directory of them.", "FILE|DIR")
    classes: ClassSelection = option(None, "Only these classes.", "NAME,...", separator=",", is_repeated=True)
    min_area: float | None = option(None, "Omit smaller regions. It is in the unit of the area.", "AREA")
    split: bool = option(False, "Separate round objects that touch, by a watershed.")
    pixel_size: str | None = option(
        None,
        "The side of a pixel, such as 0.5um or 2mm; 1px gives pixels.",
        "SIZE",
        default_text="a TIFF's own, or 1px",
    )


COMMANDS: dict[str, type[StageOptions]] = {"track": TrackOptions, "measure": MeasureOptions}
