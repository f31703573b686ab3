"""Reading a mask file: gray ids, a palette, an array, flat colors, or strokes on a transparent layer."""

import io
import re
from collections.abc import Callable
from dataclasses import replace

import cv2
import numpy as np
from PIL import Image

from cnncli.core import limits
from cnncli.core.errors import InputError
from cnncli.core.pixels import to_bytes
from cnncli.core.results import LabelMap
from cnncli.core.strips import Array
from cnncli.io import embedded_metadata
from cnncli.io.arrays import npy
from cnncli.io.formats import HEIF, JPEG, PNG, detect_family
from cnncli.io.images.decode import decode_frames, translate_decode_errors
from cnncli.io.images.pillow_formats import build_samples, disable_pixel_limit
from cnncli.io.read import peek_metadata, read_file_bytes
from cnncli.io.samples import Samples, apply_orientation
from cnncli.masks.label_keys import LabelKey, Mask, apply_lookup_table, compute_histogram
from cnncli.masks.paint import FAR_DISTANCE, NOT_FLAT, ColorMask
from cnncli.render.palettes import get_palette

BRUSH_FADE_PIXELS = 21
MAX_IDS = 4096  # in one file
LOSSY_WEBP = re.compile(rb"RIFF....WEBP(VP8 |VP8X(?!.*VP8L))", re.DOTALL)
OPTIONALLY_LOSSY = re.compile(  # AVIF, JPEG XL and JPEG 2000
    rb"....ftyp.{0,24}avi[fs]|\xff\x0a|\0\0\0\x0c(JXL|jP ) |\xff\x4f\xff\x51", re.DOTALL
)
SAMPLED_ROWS = 200
# Of the steps between neighbors. CamVid's masks have at most 0.07, and at least 0.26 after bilinear resizing.
MAX_RAMP_FRACTION = 0.18
INTERPOLATED = "the mask was resized with interpolation, which mixes class ids"
USE_NEAREST = "Resize the original mask with nearest-neighbor sampling."
PALETTE_FORMATS = ("PNG", "GIF", "BMP", "TIFF")


def read_mask(path: str) -> Mask:
    with read_file_bytes(path) as data:
        return decode_mask(data)


def decode_mask(data: bytes) -> Mask:
    match detect_family(data):
        case "npy":
            return _check_uninterpolated(_convert_array(npy.decode(data)))
        case "txt" | "video":
            raise InputError("a mask must be an image or a .npy array")
    with translate_decode_errors():
        return _check_uninterpolated(_decode_image(data))


