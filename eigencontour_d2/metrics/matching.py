"""COCO's matching of detections to objects, within each group of one image and one class."""

import math

import numpy as np

from eigencontour_d2.metrics.boundary import boundary_of, boundary_rates, default_tolerance
from eigencontour_d2.metrics.planes import inner_band, mask_plane, overlap
from eigencontour_d2.parallel import kernel

MISS, HIT, IGNORED = 0, 1, 2
MASK_IOU, BOUNDARY_F, BOUNDARY_IOU = 0, 1, 2  # the layers of `mask_similarities`
BAND_SHARE = 0.02  # of the image's diagonal: Boundary IoU's depth (Cheng et al. 2021)
LOWEST_IOU = 0.5  # no threshold is lower, so a Boundary IoU under it need not be exact


@kernel
def mask_similarities(
    text: np.ndarray, table: np.ndarray, true_text: np.ndarray, true_table: np.ndarray, crowd: np.ndarray
) -> np.ndarray:
    """(3, detections, objects) similarities. For a crowd, each is the share of the detection inside it."""
    result = np.zeros((3, len(table), len(true_table)))
    height, width = table[0, 2], table[0, 3]
    tolerance = default_tolerance(height, width)
    depth = max(round(BAND_SHARE * math.sqrt(height * height + width * width)), 1)
    for column, true_row in enumerate(true_table):
        near = [index for index in range(len(table)) if _are_near(table[index], true_row, tolerance)]
        if len(near) == 0:
            continue
        true, true_origin = mask_plane(true_text, true_row, tolerance + 1)
        true_boundary = boundary_of(true, true_origin, height, 0 if crowd[column] else tolerance)
        true_band, has_band = true, False
        for index in near:
            area = table[index, 8]
            plane, origin = mask_plane(text, table[index], tolerance + 1)
            shared = overlap(plane, origin, true, true_origin)
            if crowd[column]:
                for layer in range(3):
                    result[layer, index, column] = shared / max(area, 1)
                continue
            iou = result[MASK_IOU, index, column] = shared / max(area + true_row[8] - shared, 1)
            boundary = boundary_of(plane, origin, height, tolerance)
            result[BOUNDARY_F, index, column] = boundary_rates(boundary, true_boundary)[2]
            if iou >= LOWEST_IOU:
                if not has_band:
                    true_band, has_band = inner_band(true, depth), True
                band = inner_band(plane, depth)
                both = overlap(band, origin, true_band, true_origin)
                each = overlap(band, origin, band, origin) + overlap(
                    true_band, true_origin, true_band, true_origin
                )
                result[BOUNDARY_IOU, index, column] = min(iou, both / (each - both))
    return result


@kernel
def _are_near(a: np.ndarray, b: np.ndarray, tolerance: int) -> bool:
    """Whether the boundaries of two `MaskBatch` rows can come within the tolerance."""
    return max(a[4] - b[6], a[5] - b[7], b[4] - a[6], b[5] - a[7]) <= tolerance


@kernel
def box_similarities(boxes: np.ndarray, true_boxes: np.ndarray, crowd: np.ndarray) -> np.ndarray:
    result = np.zeros((len(boxes), len(true_boxes)))
    for row, a in enumerate(boxes):
        area = (a[2] - a[0]) * (a[3] - a[1])
        for column, b in enumerate(true_boxes):
            width, height = min(a[2], b[2]) - max(a[0], b[0]), min(a[3], b[3]) - max(a[1], b[1])
            if width > 0 and height > 0:
                union = area if crowd[column] else area + (b[2] - b[0]) * (b[3] - b[1]) - width * height
                result[row, column] = width * height / union
    return result


@kernel
def match(
    similarity: np.ndarray, threshold: float, crowd: np.ndarray, ignored: np.ndarray, outcomes: np.ndarray
) -> None:
    """Detections, best score first, each take the most similar free object. One that counts comes first."""
    taken = np.zeros(len(crowd), np.bool_)
    for row in range(len(similarity)):
        chosen = -1
        for column in range(len(crowd)):
            if similarity[row, column] < threshold or (taken[column] and not crowd[column]):
                continue
            if (
                chosen < 0
                or ignored[chosen] > ignored[column]
                or (ignored[chosen] == ignored[column] and similarity[row, column] >= similarity[row, chosen])
            ):
                chosen = column
        if chosen >= 0:
            taken[chosen] = True
            outcomes[row] = IGNORED if ignored[chosen] else HIT


@kernel
def match_groups(
    groups: np.ndarray,
    boxes: tuple[np.ndarray, np.ndarray],
    masks: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    crowd: np.ndarray,
    ignored: np.ndarray,
    trials: tuple[np.ndarray, np.ndarray, np.ndarray],
    outcomes: np.ndarray,
) -> None:
    """Fill `outcomes[trial, detection]`.

    A row of `groups` is the start and end of a group's detections, then of its objects. A trial is a
    similarity (a mask layer, or -1 for boxes), a threshold and a row of `ignored`.
    """
    layers, thresholds, ranges = trials
    text, table, true_text, true_table = masks
    for start, end, first, last in groups:
        is_crowd = crowd[first:last]
        of_boxes = box_similarities(boxes[0][start:end], boxes[1][first:last], is_crowd)
        of_masks = np.zeros((3, 0, 0))
        if len(table):
            of_masks = mask_similarities(text, table[start:end], true_text, true_table[first:last], is_crowd)
        for trial, layer in enumerate(layers):
            similarity = of_boxes if layer < 0 else of_masks[layer]
            is_ignored = ignored[ranges[trial]][first:last]
            match(similarity, thresholds[trial], is_crowd, is_ignored, outcomes[trial][start:end])
