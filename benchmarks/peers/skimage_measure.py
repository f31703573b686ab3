"""A directory of masks by scikit-image's regionprops, as CSV. Usage: DIRECTORY."""

import csv
import sys
from pathlib import Path

import numpy as np
from PIL import Image
from skimage import measure

PROPERTIES = (
    "area",
    "centroid",
    "bbox",
    "perimeter",
    "axis_major_length",
    "axis_minor_length",
    "orientation",
)

writer = csv.writer(sys.stdout)
for path in sorted(Path(sys.argv[1]).iterdir()):
    table = measure.regionprops_table(measure.label(np.asarray(Image.open(path))), properties=PROPERTIES)
    writer.writerows((path, *row) for row in zip(*table.values(), strict=True))
