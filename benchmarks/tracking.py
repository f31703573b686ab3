"""Scores `track` on TUD-Campus and TUD-Stadtmitte with motmetrics.

Usage: DETECTIONS TRUTH, the directories with SEQUENCE/det/det.txt and with SEQUENCE/gt.txt.
"""

import io
import subprocess
import sys
from pathlib import Path

import motmetrics
import numpy as np
from commands import CNN

SEQUENCES = ("TUD-Campus", "TUD-Stadtmitte")

np.asfarray = lambda values: np.asarray(values, float)  # motmetrics 1.4 uses it, and NumPy 2 removed it
detections, truth = map(Path, sys.argv[1:])
accumulators = []
for name in SEQUENCES:
    text = subprocess.check_output(
        [CNN, "track", detections / name / "det/det.txt", "--format", "mot", "-q"], text=True
    )
    expected = motmetrics.io.loadtxt(truth / name / "gt.txt", min_confidence=1)
    accumulators.append(
        motmetrics.utils.compare_to_groundtruth(
            expected, motmetrics.io.loadtxt(io.StringIO(text)), "iou", distth=0.5
        )
    )
metrics = ["mota", "idf1", "num_switches"]
host = motmetrics.metrics.create()
print(host.compute_many(accumulators, metrics=metrics, names=list(SEQUENCES), generate_overall=True))
