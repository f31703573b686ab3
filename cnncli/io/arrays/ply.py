"""Writing a point cloud as binary PLY."""

from collections.abc import Iterator

from cnncli.core.rendered_image import VERTEX, Cloud

PROPERTY_TYPES = {"f": "float", "u": "uchar"}


def encode(cloud: Cloud) -> Iterator[bytes]:
    lines = [
        "ply",
        "format binary_little_endian 1.0",
        *(f"comment {text}" for text in cloud.comments),
        f"element vertex {cloud.length}",
        *(f"property {PROPERTY_TYPES[VERTEX[name].kind]} {name}" for name in VERTEX.names or ()),
        "end_header\n",
    ]
    yield "\n".join(lines).encode()
    yield from cloud.vertices.map_strips(lambda strip: strip.tobytes())
