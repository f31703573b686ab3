"""Decoding TIFF. tifffile decodes the samples, and libtiff converts uncommon color spaces to RGB."""

import contextlib
import io
import math
from collections.abc import Iterable, Iterator
from typing import Any, Literal, cast

import cv2
import numpy as np
import tifffile
from isal import isal_zlib

from cnncli.core.errors import InputError
from cnncli.core.limits import check_pixels
from cnncli.core.strips import Array
from cnncli.io import embedded_metadata
from cnncli.io.images.geotiff import read_georeference
from cnncli.io.samples import ORIENTATION_TAG, Samples

ALPHA_MODES: dict[int, Any] = {1: "premultiplied", 2: "straight"}
METADATA_PREFIX = "cnn "  # in the Software tag
NO_DATA_TAG = 42113  # GDAL's
RAW_TAGS = (33422, 50706)  # a color filter pattern, and DNG's version
UNCOMPRESSED, JPEG = 1, (6, 7)
# JPEG; and JPEG 2000, LERC, WebP and JPEG XL, which may be either.
CODEC_KINDS: dict[int, Any] = dict.fromkeys((*JPEG, 34892), "lossy")
CODEC_KINDS |= dict.fromkeys((33003, 33004, 33005, 34712, 34887, 50001, 50002, 52546), "unknown")
# libtiff mirrors an image by its orientation, but never transposes it. These slices undo that.
MIRRORINGS = {2: np.s_[:, ::-1], 3: np.s_[::-1, ::-1], 4: np.s_[::-1]}
MAX_PADDING_BYTES = 16  # after a page
TRUNCATED_MESSAGE = "damaged image: the file is truncated"


def decode_pages(data: bytes, max_pixels: int) -> Iterator[Samples]:
    with tifffile.TiffFile(io.BytesIO(data)) as file:
        all_pages: list[Any] = list(file.pages)
        if not all_pages:
            raise InputError("damaged image: the TIFF has no pages")
        first = all_pages[0]
        is_preview = first.is_reduced and any(child.size > first.size for child in first.pages or ())
        if is_preview or any(tag in first.tags for tag in RAW_TAGS) or data[8:11] == b"CR\x02":
            raise InputError("camera raw files are not read; develop it to TIFF or PNG first")
        pages = [page for page in all_pages if not (page.is_reduced or page.is_mask)] or all_pages
        if _is_missing_pages(file, data):
            raise InputError(TRUNCATED_MESSAGE)
        plane_count = _count_stacked_planes(file, data) if len(all_pages) == 1 else 1
        count = plane_count * sum(page.imagedepth for page in pages)
        for page in pages:
            _check_page(page, len(data), max_pixels)
            orientation, fields = page.tags.valueof(ORIENTATION_TAG, 1), _get_page_metadata(page)
            for values, white, alpha in _iter_planes(page, data, plane_count, orientation):
                is_intact = "check" not in fields or fields["check"] == compute_checksum(
                    values.shape, [values]
                )
                metadata = embedded_metadata.parse(fields) if is_intact and orientation == 1 else None
                yield Samples(
                    values,
                    white,
                    alpha,
                    orientation,
                    count,
                    page.iccprofile,
                    metadata=metadata,
                    no_data=read_no_data(page),
                    georeference=read_georeference(page) if orientation == 1 else None,
                    codec=CODEC_KINDS.get(page.compression, "lossless"),
                )


def get_min_length(data: bytes | bytearray, start: int = 0) -> int:
    """Return the end offset of the pixels and tags of the TIFF at `start`, or 0 if no page is readable."""
    with (
        contextlib.suppress(Exception),
        _BufferView(data, start) as view,
        tifffile.TiffFile(cast(Any, view)) as file,
    ):
        pages: list[Any] = list(file.pages)
        pixels = (int(max(np.add(page.dataoffsets, page.databytecounts))) for page in pages)
        return max(*pixels, *(tag.valueoffset + tag.valuebytecount for page in pages for tag in page.tags))
    return 0


class _BufferView(io.RawIOBase):
    """A file view of a growing buffer. BytesIO would copy the whole buffer."""

    def __init__(self, data: bytes | bytearray, start: int) -> None:
        self._data, self._start, self._position = data, start, 0

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, len(self._data) - self._start)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        offset = self._start + self._position
        part = self._data[offset : offset + len(buffer)]
        buffer[: len(part)] = part
        self._position += len(part)
        return len(part)


def read_metadata(data: bytes) -> embedded_metadata.Fields:
    with contextlib.suppress(Exception), tifffile.TiffFile(io.BytesIO(data)) as file:
        return _get_page_metadata(file.pages.first)
    return {}  # the decoder reports the error


def _get_page_metadata(page: Any) -> embedded_metadata.Fields:
    if page.software.startswith(METADATA_PREFIX):
        return embedded_metadata.deserialize(page.software.removeprefix(METADATA_PREFIX))
    return embedded_metadata.from_description(page.description) if page.software == "tifffile.py" else {}


def compute_checksum(shape: tuple[int, ...], strips: Iterable[Array]) -> int:
    checksum = isal_zlib.crc32(ascii(shape).encode())
    for strip in strips:
        checksum = isal_zlib.crc32(np.ascontiguousarray(strip).data, checksum)
    return checksum


def read_no_data(page: Any) -> float | None:
    with contextlib.suppress(ValueError):
        return float(str(page.tags.valueof(NO_DATA_TAG)).replace(",", "."))
    return None


