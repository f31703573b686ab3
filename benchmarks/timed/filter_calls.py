"""One call of a filter on an RGB array, giving float32. Usage: LIBRARY FILTER PHOTO."""

import sys

import cv2
import numpy as np
from clock import print_time_of_one_call
from scipy import ndimage

import cnncli

SHARPEN = np.array([[0, -1, 0], [-1, 5, -1], [0, -1, 0]], np.float32)
library, name, file = sys.argv[1:]
photo = cnncli.read_image(file)
gray = cnncli.read_image(file, grey=True)


def pool_blocks():
    height, width = (side // 2 for side in photo.shape[:2])
    return photo[: 2 * height, : 2 * width].reshape(height, 2, width, 2, 3)


CALLS = {
    "gradient-magnitude": (
        lambda: cnncli.gradient_magnitude(gray),
        lambda: cv2.magnitude(cv2.Sobel(gray, cv2.CV_32F, 1, 0), cv2.Sobel(gray, cv2.CV_32F, 0, 1)),
        lambda: np.hypot(ndimage.sobel(gray, 0, np.float32), ndimage.sobel(gray, 1, np.float32)),
    ),
    "sobel": (
        lambda: cnncli.sobel(gray),
        lambda: cv2.Sobel(gray, cv2.CV_32F, 1, 0),
        lambda: ndimage.sobel(gray, 1, np.float32),
    ),
    "sharpen": (
        lambda: cnncli.correlate(photo, "sharpen"),
        lambda: cv2.filter2D(photo, cv2.CV_32F, SHARPEN),
        lambda: ndimage.correlate(photo, SHARPEN[..., None], np.float32),
    ),
    "gaussian:3": (
        lambda: cnncli.convolve(photo, "gaussian:3"),
        lambda: cv2.GaussianBlur(photo.astype(np.float32), (25, 25), 3),
        lambda: ndimage.gaussian_filter(photo, (3, 3, 0), output=np.float32),
    ),
    "pool max": (
        lambda: cnncli.pool(photo),
        lambda: cv2.dilate(photo, np.ones((2, 2), np.uint8))[1::2, 1::2].astype(np.float32),
        lambda: pool_blocks().max(axis=(1, 3)).astype(np.float32),
    ),
    "pool avg": (
        lambda: cnncli.pool(photo, mode="avg"),
        lambda: cv2.resize(photo.astype(np.float32), None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA),
        lambda: pool_blocks().mean(axis=(1, 3), dtype=np.float32),
    ),
}
print_time_of_one_call(CALLS[name][["cnn", "OpenCV", "SciPy"].index(library)])
