"""Scores `edges` on BSDS500's `val` photos. Takes the directory that holds images/ and groundTruth/.

An edge pixel is correct if it is matched, one to one and within 0.75% of the diagonal, with a pixel that any
person drew. Recall counts every person's pixels. Both are summed over all photos.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from scipy.io import loadmat
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_flow
from scipy.spatial import KDTree

import cnncli

TOLERANCE = 0.0075


def match_points(first: np.ndarray, second: np.ndarray, count: int, other_count: int) -> np.ndarray:
    """Return which of `count` points are in a maximum matching. SciPy's own routine can take minutes."""
    source, sink = count + other_count, count + other_count + 1
    starts = np.concatenate([np.full(count, source), first, count + np.arange(other_count)]).astype(np.int32)
    ends = np.concatenate([np.arange(count), count + second, np.full(other_count, sink)]).astype(np.int32)
    graph = csr_array((np.ones(len(starts), np.int32), (starts, ends)), shape=(sink + 1, sink + 1))
    return maximum_flow(graph, source, sink).flow[[source]].toarray()[0, :count] > 0


def compute_counts(edges: np.ndarray, truth: Path) -> np.ndarray:
    """Return the counts of correct, predicted, recalled and annotated pixels."""
    predicted_tree = KDTree(np.argwhere(edges))
    is_correct, recalled, annotated = np.zeros(predicted_tree.n, bool), 0, 0
    for annotation in loadmat(truth)["groundTruth"][0]:
        true_tree = KDTree(np.argwhere(annotation["Boundaries"][0, 0]))
        near = predicted_tree.sparse_distance_matrix(
            true_tree, TOLERANCE * np.hypot(*edges.shape), output_type="ndarray"
        )
        is_matched = match_points(near["i"], near["j"], predicted_tree.n, true_tree.n)
        is_correct |= is_matched
        recalled += is_matched.sum()
        annotated += true_tree.n
    return np.array([is_correct.sum(), predicted_tree.n, recalled, annotated])


def score_photo(photo: Path, **options: object) -> np.ndarray:
    return compute_counts(
        cnncli.edges(photo, **options), photo.parents[2] / "groundTruth" / "val" / f"{photo.stem}.mat"
    )


def format_summary(counts: list[np.ndarray]) -> str:
    correct, predicted, recalled, annotated = np.sum(counts, axis=0)
    precision, recall = correct / predicted, recalled / annotated
    score = 2 * precision * recall / (precision + recall)
    return f"F {score:.3f}, precision {precision:.3f}, recall {recall:.3f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    photos = sorted((parser.parse_args().data / "images" / "val").glob("*.jpg"))
    with ProcessPoolExecutor() as pool:
        for method in (None, "canny"):
            counts = list(pool.map(partial(score_photo, method=method), photos))
            print(f"{method or 'default'}: {format_summary(counts)}")
