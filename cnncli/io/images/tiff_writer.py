"""Writing TIFF with exact values."""

import functools
import io
from collections.abc import Iterator

import numpy as np
import tifffile

from cnncli.core.strips import Array, Strips
from cnncli.core.text import format_number
from cnncli.core.values import Kind, Raster, Storage
from cnncli.io import embedded_metadata
from cnncli.io.images.geotiff import get_write_options
from cnncli.io.images.tiff import METADATA_PREFIX, NO_DATA_TAG, compute_checksum

MIN_TILED_PIXELS = 32_000_000  # a larger mask is compressed in tiles, and never whole in memory
TILE_SIDE = 512


def encode(raster: Raster) -> bytes:
    """Write an image that was read as integers in its original dtype, and all else as exact values."""
    strips = raster.exact
    metadata = embedded_metadata.describe_array(raster)
    is_image = raster.kind is Kind.IMAGE
    if is_image and raster.storage.dtype != "float32":
        strips = strips.map(functools.partial(_to_integers, storage=raster.storage))
        if not raster.storage.is_measurement:
            metadata = embedded_metadata.describe_time(raster.context.time)
    no_data = raster.storage.no_data if is_image else None
    if no_data is not None and strips.dtype.kind == "f":
        strips = strips.map(lambda strip: np.where(np.isnan(strip), no_data, strip))
    is_tiled = raster.kind is Kind.LABELS and strips.size >= MIN_TILED_PIXELS
    if not is_tiled:
        strips = Strips.from_array(strips.to_array())
    georeference = raster.context.georeference
    options = get_write_options(georeference) if georeference else {"extratags": []}
    if no_data is not None:
        options["extratags"].append((NO_DATA_TAG, "s", 0, format_number(no_data), True))
    software = "cnn"
    if metadata:
        metadata = metadata | {
            "check": compute_checksum(strips.shape, strips.map_strips(lambda strip: strip))
        }
        software = METADATA_PREFIX + embedded_metadata.serialize(metadata).decode()
    if is_tiled:
        options |= {
            "shape": strips.shape,
            "dtype": strips.dtype,
            "tile": (TILE_SIDE,) * 2,
            "compression": "zlib",
        }
        options |= {"compressionargs": {"level": 1}, "buffersize": 1 << 24}
    file = io.BytesIO()
    tifffile.imwrite(
        file,
        _iter_tiles(strips) if is_tiled else strips.to_array(),
        photometric="rgb" if raster.is_rgb else "minisblack",
        extrasamples=["unassalpha"] if raster.is_rgb and strips.channels == 4 else None,
        planarconfig="contig" if len(strips.shape) == 3 else None,
        iccprofile=raster.profile if is_image else None,
        description=embedded_metadata.build_description(raster),
        software=software,
        metadata=None,
        **options,
    )
    return file.getvalue()


def _iter_tiles(strips: Strips) -> Iterator[Array]:
    height, width = strips.shape[:2]
    for top in range(0, height, TILE_SIDE):
        band = strips.rows(top, min(top + TILE_SIDE, height))
        yield from (band[:, left : left + TILE_SIDE] for left in range(0, width, TILE_SIDE))


def _to_integers(strip: Array, storage: Storage) -> Array:
    bounds = np.iinfo(storage.dtype)
    maximum = float(bounds.max) if bounds.bits < 64 else np.nextafter(float(bounds.max), 0)
    scaled = np.nan_to_num(strip * storage.gain, nan=storage.no_data or 0)
    return np.asarray(np.rint(scaled).clip(bounds.min, maximum), storage.dtype)
