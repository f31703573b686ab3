"""`--depth-unit`: the number of stored values per metre in a depth map."""

from cnncli.core.errors import UsageError

VALUES_PER_METRE = {"m": 1, "cm": 100, "mm": 1000, "kitti": 256, "tum": 5000}
UNIT_CHOICES = "m, cm, mm, kitti (256 per metre), tum (5000), or the number of values per metre"


def parse_depth_unit(unit: str | float | None) -> float | None:
    if unit is None:
        return None
    try:
        values_per_metre = float(VALUES_PER_METRE.get(str(unit).lower(), unit))
    except ValueError:
        values_per_metre = 0
    if not 1e-6 <= values_per_metre <= 1e12:
        raise UsageError(f"--depth-unit {unit}: expected {UNIT_CHOICES}")
    return values_per_metre
