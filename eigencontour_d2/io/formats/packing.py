"""Packs polygons into flat arrays while JSON is parsed, so that they never pile up as Python floats."""

from array import array
from typing import Any

import numpy as np

from eigencontour_d2.errors import InputError
from eigencontour_d2.limits import MAX_COORDINATE, MAX_OUTLINE_LENGTH
from eigencontour_d2.shapes.outlines import Outlines, polygon_parts

# No JSON key can equal these.
SHAPE, FAULT, WHERE = 0, 1, 2  # the last names the file and line that an entry came from


class PolygonPacker:
    """An `object_hook`. It swaps an entry's polygons for their place (SHAPE) or their fault (FAULT)."""

    def __init__(self, key: str) -> None:
        self.key = key
        self.coordinates = array("d")
        self.ring_ends = array("q", [0])
        self.shape_ends = array("q", [0])
        self.hole_rings: list[int] = []

    def __call__(self, entry: dict[Any, Any]) -> dict[Any, Any]:
        if self.key in entry and isinstance(entry[self.key], list):
            self.pack(entry, entry.pop(self.key))
            entry.pop("area", None)  # never read
        return entry

    def pack(self, entry: dict[Any, Any], parts: list[Any]) -> None:
        coordinates, ring_ends = self.coordinates, self.ring_ends
        try:
            for part in parts:
                if len(part) < 6 or len(part) % 2:
                    raise TypeError
                coordinates.fromlist(part)
                ring_ends.append(len(coordinates) // 2)
        except (TypeError, OverflowError):  # anything but flat lists of numbers takes the careful way
            del ring_ends[self.shape_ends[-1] + 1 :]
            del coordinates[2 * ring_ends[-1] :]
            try:
                for part in polygon_parts(parts):
                    coordinates.frombytes(part.tobytes())
                    ring_ends.append(len(coordinates) // 2)
            except InputError as error:
                entry[FAULT] = str(error)
        entry[SHAPE] = len(self.shape_ends) - 1
        self.shape_ends.append(len(ring_ends) - 1)

    def pack_shape(self, entry: dict[Any, Any], shape: Outlines) -> None:
        """One shape, whose rings all have three vertices or more."""
        self.hole_rings += (np.flatnonzero(shape.holes) + len(self.ring_ends) - 1).tolist()
        self.pack(entry, [ring.ravel().tolist() for ring in shape.rings()])

    def outlines(self, entries: list[dict[Any, Any]]) -> Outlines:
        """One shape an entry: empty if it has no polygons, or if it gets a FAULT."""
        places = np.array([entry.get(SHAPE, -1) for entry in entries], np.int64)
        rings, shapes = np.array(self.ring_ends), np.array(self.shape_ends)
        vertices = np.frombuffer(self.coordinates).reshape(-1, 2)
        holes = np.zeros(len(rings) - 1, bool)
        holes[self.hole_rings] = True
        if (np.diff(places[places >= 0], prepend=-1, append=len(shapes) - 1) == 1).all():
            outlines = Outlines(vertices, rings, holes, shapes[np.cumsum(np.append(0, places >= 0))])
        else:  # some polygons belong to something other than these entries
            outlines = Outlines(vertices, rings, holes, np.append(shapes, shapes[-1]))[places]
        sound = (np.abs(outlines.boxes()) <= MAX_COORDINATE).all(axis=1)
        faulty = []
        for index in np.flatnonzero(
            ~sound | (np.diff(outlines.vertex_offsets) > MAX_OUTLINE_LENGTH // 2)
        ).tolist():
            try:
                polygon_parts(outlines.polygons(index))
            except InputError as error:
                entries[index][FAULT] = str(error)
                faulty.append(index)
        if faulty:
            return outlines.with_shapes(np.array(faulty), Outlines.from_segmentations([[]] * len(faulty)))
        return outlines
