"""Reading a large TIFF by rows of its tiles or strips, so that memory does not grow with its height."""

import math
from typing import Any

import numpy as np
import tifffile

from cnncli.core.limits import check_pixels
from cnncli.core.ranges import BYTE_RANGE, Range, estimate_range
from cnncli.core.strips import Array, Strips
from cnncli.core.values import FrameContext, RegionRaster
from cnncli.io.images.decode import translate_decode_errors
from cnncli.io.images.geotiff import read_georeference
from cnncli.io.images.tiff import ALPHA_MODES, JPEG, METADATA_PREFIX, read_no_data
from cnncli.io.samples import ORIENTATION_TAG, Samples

MIN_PIXELS = 32_000_000
MIN_BAND_HEIGHT = 128
RANGE_SAMPLE_PIXELS = 4_000_000


def open_regions(path: str, max_pixels: int, input_range: tuple[float, float] | None) -> RegionRaster | None:
    """Return None for a file that the general decoder must read."""
    try:
        with tifffile.TiffFile(path) as file:
            page: Any = file.pages.first
            full_pages = [page for page in file.pages if not (page.is_reduced or page.is_mask)]  # type: ignore[union-attr]
            # The further pages of a whole-slide image are its thumbnail, label and levels.
            if not (_is_supported(page) and (len(full_pages) == 1 or page.is_svs)):
                return None
            georeference, no_data, profile = read_georeference(page), read_no_data(page), page.iccprofile
            _ = page.decode  # built while the file is open
    except Exception:  # the general decoder reports the cause
        return None
    height, width = page.imagelength, page.imagewidth
    check_pixels(height, width, max_pixels)
    segment_height = page.tilelength or page.rowsperstrip
    band_height = segment_height * math.ceil(MIN_BAND_HEIGHT / segment_height)
    tops = range(0, height, band_height)
    alpha = ALPHA_MODES[page.extrasamples[0]] if page.extrasamples else None

    def read_samples(index: int) -> Samples:
        with translate_decode_errors():
            values = _decode_rows(path, page, tops[index], min(tops[index] + band_height, height))
        return Samples(values, np.iinfo(page.dtype).max, alpha, no_data=no_data, profile=profile)

    def read_band(index: int) -> Array:
        values = read_samples(index).to_raster(gray=False).values.to_array()
        # A band has floats only if it has holes or transparency, but all bands must have one type.
        return values.astype(np.float32, copy=False) if alpha or no_data is not None else values

    first = read_samples(0)
    value_range = Range(*input_range) if input_range else BYTE_RANGE
    if page.dtype != np.uint8 and not input_range:
        step = math.ceil((height * width / RANGE_SAMPLE_PIXELS) ** 0.5)
        bands = (read_samples(index).mask_no_data()[::step, ::step].copy() for index in range(len(tops)))
        value_range = estimate_range(np.concatenate(list(bands))).used
    example = first.to_raster(gray=False)
    return RegionRaster(
        Strips.from_bands((height, *example.values.shape[1:]), tops, read_band),
        range=value_range.divide(first.samples_per_value),
        storage=example.storage,
        is_rgb=example.is_rgb,
        profile=example.profile,
        context=FrameContext(georeference=georeference),
    )


def _is_supported(page: Any) -> bool:
    space = getattr(page.photometric, "name", None)
    color_count = page.samplesperpixel - len(page.extrasamples)
    is_rgb = space == "RGB" or (space == "YCBCR" and page.compression in JPEG and page.planarconfig == 1)
    return bool(
        page.imagelength * page.imagewidth >= MIN_PIXELS
        and (color_count == 3 if is_rgb else color_count == 1 and space == "MINISBLACK")
        and list(page.extrasamples) in ([], *([mode] for mode in ALPHA_MODES))
        and (page.dtype, page.bitspersample) in ((np.uint8, 8), (np.uint16, 16))
        and page.imagedepth == 1
        and len(page.dataoffsets) > page.samplesperpixel
        and page.tags.valueof(ORIENTATION_TAG, 1) == 1
        and not page.software.startswith(METADATA_PREFIX)
    )


def _decode_rows(path: str, page: Any, top: int, bottom: int) -> Array:
    """`top` is at the start of a row of tiles or of a strip."""
    plane_count, _, height, width, channel_count = page.shaped
    segment_height = page.tilelength or page.rowsperstrip
    row_count, column_count = math.ceil(height / segment_height), math.ceil(width / (page.tilewidth or width))
    band = np.full((bottom - top, width, plane_count * channel_count), page.nodata, page.dtype)
    with open(path, "rb") as file:
        for plane in range(plane_count):
            first_row, last_row = (
                plane * row_count + top // segment_height,
                plane * row_count + math.ceil(bottom / segment_height),
            )
            for index in range(first_row * column_count, last_row * column_count):
                if not page.databytecounts[index]:  # a sparse file
                    continue
                file.seek(page.dataoffsets[index])
                data = file.read(page.databytecounts[index])
                segment, (_, _, y, x, _), _ = page.decode(data, index, jpegtables=page.jpegtables)
                target = band[
                    y - top : y - top + segment.shape[1],
                    x : x + segment.shape[2],
                    plane : plane + channel_count,
                ]
                target[...] = segment[0, : target.shape[0], : target.shape[1]]
    return band[..., 0] if band.shape[2] == 1 else band
