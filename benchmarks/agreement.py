"""Measures the speed-up of --precision fast over exact, and how often their results agree.

Usage: agreement.py DIRECTORY COMMAND MODEL [WEIGHTS]. Set ONEDNN_MAX_CPU_ISA=AVX2 to emulate an older CPU.
"""

import sys
import time
from pathlib import Path

import numpy as np

import cnncli

directory, command, model, *weights = sys.argv[1:]
photos = [cnncli.read_image(path) for path in sorted(Path(directory).glob("*.jpg"))]


def compute_result(photo: np.ndarray, precision: str) -> np.ndarray:
    options = {"model": model, "weights": next(iter(weights), None), "precision": precision}
    if command == "segment":
        return cnncli.segment(photo, **options).ids
    return np.array(cnncli.classify(photo, top=1, **options)[0]["id"])


seconds, results = {"exact": 0.0, "fast": 0.0}, {"exact": [], "fast": []}
for precision in seconds:
    compute_result(photos[0], precision)
for start in range(0, len(photos), 20):  # interleaved, so that machine noise affects both
    for precision in seconds:
        started = time.perf_counter()
        results[precision] += [compute_result(photo, precision) for photo in photos[start : start + 20]]
        seconds[precision] += time.perf_counter() - started
same = np.mean([np.mean(exact == fast) for exact, fast in zip(*results.values(), strict=True)])
print(f"{model}: {seconds['exact'] / seconds['fast']:.2f}x, and {same:.1%} the same on {len(photos)} photos")
