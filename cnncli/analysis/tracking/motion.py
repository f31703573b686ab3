"""How boxes move between frames: a Kalman filter for each object, and optical flow for the camera."""

import cv2
import numpy as np

from cnncli.core.pixels import resize_image, to_bytes, to_gray
from cnncli.core.strips import Array

# Standard deviations, in box sizes and seconds, for the center's x and y, the width and the height.
MEASUREMENT_NOISE = np.array([0.05, 0.05, 0.1, 0.1])
ACCELERATION_NOISE = np.array([0.3, 0.3, 0.1, 0.1])
INITIAL_SPEED = np.array([3, 3, 0.3, 0.3])
THUMBNAIL_PIXELS = 320 * 240
MAX_CORNERS, MIN_CORNERS = 200, 12


class BoxFilter:
    """Four independent constant-velocity filters: for the center's x and y, the width and the height."""

    def __init__(self, box: Array) -> None:
        self._values, self._speeds = _to_center_and_size(box), np.zeros(4)
        self._variances = (MEASUREMENT_NOISE * self.size) ** 2
        self._speed_variances = (INITIAL_SPEED * self.size) ** 2
        self._covariances = np.zeros(4)

    @property
    def box(self) -> Array:
        center, half_size = self._values[:2], np.maximum(self._values[2:], 1) / 2
        return np.concatenate([center - half_size, center + half_size])

    @property
    def size(self) -> float:
        return float(np.maximum(self._values[2:], 1).prod() ** 0.5)

    @property
    def uncertainty(self) -> float:
        """The standard deviation of the center, in pixels."""
        return float(self._variances[0] ** 0.5)

    def predict(self, seconds: float, camera_motion: Array | None) -> None:
        noise = (ACCELERATION_NOISE * self.size) ** 2 * seconds
        self._values += self._speeds * seconds
        self._variances += seconds * (2 * self._covariances + seconds * (self._speed_variances + noise / 3))
        self._covariances += seconds * (self._speed_variances + noise / 2)
        self._speed_variances += noise
        if camera_motion is not None:
            self._values[:2] = camera_motion @ [*self._values[:2], 1]
            self._values[2:] *= np.hypot(*camera_motion[0, :2])
            self._speeds[:2] = camera_motion[:, :2] @ self._speeds[:2]

    def correct(self, box: Array) -> None:
        total_variances = self._variances + (MEASUREMENT_NOISE * self.size) ** 2
        gains, speed_gains = self._variances / total_variances, self._covariances / total_variances
        residuals = _to_center_and_size(box) - self._values
        self._values += gains * residuals
        self._speeds += speed_gains * residuals
        self._speed_variances -= speed_gains * self._covariances
        self._covariances *= 1 - gains
        self._variances *= 1 - gains


def _to_center_and_size(box: Array) -> Array:
    return np.concatenate([(box[:2] + box[2:]) / 2, box[2:] - box[:2]])


class CameraMotionEstimator:
    """Follows corners of the background from frame to frame."""

    def __init__(self) -> None:
        self._thumbnail: Array | None = None
        self._background: Array | None = None  # the thumbnail around its mean, with 0 for objects
        self._corners: Array | None = None

    def update(self, image: Array, boxes: Array) -> Array | None:
        """Return the 2 x 3 similarity transform from the previous image to `image`, if it can be found."""
        scale = min(1, (THUMBNAIL_PIXELS / (image.shape[0] * image.shape[1])) ** 0.5)
        size = tuple(max(1, round(side * scale)) for side in image.shape[:2])
        thumbnail = to_bytes(to_gray(resize_image(image, size)), 0, 255)
        is_background = np.full(size, 255, np.uint8)
        for left, top, right, bottom in (boxes * scale + [-2, -2, 3, 3]).astype(int).clip(0).tolist():
            is_background[top:bottom, left:right] = 0

        previous, previous_background, corners = self._thumbnail, self._background, self._corners
        self._thumbnail = thumbnail
        self._background = (thumbnail - np.float32(cv2.mean(thumbnail, is_background)[0])) * (
            is_background > 0
        )
        self._corners = cv2.goodFeaturesToTrack(thumbnail, MAX_CORNERS, 0.01, 8, mask=is_background)
        if previous is None or corners is None or len(corners) < MIN_CORNERS or previous.shape != size:
            return None
        # The flow finds only small moves, so it starts from the best shift of the whole background.
        assert previous_background is not None
        shift, _ = cv2.phaseCorrelate(previous_background, self._background)
        guesses = corners + np.array(shift, np.float32)
        moved, is_found, _ = cv2.calcOpticalFlowPyrLK(
            previous, thumbnail, corners, guesses, flags=cv2.OPTFLOW_USE_INITIAL_FLOW
        )
        if is_found.sum() < MIN_CORNERS:
            return None
        transform, is_inlier = cv2.estimateAffinePartial2D(
            corners[is_found == 1], moved[is_found == 1], ransacReprojThreshold=1
        )
        if transform is None or is_inlier.sum() < max(MIN_CORNERS, len(corners) / 3):
            return None
        return np.asarray(transform / [1, 1, scale])
