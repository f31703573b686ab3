"""Reading an input of `measure`: a mask whose palette, colors or gray levels stand for classes."""

from dataclasses import dataclass

import numpy as np

from cnncli.core.errors import InputError
from cnncli.core.results import Classes, LabelMap
from cnncli.core.strips import Strips
from cnncli.core.values import EIGHT_BITS, Kind
from cnncli.io.formats import JPEG, detect_family
from cnncli.io.read import FirstFrame, Reader
from cnncli.masks.label_keys import apply_lookup_table


@dataclass(frozen=True)
class MaskReader(Reader):
    def read_first_frame(self, data: bytes) -> FirstFrame:
        first = super().read_first_frame(data)
        raster = first.raster
        if raster.kind is not Kind.IMAGE or raster.storage != EIGHT_BITS or detect_family(data) == "video":
            return first
        if not (raster.is_rgb or JPEG.match(data)) and _is_binary(raster.values):
            return first
        from cnncli.masks.files import decode_mask
        from cnncli.masks.inventory import LabelInventory
        from cnncli.masks.labels import LabelOptions
        from cnncli.masks.legend import Legend, build_legends

        try:
            mask = decode_mask(data)
        except InputError as error:
            raise InputError(f"{error}. For a photo, run: cnn segment PHOTO then measure") from error
        inventory = LabelInventory()
        inventory.add("it", mask.keys, mask.names)
        (legend,) = build_legends([inventory], LabelOptions(ignored=frozenset()))
        table = legend.build_lookup_table(mask.keys).clip(0)
        if not raster.is_rgb and len(mask.keys) > 2 and all(key.id is not None for key in mask.keys):
            # Gray levels must mean the same in every file, whichever others it has.
            table, legend = np.array([*(key.id for key in mask.keys), 0]), Legend({}, mask.names)
        classes = Classes(tuple(map(legend.get_name, range(table.max() + 1))))
        ids = Strips.from_array(apply_lookup_table(table.astype(classes.id_type), mask.indices))
        return first._replace(raster=LabelMap(ids, Kind.LABELS, classes=classes, context=raster.context))


def _is_binary(values: Strips) -> bool:
    return all(values.map_strips(lambda strip: not np.any((strip != 0) & (strip != 255))))
