"""The usual way from a polygon to an inner centre and radii, which the benchmarks compare with."""

import cv2
import numpy as np

RAYS = 360


def opencv_recipe(parts: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Rasterise one shape's flat x, y polygons in their box, then read the raster."""
    rings = [np.round(np.reshape(part, (-1, 2))).astype(np.int32) for part in parts]
    points = np.concatenate(rings)
    corner = points.min(axis=0) - 1
    width, height = points.max(axis=0) - corner + 2
    mask = np.zeros((height, width), np.uint8)
    cv2.fillPoly(mask, [ring - corner for ring in rings], 1)
    x, y = cv2.minMaxLoc(cv2.distanceTransform(mask, cv2.DIST_L2, 5))[3]
    reach = int(np.hypot(max(x, width - x), max(y, height - y))) + 1
    polar = cv2.warpPolar(mask, (reach, RAYS), (x, y), reach, cv2.INTER_NEAREST | cv2.WARP_FILL_OUTLIERS)
    return np.array([x, y]) + corner, reach - polar[:, ::-1].argmax(axis=1)
