"""Objects' measurements in their image: in pixels, in the file's own units, and in its own channels."""

import numpy as np

from eigencontour_d2.io.pixel_sizes import PixelSize
from eigencontour_d2.io.rasters import Raster
from eigencontour_d2.shapes.mask_batch import MaskBatch
from eigencontour_d2.shapes.measures import POWERS, Columns, measure_masks, pixel_places
from eigencontour_d2.shapes.outlines import offsets_of

BLOCK = 1024  # objects that start in one such square are read together
BATCH_VALUES = 4_000_000


def with_unit(name: str, unit: str) -> str:
    return f"{name}_{unit}{'2' if POWERS[name] == 2 else ''}"


def measurements(masks: MaskBatch, raster: Raster | None, pixel_size: PixelSize | None) -> Columns:
    columns = measure_masks(masks)
    if pixel_size:
        width, height, unit = pixel_size
        if width == height:
            real = {name: columns[name] * width**power for name, power in POWERS.items()}
        else:
            real = measure_masks(masks, (width, height))
            columns |= {name: real[name] for name in ("orientation", "eccentricity")}
        columns |= {with_unit(name, unit): real[name] for name in POWERS}
    if raster:
        means = mean_intensities(masks, raster)
        columns |= {f"intensity_mean_{number}": column for number, column in enumerate(means.T, 1)}
    return columns


def mean_intensities(masks: MaskBatch, raster: Raster) -> np.ndarray:
    """(masks, channels) of the file's own numbers, less those that it marks as missing."""
    means = np.empty((len(masks), raster.channel_count))
    blocks = masks.boxes[:, 1] // BLOCK * raster.width + masks.boxes[:, 0] // BLOCK
    for block in np.unique(blocks):
        members = np.flatnonzero(blocks == block)
        left, top = masks.boxes[members, :2].min(axis=0).tolist()
        right, bottom = masks.boxes[members, 2:].max(axis=0).tolist()
        pixels = raster.read((left, top, right, bottom))[..., : raster.channel_count]
        pixels = np.ascontiguousarray(pixels).reshape(-1, raster.channel_count)
        batches = masks.areas[members].cumsum() * raster.channel_count // BATCH_VALUES
        for batch in np.split(members, np.flatnonzero(np.diff(batches)) + 1):
            values = pixels.take(
                pixel_places(masks.text, masks.table[batch], left, top, right - left), axis=0
            )
            means[batch] = _means(values, masks.areas[batch], raster.no_data)
    return means


def _means(values: np.ndarray, counts: np.ndarray, no_data: float | None) -> np.ndarray:
    starts, counts = offsets_of(counts)[:-1], counts[:, None]
    if no_data is not None or values.dtype.kind == "f":
        is_known = np.isfinite(values) & (values != no_data)
        values, counts = np.where(is_known, values, 0), np.add.reduceat(is_known, starts, dtype=np.int64)
    with np.errstate(invalid="ignore"):
        return np.add.reduceat(values, starts, dtype=np.float64) / counts