def _check_uninterpolated(mask: Mask) -> Mask:
    """Reject class ids that were resized with interpolation, which creates ids between two neighbors."""
    has_plain_ids = all(key.id is not None and not key.is_from_cnn for key in mask.keys)
    if not has_plain_ids or len(mask.keys) < 4:
        return mask
    # The indices are in the order of the ids, so interpolation turns a step into a monotonic ramp.
    indices = mask.indices[:: 1 + len(mask.indices) // SAMPLED_ROWS].astype(np.int16)
    steps = np.sign(np.diff(indices))
    is_ramp = steps[:, 1:] * steps[:, :-1] > 0
    step_count = np.count_nonzero(steps)
    is_noise = 2 * step_count > steps.size
    ramp_indices = np.unique(indices[:, 1:-1][is_ramp])  # a thin outline class accounts for only one
    if not is_noise and len(ramp_indices) > 1 and is_ramp.sum() > MAX_RAMP_FRACTION * step_count:
        raise InputError(INTERPOLATED, USE_NEAREST)
    return mask


def _decode_image(data: bytes) -> Mask:
    image = _open_with_pillow(data)
    is_from_cnn = PNG.match(data) and peek_metadata(data)
    # An editor keeps cnn's description, even where it has changed the palette or the pixels.
    text = ""
    if image and not is_from_cnn and b"Description" in data:
        text = getattr(image, "text", {}).get("Description") or ""
    metadata = embedded_metadata.parse(embedded_metadata.from_description(text))
    if image and image.mode == "P" and not is_from_cnn:
        mask = _convert_palette_image(image)
        if metadata and metadata.classes:  # the editor may have reordered the palette
            mask = replace(mask, keys=tuple(LabelKey(color=key.color) for key in mask.keys))
    else:
        samples = next(decode_frames(data, False, limits.PIXELS))
        if samples.metadata and not samples.metadata.is_plain_image:
            return _convert_cnn_result(samples, samples.metadata)
        mask = _convert_samples(samples, _is_lossy(data, samples))
    return replace(mask, names=metadata.classes.provided_names) if metadata and metadata.classes else mask


def _is_lossy(data: bytes, samples: Samples) -> bool:
    if JPEG.match(data) or HEIF.match(data) or LOSSY_WEBP.match(data) or samples.codec == "lossy":
        return True
    if samples.codec == "unknown" or OPTIONALLY_LOSSY.match(data):
        # A lossy codec's ringing adds levels that fill no 3x3 area.
        plane = np.ascontiguousarray(np.atleast_3d(samples.values)[..., 0], np.float32)
        is_flat = cv2.morphologyEx(plane, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) == 0
        return len(np.unique(plane[is_flat])) < len(np.unique(plane))
    return False


def _open_with_pillow(data: bytes) -> Image.Image | None:
    """Open the file lazily, or return None unless its format can have a palette."""
    try:
        with disable_pixel_limit():
            return Image.open(io.BytesIO(data), formats=PALETTE_FORMATS)
    except (OSError, ValueError):  # the general decoders will read it, or report the error
        return None


def _convert_cnn_result(samples: Samples, metadata: embedded_metadata.Metadata) -> Mask:
    raster = metadata.to_raster(samples.values)
    if raster.kind not in ("labels", "mask"):
        raise InputError(f"cnn wrote this file as {raster.kind} values, not as a mask")
    ids = raster.exact.to_array()
    if not isinstance(raster, LabelMap):
        return _convert_ids(ids)
    palette = get_palette(raster.classes).tolist()
    mask = _convert_ids(ids, create_key=lambda id: LabelKey(id, tuple(palette[id]), is_from_cnn=True))
    return replace(mask, names=raster.classes.provided_names)


def _convert_palette_image(image: Image.Image) -> Mask:
    limits.check_pixels(image.height, image.width, limits.PIXELS)
    indices = np.asarray(image)
    indices = apply_orientation(indices, build_samples(image, indices, 1).orientation)
    image.apply_transparency()
    entries = np.array(image.getpalette("RGBA"), int).reshape(-1, 4)
    palette = np.pad(entries, [(0, 256 - len(entries)), (0, 0)]).astype(np.uint8)
    is_painted = _find_painted_pixels(apply_lookup_table(palette[:, 3], indices))
    grays = np.unique(entries[entries[:, 3] > 0, 0])
    # PNG optimizers turn gray ids into a palette of those grays, in any order.
    if (entries[:, :3] == entries[:, :1]).all() and np.diff(grays).min(initial=255) <= 3:
        return _convert_ids(apply_lookup_table(palette[:, 0], indices), is_painted)
    color_mask = ColorMask(palette[:, :3].take(indices, axis=0), _get_painted_mask(is_painted, indices))
    if color_mask.is_soft:
        return color_mask.to_mask(is_lossy=False)
    return _convert_ids(indices, is_painted, lambda id: LabelKey(id, tuple(palette[id, :3].tolist())))


def _convert_array(array: Array) -> Mask:
    values = array[0] if array.ndim == 3 and len(array) == 1 else array
    if values.dtype == np.uint8 and values.shape[2:] in ((3,), (4,)):
        return _convert_samples(Samples.from_array(np.ascontiguousarray(values)), is_lossy=False)
    if values.shape[2:] not in ((), (1,)) or values.ndim < 2 or not values.size:
        raise InputError(f"the array has shape {array.shape}, but a mask is height x width class ids")
    return _convert_ids(values.reshape(values.shape[:2]))


def _convert_samples(samples: Samples, is_lossy: bool) -> Mask:
    values = np.atleast_3d(apply_orientation(samples.values, samples.orientation))
    is_painted = None
    if samples.alpha:
        values, is_painted = values[..., :-1], _find_painted_pixels(values[..., -1])
    if values.shape[2] not in (1, 3):
        raise InputError(f"the image has {values.shape[2]} channels, but a mask is gray or RGB")
    gray = np.ascontiguousarray(values[..., 0])
    is_colorless = all((values[..., channel] == gray).all() for channel in range(1, values.shape[2]))
    if is_colorless and gray.dtype != np.uint8:
        is_binary = samples.white == 65535 and np.isin(gray, (0, 65535)).all()
        return _convert_ids(gray // 257 if is_binary else gray, is_painted)
    if is_colorless and not is_lossy:
        create_key = (lambda id: LabelKey(id, (id, id, id))) if values.shape[2] == 3 else LabelKey
        mask = _convert_ids(gray, is_painted, create_key)
        ids = [key.id or 0 for key in mask.keys]
        has_midtones = any(FAR_DISTANCE < id < 255 - FAR_DISTANCE // 2 for id in ids)
        if not (has_midtones and max(ids) >= 255 - FAR_DISTANCE):
            return mask  # it cannot be black and white with soft borders

    rgb = cv2.cvtColor(gray, cv2.COLOR_GRAY2RGB) if is_colorless else to_bytes(values, 0, samples.white)
    color_mask = ColorMask(np.ascontiguousarray(rgb), _get_painted_mask(is_painted, gray))
    if is_colorless and not is_lossy and not color_mask.is_soft:
        return mask
    if is_colorless and _is_id_map(color_mask):
        if is_lossy:
            raise InputError("lossy compression has blurred the class ids; save masks as PNG")
        raise InputError(INTERPOLATED, USE_NEAREST)
    return color_mask.to_mask(is_lossy)


def _is_id_map(grays: ColorMask) -> bool:
    """Return whether it has gray levels too dark to distinguish, which indicates ids and not paint."""
    is_dark = 0 < grays.colors.max(initial=0) < FAR_DISTANCE
    return bool(is_dark or (grays.find_dominant_colors()[:, 0] < FAR_DISTANCE // 2).sum() > 1)


def _convert_ids(
    values: Array, is_painted: Array | None = None, create_key: Callable[[int], LabelKey] = LabelKey
) -> Mask:
    """Build a mask from an array of ids. NaN and unpainted pixels are unlabelled."""
    min_id = 0
    if values.dtype != np.uint8:
        if values.dtype.kind == "f":
            is_painted = np.isfinite(values) & _get_painted_mask(is_painted, values)
            values = np.where(is_painted, values, 0)
            if (values % 1).any():
                raise InputError("the values include fractions, but class ids must be integers")
        min_id = min(0, int(values.min()))
        if max(int(values.max()), 0) - min_id >= 1 << 16:
            raise InputError(f"{NOT_FLAT}; the values range from {values.min():g} to {values.max():g}")
        values = (values.astype(np.int32) - min_id).astype(np.uint16)
    values = np.ascontiguousarray(values)
    size = int(values.max()) + 1
    painted = values if is_painted is None else values[is_painted][None]
    present = np.flatnonzero(compute_histogram([painted], [size])) if painted.size else np.zeros(0, int)
    if len(present) > MAX_IDS:
        raise InputError(NOT_FLAT)
    table = np.zeros(size, np.min_scalar_type(len(present)))
    table[present] = np.arange(len(present))
    indices = apply_lookup_table(table, values)
    if is_painted is not None:
        indices[~is_painted] = len(present)
    return Mask(indices, tuple(create_key(int(id) + min_id) for id in present))


def _find_painted_pixels(opacity: Array) -> Array | None:
    """Select pixels above half the local maximum opacity (a brush may be faint). Return None for all."""
    levels = opacity.astype(np.float32)
    local_max = cv2.dilate(levels, np.ones((BRUSH_FADE_PIXELS, BRUSH_FADE_PIXELS), np.uint8))
    is_painted: Array = levels > np.maximum(local_max / 2, levels.max() / 8)
    return None if is_painted.all() else is_painted


def _get_painted_mask(is_painted: Array | None, reference: Array) -> Array:
    return np.ones(reference.shape, bool) if is_painted is None else is_painted
