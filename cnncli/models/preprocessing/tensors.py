"""Converting an image in 0..255, as uint8 or float32, to a network's input tensor."""

import cv2
import numpy as np
from PIL import Image

from cnncli.core import limits
from cnncli.core.errors import InputError
from cnncli.core.geometry import Box
from cnncli.core.pixels import to_gray
from cnncli.core.strips import Array
from cnncli.models.preprocessing.config import PreprocessConfig, Resample


def to_tensor(image: Array, config: PreprocessConfig, size: tuple[int, int]) -> Array:
    """Convert a gray or RGB image to 1 x channels x height x width. `size` excludes padding."""
    if config.channels == "grey":
        is_uint8 = image.dtype == np.uint8
        image = np.asarray(Image.fromarray(image).convert("L")) if is_uint8 else to_gray(image)
    resized_size = get_size_before_crop(image.shape[0], image.shape[1], config, size)
    resized = _resize(image, resized_size, config.resample)
    channel_count = config.get_tensor_shape(size)[1]
    tensor = np.empty((1, channel_count, *size), np.float32)
    planes = _crop_center(np.atleast_3d(resized), config, size).transpose(2, 0, 1)
    tensor[0] = planes[::-1] if config.channels == "bgr" else planes
    tensor /= 255
    tensor -= np.array(config.mean[:channel_count], np.float32).reshape(-1, 1, 1)
    tensor /= np.array(config.std[:channel_count], np.float32).reshape(-1, 1, 1)
    if config.pad_to > 1 or config.pad_size:
        return np.pad(tensor, [(0, 0), (0, 0), *config.get_margins(size)])
    return tensor


def get_crop_box(height: int, width: int, config: PreprocessConfig, size: tuple[int, int]) -> Box:
    """Return the region of a `height` x `width` image that the output of `to_tensor` covers."""
    spans = []
    resized = get_size_before_crop(height, width, config, size)
    for length, scaled, cropped in zip((height, width), resized, size, strict=True):
        start = round((scaled - cropped) / 2) if scaled >= cropped else -((cropped - scaled) // 2)
        first = round(start * length / scaled)
        spans.append((first, max(first + 1, round((start + cropped) * length / scaled))))
    (top, bottom), (left, right) = spans
    return left, top, right, bottom


def _resize(image: Array, size: tuple[int, int], resample: Resample) -> Array:
    def resize_with_pillow(pixels: Array) -> Array:
        return np.asarray(Image.fromarray(pixels).resize(size[::-1], Image.Resampling[resample.upper()]))

    def resize_plane(channel: int) -> Array:
        floats = cv2.extractChannel(image, channel).astype(np.float32, copy=False)
        if resample == "cubic":
            return cv2.resize(floats, size[::-1], interpolation=cv2.INTER_CUBIC)
        return np.asarray(resize_with_pillow(floats).clip(0, 255))  # as Pillow clips bytes

    if image.dtype == np.uint8 and resample != "cubic":
        return resize_with_pillow(image)
    # One channel at a time, to limit the memory for a large image in float32.
    return cv2.merge([resize_plane(channel) for channel in range(3 if image.ndim == 3 else 1)])


def get_size_before_crop(
    height: int, width: int, config: PreprocessConfig, size: tuple[int, int]
) -> tuple[int, int]:
    """Return the size to which timm resizes an image before cropping, with timm's rounding."""
    if not config.crop:
        return size
    rows, columns = (int(side / config.crop) for side in size)
    if config.crop_mode == "center" and rows == columns:
        rows, columns = (side * rows // min(height, width) for side in (height, width))
    elif config.crop_mode != "squash":
        ratio = (max if config.crop_mode == "border" else min)(height / rows, width / columns)
        rows, columns = (max(1, round(side / ratio)) for side in (height, width))
    if rows * columns > 4 * limits.NETWORK_PIXELS:
        raise InputError(f"{width}x{height} has too extreme an aspect ratio to classify")
    return rows, columns


def _crop_center(image: Array, config: PreprocessConfig, size: tuple[int, int]) -> Array:
    """Crop to `size`. A smaller image is padded with black, or with the mean color in "border" mode."""
    if image.shape[0] < size[0] or image.shape[1] < size[1]:
        fill = [round(255 * mean) if config.crop_mode == "border" else 0 for mean in config.mean]
        height, width = image.shape[:2]
        canvas = np.full((max(height, size[0]), max(width, size[1]), 3), fill, image.dtype)
        top, left = (len(canvas) - height) // 2, (canvas.shape[1] - width) // 2
        canvas[top : top + height, left : left + width] = image
        image = canvas
    top, left = round((image.shape[0] - size[0]) / 2), round((image.shape[1] - size[1]) / 2)
    return image[top : top + size[0], left : left + size[1]]
