"""Detecting brush strokes on an opaque background, as ilastik and napari save them, with 0 for unlabelled."""

import cv2
import numpy as np

from cnncli.core.errors import UsageError
from cnncli.core.pixels import to_gray
from cnncli.core.strips import Array

MIN_BACKGROUND_FRACTION = 0.7
MIN_OUTLINE_CONTRAST = 1.15  # the ratio of the image's gradient on an outline to that beside it


def measure_outline_gradients(image: Array, is_background: Array) -> Array:
    """Sum the image's gradient on the background's outline, and in a band a few pixels from it.

    Return 2 x 2: the sum and the pixel count of each. An object's outline is an edge; a stroke's is not.
    """
    gray = cv2.GaussianBlur(to_gray(image).astype(np.float32), (0, 0), 1)
    gradient = cv2.magnitude(cv2.Sobel(gray, -1, 1, 0), cv2.Sobel(gray, -1, 0, 1))
    distances = cv2.distanceTransform(is_background.view(np.uint8), cv2.DIST_L2, 3)
    bands = ((distances > 0) & (distances < 2), (distances > 5) & (distances < 12))
    return np.array([(gradient[band].sum(), band.sum()) for band in bands], np.float64)


def is_scribble(outline_gradients: Array) -> bool:
    on_outline, beside = outline_gradients[:, 0] / np.maximum(outline_gradients[:, 1], 1)
    return bool(on_outline <= MIN_OUTLINE_CONTRAST * beside + 1e-3)


def create_background_error(path: str, background: str, fraction: float) -> UsageError:
    """`background` is the id or color, in the syntax of --ignore."""
    return UsageError(
        f"{path}: {fraction:.0%} of the pixels are {background}, and the rest look like strokes. "
        f"If {background} means unlabelled, add --ignore {background}; if it is a class, add --ignore 255"
    )
