"""One call that segments an array, with the model loaded. Usage: LIBRARY MODEL PHOTO."""

import functools
import sys
from pathlib import Path

from clock import print_time_of_one_call

import cnncli

library, model, file = sys.argv[1:]
if library == "cnn":
    segment = functools.partial(cnncli.segment, model=model)
else:
    sys.path.append(str(Path(__file__).parents[1] / "peers"))
    from onnxruntime_segment import load_segmenter

    segment = load_segmenter(model)
print_time_of_one_call(functools.partial(segment, cnncli.read_image(file)))
