"""How large a pixel is, where an image's file says so."""

import math
import re
from typing import Any, NamedTuple
from xml.etree import ElementTree

from eigencontour_d2.errors import InputError
from eigencontour_d2.io.fields import number

# OME's symbols, and the words that ImageJ's users type. ImageJ writes the micro sign as an escape.
MICROMETRES = {
    **dict.fromkeys(["µm", "μm", "um", "\\u00b5m", "micron", "micrometer", "micrometre"], 1.0),
    **dict.fromkeys(["nm", "nanometer", "nanometre"], 1e-3),
    **dict.fromkeys(["mm", "millimeter", "millimetre"], 1e3),
    **dict.fromkeys(["cm", "centimeter", "centimetre"], 1e4),
    **dict.fromkeys(["m", "meter", "metre"], 1e6),
    **dict.fromkeys(["in", "inch", "inche"], 25_400.0),
    **dict.fromkeys(["å", "\\u00c5", "angstrom"], 1e-4),
    "pm": 1e-6,
}


class PixelSize(NamedTuple):
    width: float
    height: float
    unit: str = "um"  # or "m", on a map

    @classmethod
    def given(cls, micrometres: float) -> "PixelSize":
        if not 0 < micrometres < math.inf:
            raise InputError(f"a pixel's size must be above 0 micrometres, not {micrometres}")
        return cls(micrometres, micrometres)


def _in_micrometres(length: Any, unit: object) -> float:
    """0 if that is unknown."""
    size = (number(length) or 0) * MICROMETRES.get(str(unit).strip().lower().removesuffix("s"), 0)
    return size if 0 < size < math.inf else 0


def stated_pixel_sizes(tiff: Any) -> list[PixelSize | None]:
    """For each series of an open TIFF. The plain resolution tags mostly hold a printer's 72 dots an inch."""
    count = len(tiff.series)
    return [PixelSize(x, y) if x and y else None for x, y in _stated_sides(tiff, count)[:count]]


def _stated_sides(tiff: Any, count: int) -> list[list[float]]:
    page, unknown = tiff.pages.first, [[0.0, 0.0]] * count
    if tiff.is_ome:
        return [
            [
                _in_micrometres(
                    pixels.get(f"PhysicalSize{axis}"), pixels.get(f"PhysicalSize{axis}Unit", "um")
                )
                for axis in "XY"
            ]
            for pixels in ElementTree.fromstring(tiff.ome_metadata or "").iterfind(".//{*}Pixels")
        ] + unknown
    if tiff.is_imagej and "XResolution" in page.tags and all(page.resolution):
        unit = tiff.imagej_metadata.get("unit")
        units = (unit, tiff.imagej_metadata.get("yunit", unit))
        return [
            [_in_micrometres(1 / dots, each) for dots, each in zip(page.resolution, units, strict=True)]
        ] * count
    if page.is_svs and (stated := re.search(r"\|MPP = ([\d.]+)", page.description)):
        return [[_in_micrometres(stated[1], "um")] * 2] * count
    return unknown
