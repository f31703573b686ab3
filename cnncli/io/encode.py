"""Encoding rasters and rendered images in each output format."""

import io
from collections.abc import Iterable

from cnncli.core.choices import Format
from cnncli.core.errors import InputError
from cnncli.core.rendered_image import RenderedImage, Scale
from cnncli.core.values import Raster
from cnncli.io import embedded_metadata
from cnncli.io.arrays import npy, text_writer
from cnncli.io.images import netpbm, png_writer

MAX_SIDE = {"jpg": 65_500, "webp": 16_383}


def encode_numbers(raster: Raster, format: Format, is_piped: bool, is_aligned: bool) -> Iterable[bytes]:
    """Encode exact values. `is_piped` embeds metadata in .npy; `is_aligned` pads the columns of text."""
    if format == "npy":
        return npy.encode(raster.exact, embedded_metadata.describe_array(raster) if is_piped else None)
    if format == "tif":
        from cnncli.io.images import tiff_writer

        return [tiff_writer.encode(raster)]
    separator = "," if format == "csv" else " "
    return text_writer.encode(raster.values.to_array(), separator, is_aligned and format == "txt")


def encode_rendered_image(raster: Raster, rendered: RenderedImage, format: Format) -> Iterable[bytes]:
    if format == "png":
        metadata = embedded_metadata.describe_rendering(raster, rendered)
        return png_writer.encode(rendered, metadata, embedded_metadata.build_description(raster))
    if format == "pnm":
        # Simple readers expect a fixed header in a stream, so omit the metadata if no value depends on it.
        is_unscaled = (
            rendered.palette is None and not rendered.sheet and rendered.scale in (None, Scale(0, 255, 255))
        )
        time = raster.context.time
        omits_metadata = time and time.is_assumed and is_unscaled and not raster.json_fields
        metadata = {} if omits_metadata else embedded_metadata.describe_rendering(raster, rendered)
        return netpbm.encode(rendered, metadata)
    from PIL import Image

    if max(rendered.levels.shape[:2]) > MAX_SIDE[format]:
        raise InputError(f"{format} holds at most {MAX_SIDE[format]:,} pixels a side; write a PNG")
    file = io.BytesIO()
    image = Image.fromarray(rendered.to_rgb().to_array())
    if format == "jpg":
        image.save(file, "JPEG", quality=95, subsampling=0, icc_profile=rendered.profile)
    else:
        image.save(
            file, "WEBP", lossless=True, exact=True, quality=25, method=1, icc_profile=rendered.profile
        )
    return [file.getvalue()]
