"""Between an image's pixels and coordinates on a map."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from eigencontour_d2.errors import InputError
from eigencontour_d2.io.fields import shown
from eigencontour_d2.io.finding import TIFF_SUFFIXES

LONGITUDE_LATITUDE = "EPSG:4326"
GEO_TAGS = (33922, 34264)  # GeoTIFF's tie points and its matrix
# Only these drivers, as GDAL's others can follow a file's links to anywhere.
DRIVERS = dict.fromkeys(TIFF_SUFFIXES, "GTiff") | {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}
DRIVERS[".jp2"] = "JP2OpenJPEG"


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
