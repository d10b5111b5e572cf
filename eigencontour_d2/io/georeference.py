"""Between an image's pixels and coordinates on a map."""

import logging
import math
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from eigencontour_d2.errors import InputError
from eigencontour_d2.io.fields import shown
from eigencontour_d2.io.finding import TIFF_SUFFIXES
from eigencontour_d2.io.pixel_sizes import PixelSize
from eigencontour_d2.io.rasters import Raster

LONGITUDE_LATITUDE = "EPSG:4326"
GEOCENTRIC = "EPSG:4978"
TRUE_SCALE = 0.01  # a projection that is off by less is taken at its word
GEO_TAGS = (33922, 34264)  # GeoTIFF's tie points and its matrix
# Only these drivers, as GDAL's others can follow a file's links to anywhere.
DRIVERS = dict.fromkeys(TIFF_SUFFIXES, "GTiff") | {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}
DRIVERS[".jp2"] = "JP2OpenJPEG"
logger = logging.getLogger(__name__)
_warn_once = cache(logger.warning)


def named_crs(name: object) -> str:
    """From the `crs` member that GIS tools add to GeoJSON."""
    if re.search(r"CRS:?84$", str(name), re.IGNORECASE):
        return LONGITUDE_LATITUDE
    if code := re.search(r"\b(EPSG|ESRI)\b.*?(\d+)$", str(name), re.IGNORECASE):
        return f"{code[1].upper()}:{code[2]}"
    raise InputError(f"its crs {shown(name)} has no EPSG code; save the file in EPSG:4326")


def _reprojected(points: np.ndarray, source: Any, target: Any) -> np.ndarray:
    from rasterio.warp import transform

    if source is None or target is None or source == target or len(points) == 0:
        return points
    try:
        return np.column_stack(transform(source, target, *points.T))
    except Exception as error:  # GDAL's errors have no public base
        raise InputError(f"its coordinates cannot be taken from {source} to {target}: {error}") from None


@dataclass(frozen=True)
class Georeference:
    matrix: np.ndarray  # (2, 3) from a pixel's x, y and 1
    crs: Any  # rasterio's; None if the file names none

    def to_map(self, pixels: np.ndarray, crs: str | None) -> np.ndarray:
        """Without `crs`, here and below, the coordinates are the image's own."""
        return _reprojected(pixels @ self.matrix[:, :2].T + self.matrix[:, 2], self.crs, crs)

    def to_pixels(self, points: np.ndarray, crs: str | None) -> np.ndarray:
        return (_reprojected(points, crs, self.crs) - self.matrix[:, 2]) @ np.linalg.inv(self.matrix[:, :2]).T

    def pixel_size(self, height: int, width: int) -> PixelSize | None:
        """On the ground, in the middle of the image. Web Mercator's own metres can be off by half."""
        if self.crs is None or not (self.crs.is_projected or self.crs.is_geographic):
            return None
        pixels = np.array([[0, 0], [1, 0], [0, 1]]) + np.array([width, height]) / 2
        places = self.to_map(pixels, LONGITUDE_LATITUDE)
        points = _reprojected(np.column_stack([places, np.zeros(3)]), LONGITUDE_LATITUDE, GEOCENTRIC)
        sides = np.linalg.norm(points[1:] - points[0], axis=1)
        if self.crs.is_projected:
            stated = np.linalg.norm(self.matrix[:, :2], axis=0) * self.crs.linear_units_factor[1]
            sides = stated if np.allclose(stated, sides, rtol=TRUE_SCALE, atol=0) else sides
        return PixelSize(float(sides[0]), float(sides[1]), "m") if 0 < sides.prod() < math.inf else None


def world_suffixes(path: Path) -> list[str]:
    """Of the files beside an image that place it on a map."""
    suffix = path.suffix.lower()
    usual = (f".{suffix[1]}{suffix[-1]}w", f"{suffix}w", ".wld", f"{path.suffix}.aux.xml")
    return [each for each in usual if path.with_suffix(each).is_file()]


def _may_lie_on_a_map(path: Path) -> bool:
    """Most images do not, and their users need no rasterio."""
    suffix = path.suffix.lower()
    if suffix == ".jp2" or world_suffixes(path):
        return True
    if suffix not in TIFF_SUFFIXES:
        return False
    import tifffile

    try:
        with tifffile.TiffFile(path) as tiff:
            return any(tag in tiff.pages.first.tags for tag in GEO_TAGS)
    except tifffile.TiffFileError:  # another kind of image, under this suffix
        return False


def georeference_of(path: Path | None) -> Georeference | None:
    if path is None or path.suffix.lower() not in DRIVERS or not _may_lie_on_a_map(path):
        return None
    import rasterio

    with rasterio.open(path.absolute(), driver=DRIVERS[path.suffix.lower()]) as raster:
        if raster.transform.is_identity or raster.transform.is_degenerate:
            return None
        return Georeference(np.reshape(raster.transform[:6], (2, 3)), raster.crs or None)


def pixel_size_of(raster: Raster) -> PixelSize | None:
    """From an instrument's statement or a place on a map. An image that has neither can still be measured."""
    if raster.pixel_size:
        return raster.pixel_size
    try:
        place = georeference_of(Path(raster.name))
        return place.pixel_size(raster.height, raster.width) if place else None
    except ModuleNotFoundError:
        _warn_once(
            "images that lie on a map are measured in pixels alone; for metres, run `pip install rasterio`"
        )
    except (InputError, OSError) as error:
        logger.warning("%s is measured in pixels alone: %s", raster.name, error)
    return None
