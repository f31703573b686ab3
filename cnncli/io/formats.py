"""Format detection: inputs by content, outputs by extension."""

import os
import re
from collections.abc import Mapping
from typing import Literal

from cnncli.core.choices import Format
from cnncli.core.errors import UsageError

Family = Literal["image", "pnm", "npy", "txt", "video", "detections"]  # the last is text that `track` reads

SNIFF_BYTES = 4096

VIDEO_CONTAINERS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska"}
OUTPUT_EXTENSIONS: dict[str, Format] = {
    ".png": "png",
    ".jpg": "jpg",
    ".jpeg": "jpg",
    ".webp": "webp",
    ".pnm": "pnm",
    ".pgm": "pnm",
    ".ppm": "pnm",
    ".tif": "tif",
    ".tiff": "tif",
    ".npy": "npy",
    ".txt": "txt",
    ".csv": "csv",
    ".ply": "ply",
    ".svg": "svg",
    ".pdf": "pdf",
    ".geojson": "geojson",
    **dict.fromkeys(VIDEO_CONTAINERS, "mp4"),
}
STILL_FORMATS = tuple(dict.fromkeys(format for format in OUTPUT_EXTENSIONS.values() if format != "mp4"))
TEXT_FORMATS = ("txt", "csv")
# With the extension of each. The first have a file for each image, and the others one for a run.
ANNOTATION_FORMATS = {"yolo": "txt", "labelme": "json", "geojson": "geojson"}
COLLECTED_FORMATS = {"coco": "json", "mot": "txt"}
IMAGE_FORMATS = ("png", "jpg", "webp", "pnm", "mp4")
VECTOR_FORMATS = ("svg", "pdf")  # for figures only
FIGURE_FORMATS = (*IMAGE_FORMATS, "tif", *VECTOR_FORMATS)
FIGURE_EXTENSIONS = {
    extension: format
    for extension, format in OUTPUT_EXTENSIONS.items()
    if format in FIGURE_FORMATS and format != "mp4"
}

# The extensions that are read from an input directory.
INPUT_EXTENSIONS = {
    extension
    for extension, format in OUTPUT_EXTENSIONS.items()
    if format not in (*TEXT_FORMATS, *VECTOR_FORMATS, "mp4", "ply", "geojson")
}
INPUT_EXTENSIONS |= {".avif", ".bmp", ".dpx", ".exr", ".gif", ".heic", ".heif", ".jfif"}
INPUT_EXTENSIONS |= {".jp2", ".jpe", ".jxl", ".mpo", ".pam", ".pbm", ".pfm", ".qoi"}

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
PNG = re.compile(re.escape(PNG_SIGNATURE))
JPEG = re.compile(rb"\xff\xd8\xff")
JPEG_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd7\xff]")  # not a stuffed byte, a restart or a fill
TIFF = re.compile(rb"II[*+]\x00|MM\x00[*+]")
HEIF = re.compile(rb"....ftyp(?!.{0,24}avi[fs])(he[iv][cxms]|m[is]f1)", re.DOTALL)
NPY = re.compile(rb"\x93NUMPY")
_NETPBM = re.compile(
    rb"P[56]\n# cnn |P[1-6fF](?:\s|#[^\r\n]*+)+\d|P7(?:\s|#[^\r\n]*+)+(?:WIDTH|HEIGHT|DEPTH)"
)
JPEG_XL = re.compile(rb"\xff\x0a|\x00\x00\x00\x0cJXL ")
READ_BY_FFMPEG = re.compile(rb"v/1\x01|SDPX|XPDS|#\?(?:RADIANCE|RGBE)|\x01\xda[\x00\x01][\x01\x02]")
READ_BY_PILLOW = re.compile(
    rb"""GIF8[79]a|BM....\0\0|RIFF....WEBP|....ftyp.{0,24}avi[fs]|qoif|\0\0\0\x0cjP\ \ |\xff\x4f\xff\x51
    |8BPS|DDS\ \x7c|\0\0\x01\0[\x01-\x40]\0""",
    re.DOTALL | re.VERBOSE,
)
_IMAGE_SIGNATURES = (JPEG, PNG, TIFF, HEIF, JPEG_XL, READ_BY_FFMPEG, READ_BY_PILLOW)
UNSUPPORTED_FORMATS = {
    rb"%PDF": "PDF",
    rb"\xff\xfe|\xfe\xff": "UTF-16 text",
    rb".{128}DICM": "DICOM",
    rb"....ftypcrx |FUJIFILM|IIR[OS]|IIU\x00": "camera raw",
    rb"PK\x03\x04": "ZIP and .npz",
    rb"\x89HDF": "HDF5",
}
_BINARY = re.compile(rb"^YUV4MPEG2 W|[\x00-\x08\x0e-\x19]")


def detect_family(data: bytes) -> Family:
    """Detect the format family. Unrecognized binary data counts as video, for FFmpeg to probe."""
    head = data[:SNIFF_BYTES]
    if JPEG.match(head) or PNG.match(head):
        return "image"
    if NPY.match(head):
        return "npy"
    if _NETPBM.match(head):
        return "pnm"
    if any(magic.match(head) for magic in _IMAGE_SIGNATURES) or is_unsupported(head):
        return "image"
    return "video" if _BINARY.search(head) else "txt"


def is_unsupported(head: bytes) -> bool:
    return any(re.match(magic, head, re.DOTALL) for magic in UNSUPPORTED_FORMATS)


def describe_unsupported(head: bytes) -> str:
    """Return the error message for a file that no decoder accepts."""
    for magic, name in UNSUPPORTED_FORMATS.items():
        if re.match(magic, head, re.DOTALL):
            return f"{name} files are not read; convert it to {'UTF-8' if 'text' in name else 'PNG or TIFF'}"
    return "not an image, a video, a .npy array or UTF-8 text; from ffmpeg, pipe -f image2pipe -c:v ppm"


def resolve_format(output: str, format: str | None, extensions: Mapping[str, str], default: str) -> str:
    """Return the format of a single output from its extension and --format. Stdout defaults to `default`."""
    implied = extensions.get(get_extension(output))
    supported = list(dict.fromkeys(extensions.values()))
    if implied and format not in (None, implied):
        raise UsageError(f"-o {output} and --format {format} disagree; leave one out")
    if format and format not in supported:
        raise UsageError(f"--format {format} is not supported here; choose from {', '.join(supported)}")
    if not (implied or format or output == "-"):
        raise UsageError(f"-o {output}: end it in one of {' '.join(extensions)}")
    return implied or format or default


def get_extension(path: str) -> str:
    """Return the lowercase extension. 3x faster than os.path.splitext, which matters for 100,000 paths."""
    stem, dot, suffix = path.rpartition(".")
    if not stem or "/" in suffix or os.sep in suffix or stem[-1] in ("/", os.sep):
        return ""
    return dot + suffix.lower()
