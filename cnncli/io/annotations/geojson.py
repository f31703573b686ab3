"""GeoJSON, in the map coordinates of a GeoTIFF, and otherwise in pixels."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cnncli.core.errors import InputError
from cnncli.core.georeference import MODEL_TYPE, Georeference
from cnncli.core.results import Detections
from cnncli.core.strips import Array
from cnncli.io.annotations.polygons import trace_edges

WGS84 = 4326  # GeoJSON's default


def encode(
    objects: Detections, rows: Sequence[Mapping[str, Any]], georeference: Georeference | None
) -> bytes:
    """`rows` has the JSON fields of each object, which become its properties."""
    content: dict[str, Any] = {"type": "FeatureCollection"}
    if georeference and georeference.get_key(MODEL_TYPE) and not georeference.epsg_code:
        raise InputError(
            "its coordinate system has no EPSG code, which GeoJSON needs; reproject it, as with gdalwarp"
        )
    if georeference and georeference.epsg_code not in (None, WGS84):
        content["crs"] = {
            "type": "name",
            "properties": {"name": f"urn:ogc:def:crs:EPSG::{georeference.epsg_code}"},
        }
    features = []
    for index, (left, top, right, bottom) in enumerate(objects.boxes):
        parts = [[np.array([(left, top), (right, top), (right, bottom), (left, bottom)])]]
        if objects.masks is not None and objects.masks[index].area:
            parts = trace_edges(objects.masks[index])
        polygons = [
            [_close_ring(ring, georeference, is_hole=number > 0) for number, ring in enumerate(part)]
            for part in parts
        ]
        geometry = (
            {"type": "MultiPolygon", "coordinates": polygons}
            if parts[1:]
            else {"type": "Polygon", "coordinates": polygons[0]}
        )
        # GDAL takes a property called id as the feature's own, which must be unique.
        properties = {
            "class_id" if key == "id" else key: value
            for key, value in rows[index].items()
            if key not in ("mask", "box", "centroid")
        }
        features.append({"type": "Feature", "geometry": geometry, "properties": properties})
    return f"{json.dumps(content | {'features': features})}\n".encode()


def _close_ring(ring: Array, georeference: Georeference | None, is_hole: bool) -> Any:
    """An outline runs counterclockwise, and a hole clockwise."""
    points = np.concatenate([ring, ring[:1]]).astype(float)
    points = georeference.to_map_coordinates(points) if georeference else points
    x, y = (points - points[0]).T
    is_clockwise = x[:-1] @ y[1:] < x[1:] @ y[:-1]
    return points[:: 1 if is_clockwise == is_hole else -1].tolist()
