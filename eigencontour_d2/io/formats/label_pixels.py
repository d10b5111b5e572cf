"""One label image or mask file, as its objects' masks."""

import struct
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from eigencontour_d2.errors import InputError
from eigencontour_d2.io.decoding import JPEG_START, TIFF_STARTS, decoded
from eigencontour_d2.io.rasters import damaged, refuse_oversized
from eigencontour_d2.limits import MAX_RLE_RUNS
from eigencontour_d2.shapes.label_images import LabelMasks, label_masks

PNG_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
PNG_HEADER, PNG_PALETTE = struct.Struct(">IIBB"), 3  # width, height, bits and the kind of colour
VOID = 255  # in a palette, PASCAL VOC's and DAVIS's mark for pixels that are not labelled
BLURRED_LEVELS, BLURRED_RUN = 8, 2  # a blurred edge makes at least so many levels, in runs so short
MAX_GREY_SHARE = 0.5  # of a blurred mask's white pixels


class LabelImage(NamedTuple):
    columns: np.ndarray  # width x height, as COCO's runs go down the columns
    masks: LabelMasks


def _stored_values(path: Path, start: bytes) -> tuple[np.ndarray, bool]:
    """The file's own numbers, and whether they are indices into a palette."""
    if start.startswith(TIFF_STARTS):
        from eigencontour_d2.io.tiff import stored_values

        return stored_values(path), False
    if start.startswith(PNG_START):
        width, height, _, colour_type = PNG_HEADER.unpack_from(start, len(PNG_START))
        refuse_oversized(path, width * height)
        if colour_type != PNG_PALETTE:  # OpenCV is the quicker, and keeps 16 bits of colour
            values = decoded(path.read_bytes(), cv2.IMREAD_UNCHANGED)
            if values is None:
                raise damaged(path)
            return values if values.ndim == 2 else values[..., [2, 1, 0, 3][: values.shape[2]]], False
    with Image.open(path) as image:
        refuse_oversized(path, image.width * image.height)
        return np.asarray(image), image.mode == "P"


def _ids(values: np.ndarray) -> np.ndarray:
    """Height x width whole numbers. With colours, each is an id, and black or clear is the background."""
    if values.dtype.kind == "f":
        values = np.nan_to_num(values)
        if (values % 1).any() or np.abs(values).max() > 2**53:
            raise InputError("it holds fractions, and not the ids of objects; threshold it")
        values = values.astype(np.int64)
    if values.ndim == 3 and values.shape[2] in (2, 4):
        colours, is_visible = values[..., :-1], values[..., -1:] > 0
        # Black strokes on a clear ground are held by the alpha channel alone.
        values = colours * is_visible if is_visible.all() or (colours * is_visible).any() else values[..., -1]
    if values.ndim == 2 or (values == values[..., :1]).all():
        return values if values.ndim == 2 else values[..., 0]
    return values.astype(np.int64) @ (1 << 8 * min(values.itemsize, 2) * np.arange(values.shape[2])[::-1])


def _is_blurred(masks: LabelMasks) -> bool:
    """Whether a binary mask was resized or drawn with soft edges, whose greys would pass for objects."""
    has_greys = len(masks.ids) > BLURRED_LEVELS and masks.ids[-1] == VOID
    return bool(has_greys and masks.areas[:-1].sum() < BLURRED_RUN * masks.run_counts[:-1].sum())


def _sharpened(greys: np.ndarray) -> np.ndarray:
    white = np.count_nonzero(greys >= 192)
    if np.count_nonzero(greys >= 64) - white > MAX_GREY_SHARE * white or (not white and greys.max() >= 32):
        raise InputError(
            "JPEG or resizing has mixed its values, so they are no ids; export it as PNG or TIFF"
        )
    return (greys >= 128).view(np.uint8)


def _transposed(ids: np.ndarray) -> np.ndarray:
    is_narrow = ids.dtype in (np.uint8, np.uint16, np.int32)  # OpenCV would change other types
    return cv2.transpose(ids) if is_narrow else np.ascontiguousarray(ids.T)


def read_label_image(path: Path) -> LabelImage:
    """Regions to ignore get negative ids, as StarDist has them."""
    with path.open("rb") as stream:
        start = stream.read(len(PNG_START) + PNG_HEADER.size)
    try:
        values, has_palette = _stored_values(path, start)
    except (OSError, SyntaxError, EOFError, struct.error, Image.DecompressionBombError):
        raise damaged(path) from None
    is_lossy = start.startswith(JPEG_START)
    columns = _transposed(_sharpened(np.atleast_3d(values).max(axis=2)) if is_lossy else _ids(values))
    masks = label_masks(columns)
    if has_palette and len(masks.ids) > 1 and masks.ids[-1] == VOID and masks.ids[-2] < VOID - 1:
        columns = np.where(columns == VOID, np.int32(-1), columns)
        masks = label_masks(columns)
    elif not has_palette and _is_blurred(masks):
        columns = _sharpened(columns)
        masks = label_masks(columns)
    if 2 * masks.run_counts.max(initial=0) > MAX_RLE_RUNS:
        raise InputError(f"one of its values has more than the limit of {MAX_RLE_RUNS:,} runs")
    return LabelImage(columns, masks)


def separate_parts(inside: np.ndarray) -> LabelMasks:
    """Of a boolean width x height array. Pixels that touch at a corner are of one part, as in ImageJ."""
    return label_masks(cv2.connectedComponents(inside.view(np.uint8), connectivity=8)[1])