def _is_missing_pages(file: Any, data: bytes) -> bool:
    """Return whether the last page points to a truncated page. Some complete files have a garbage pointer."""
    offset = file.pages.next_page_offset
    byte_order: Literal["little", "big"] = "little" if file.byteorder == "<" else "big"
    pointer = int.from_bytes(data[offset : offset + file.tiff.offsetsize], byte_order)
    is_near_end = pointer <= len(data) + MAX_PADDING_BYTES
    return bool(pointer) and (
        is_near_end or len(file.pages) > 1 or len(data) > get_min_length(data) + MAX_PADDING_BYTES
    )


def _count_stacked_planes(file: Any, data: bytes) -> int:
    """ImageJ and MetaMorph may describe a stack by one page, and put the other planes after its pixels."""
    page = file.pages.first
    if not (page.is_contiguous and (page.is_imagej or page.is_stk or page.is_shaped)):
        return 1
    if (
        len(data) <= get_min_length(data) + MAX_PADDING_BYTES
    ):  # a slice that kept the description of its stack
        return 1
    count = int((file.imagej_metadata or {}).get("images", 0)) or file.series[0].size // page.size
    if page.dataoffsets[0] + count * page.nbytes > len(data):
        raise InputError(TRUNCATED_MESSAGE)
    return max(count, 1)


def _check_page(page: Any, file_length: int, max_pixels: int) -> None:
    effective_width = page.imagewidth * page.imagedepth * max(1, page.samplesperpixel // 4)
    check_pixels(page.imagelength, effective_width, max_pixels)
    if page.dtype is None or page.dtype.kind not in "buif":
        raise InputError(f"TIFF files with {page.bitspersample}-bit samples of this type are not supported")
    if page.compression not in tifffile.TIFF.DECOMPRESSORS:
        name = getattr(page.compression, "name", page.compression)
        raise InputError(f"TIFF files with compression {name} are not supported")
    # Some writers overstate the length of uncompressed samples, whose reader detects truncation itself.
    is_uncompressed = page.compression == UNCOMPRESSED and page.is_contiguous and page.bitspersample % 8 == 0
    if not is_uncompressed and max(np.add(page.dataoffsets, page.databytecounts)) > file_length:
        raise InputError(TRUNCATED_MESSAGE)


def _iter_planes(
    page: Any, data: bytes, plane_count: int, orientation: int
) -> Iterator[tuple[Array, float, Any]]:
    """Yield (values, white, alpha mode) for each plane of `page`. A stack has several."""
    space = getattr(page.photometric, "name", str(page.photometric))
    if space in ("CIELAB", "LOGL", "LOGLUV") or (space == "YCBCR" and page.compression not in JPEG):
        import imagecodecs

        try:
            rgba = imagecodecs.tiff_decode(data, page.index, asrgb=True)
        except imagecodecs.TiffError as error:
            raise InputError(f"this TIFF in color space {space} is damaged or not supported") from error
        yield rgba[MIRRORINGS.get((orientation - 1) % 4 + 1, ...)][..., :3], 255, None
        return
    for index in range(plane_count):
        values = _decode_page(page, data, index)
        if page.axes[0] == "S":
            values = np.moveaxis(values, 0, -1)
        for plane in values if "Z" in page.axes else [values]:
            yield _convert_colors(page, space, plane)


def _decode_page(page: Any, data: bytes, index: int) -> Any:
    """Return the samples of plane `index` of `page`. Uncompressed samples are a view of `data`."""
    if not page.is_final:
        return page.asarray()
    start = page.dataoffsets[0] + index * page.nbytes
    if start + page.nbytes > len(data):
        raise InputError(TRUNCATED_MESSAGE)
    dtype = page.dtype.newbyteorder(page.parent.byteorder)
    values = np.frombuffer(data, dtype, math.prod(page.shape), start)
    return np.require(values.reshape(page.shape), page.dtype, "A")


def _convert_colors(page: Any, space: str, values: Any) -> tuple[Array, float, Any]:
    white = 1.0 if values.dtype.kind == "f" else 2 ** (page.bitspersample - (values.dtype.kind == "i")) - 1
    values = values.astype(np.uint8) if values.dtype == bool else values
    extras = list(page.extrasamples)
    # Negative, because the extra samples are the last channels.
    alpha_index = next((index for index in range(-len(extras), 0) if extras[index] in ALPHA_MODES), None)
    alpha = None if alpha_index is None else ALPHA_MODES[extras[alpha_index]]
    opacity = [] if alpha_index is None else [values[..., alpha_index]]
    bands = np.atleast_3d(values)

    if space == "PALETTE":
        table = page.colormap.T
        colors = table[bands[..., 0]]
        table_white = 65535 if table.max() > 255 else 255
        opacity = [(plane * (table_white / white)).astype(table.dtype) for plane in opacity]
        white = table_white
    elif space == "SEPARATED" and bands.shape[2] == 4 + len(extras):
        light = 1 - values[..., :4].astype(np.float32) / white
        colors = light[..., :3] * light[..., 3:] * white
        if white != 1:
            colors = np.rint(colors).astype(values.dtype)
        alpha = alpha and "straight"
    elif space == "YCBCR" and page.planarconfig == 2:  # JPEG decoded each plane by itself
        colors = cv2.cvtColor(np.ascontiguousarray(values[..., [0, 2, 1]]), cv2.COLOR_YCrCb2RGB)
    elif space in ("RGB", "YCBCR"):  # the JPEG decoder has converted to RGB
        colors = values[..., :3]
    elif space in ("MINISBLACK", "MINISWHITE"):  # other bands stay, unless they come after the alpha
        colors = values if alpha_index is None else values[..., :alpha_index]
        colors = white - colors if space == "MINISWHITE" else colors
    else:
        raise InputError(f"TIFF files in {space} colors are not supported; convert it to RGB")
    return np.dstack([colors, *opacity]) if opacity else colors, white, alpha
