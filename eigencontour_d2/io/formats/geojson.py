"""GeoJSON: QuPath's, in pixels, and that of GIS tools, in map coordinates."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from eigencontour_d2.errors import InputError
from eigencontour_d2.files import json_list_writer, read_json
from eigencontour_d2.io.dataset import UNNAMED, CocoDataset, class_colour
from eigencontour_d2.io.decoding import image_size
from eigencontour_d2.io.fields import id_key, shown
from eigencontour_d2.io.formats.collecting import NO_IMAGE, Collector
from eigencontour_d2.io.formats.listing import Listing
from eigencontour_d2.io.formats.writing import DECIMALS, Labelled, Writer
from eigencontour_d2.io.georeference import (
    LONGITUDE_LATITUDE,
    Georeference,
    georeference_of,
    named_crs,
    world_suffixes,
)
from eigencontour_d2.shapes.outlines import Outlines, offsets_of
from eigencontour_d2.shapes.polygons import geometries

IGNORED = "Ignore*"  # QuPath's class for that
CLASS_PROPERTIES = ("classification", "class", "class_name", "classname", "label", "category")
BATCH = 2000  # features


class Features(NamedTuple):
    """One file's polygons, in its own coordinates."""

    shapes: Outlines
    properties: list[dict[str, Any]]
    places: list[str]
    crs: str | None
    image: dict[str, Any]  # its name and size, which our own files state


def _rings(geometry: Any) -> list[tuple[np.ndarray, bool]]:
    """Each with whether it is a hole. There are none in points and lines."""
    if geometry["type"] == "GeometryCollection":
        return [ring for member in geometry["geometries"] for ring in _rings(member)]
    if geometry["type"] not in ("Polygon", "MultiPolygon"):
        return []
    polygons = geometry["coordinates"] if geometry["type"] == "MultiPolygon" else [geometry["coordinates"]]
    parts = [[np.array(ring, np.float64)[:, [0, 1]] for ring in polygon] for polygon in polygons if polygon]
    if len(parts) > 1:  # a part may lie in a larger one's hole, and must be painted after it
        parts.sort(key=lambda part: -np.ptp(part[0], axis=0).prod())
    rings = [(ring, index > 0) for part in parts for index, ring in enumerate(part)]
    if not all(np.isfinite(ring).all() for ring, _ in rings):
        raise ValueError
    opened = [(ring[:-1] if (ring[0] == ring[-1]).all() else ring, is_hole) for ring, is_hole in rings]
    return [(ring, is_hole) for ring, is_hole in opened if len(ring) >= 3]


def _features(file: Path, collector: Collector) -> Features:
    content, name = read_json(file), collector.name_of(file)
    members = content if isinstance(content, dict) else {"features": content}
    features = [members] if members.get("type") == "Feature" else members.get("features")
    if not isinstance(features, list):
        raise InputError("it has no list of `features`")
    shapes, properties, places = [], [], []
    for index, feature in enumerate(features):
        where = f"{name}, features[{index}]"
        try:
            geometry, own = feature["geometry"] or {"type": None}, dict(feature.get("properties") or {})
            rings, plane = _rings(geometry), dict(geometry.get("plane") or {})
        except (KeyError, TypeError, ValueError, IndexError, OverflowError, RecursionError):
            collector.problems.append(f"{where}: it is not a feature whose geometry is rings of x, y numbers")
            continue
        if plane.get("z") or plane.get("t"):
            collector.remark("features lie on a further page, and are passed over", where)
        elif not rings:
            collector.remark("features are points, lines or empty, and are passed over", where)
        else:
            shapes.append(rings)
            properties.append(own)
            places.append(where)
    rings = [ring for shape in shapes for ring in shape]
    outlines = Outlines(
        np.concatenate([np.empty((0, 2)), *(ring for ring, _ in rings)]),
        offsets_of([len(ring) for ring, _ in rings]),
        np.array([is_hole for _, is_hole in rings], bool),
        offsets_of(list(map(len, shapes))),
    )
    crs, image = members.get("crs"), members.get("image")
    if isinstance(crs, dict) and isinstance(crs.get("properties"), dict):
        crs = crs["properties"].get("name")
    return Features(
        outlines, properties, places, crs and named_crs(crs), image if isinstance(image, dict) else {}
    )


def _class_property(files: Sequence[Features], collector: Collector) -> str | None:
    keys = dict.fromkeys(key for features in files for each in features.properties for key in each)
    if given := collector.listing.reading.class_property:
        if given not in keys and any(features.places for features in files):
            raise InputError(f"{collector.listing.source} has no property {given!r}, but {shown(list(keys))}")
        return given
    by_lower_case = {key.lower(): key for key in keys}
    usual = next(filter(None, map(by_lower_case.get, CLASS_PROPERTIES)), None)
    for key in [] if usual or "objectType" in keys else keys:
        collector.remark("properties might name the classes; --class-property chooses one", key)
    return usual


def _class_name(value: Any) -> str | None:
    if isinstance(value, dict):  # QuPath's classification; a derived class has several `names`
        names = value.get("names")
        value = ": ".join(map(str, names)) if isinstance(names, list) else value.get("name")
    name = str(id_key(value) if isinstance(value, float) else "" if value is None else value).strip()
    return None if name == IGNORED else name or UNNAMED


def _touching(shapes: Outlines, size: tuple[int, int]) -> np.ndarray:
    boxes = shapes.boxes()
    return ((boxes[:, 2:] > 0) & (boxes[:, :2] < size[::-1])).all(axis=1)


def _on_map(features: Features, place: Georeference, size: tuple[int, int]) -> Outlines | None:
    """In the image's pixels, if their bounds meet it. Without a `crs`, they may be degrees or its own."""
    shapes = features.shapes
    may_be_degrees = place.crs and (np.abs(shapes.vertices) <= (180, 90)).all()
    for crs in [features.crs] if features.crs else [LONGITUDE_LATITUDE, None] if may_be_degrees else [None]:
        vertices = place.to_pixels(shapes.vertices, crs)
        if len(vertices) == 0 or ((vertices.max(axis=0) > 0) & (vertices.min(axis=0) < size[::-1])).all():
            return shapes.with_vertices(vertices.round(6))  # so that a pixel's corner stays one
    return None


def _seem_pixels(features: Features) -> bool:
    boxes = features.shapes.boxes()
    return not features.crs and (len(boxes) == 0 or np.median((boxes[:, 2:] - boxes[:, :2]).max(axis=1)) >= 1)


def _in_pixels(features: Features, image: Path, size: tuple[int, int]) -> Outlines:
    is_qupaths = not features.crs and any("objectType" in each for each in features.properties)
    place = None if is_qupaths else georeference_of(image)
    if place and (shapes := _on_map(features, place, size)) is not None:
        return shapes
    if _seem_pixels(features) and (len(features.shapes) == 0 or _touching(features.shapes, size).any()):
        return features.shapes
    cause = (
        "are all outside it; is its `crs` right?" if place else "are not its pixels, and it lies on no map"
    )
    raise InputError(f"its image is {image.name}, but its coordinates {cause}")


def _views(
    file: Path, features: Features, listing: Listing, is_alone: bool
) -> list[tuple[Path, Any, Outlines]]:
    """The images that a file labels, each with its size and the shapes in its pixels."""
    image = listing.pairing.image_for(file, file.stem)
    if image is None and is_alone and len(listing.images) == 1:
        (image,) = listing.images
    if image:
        return [(image, size := image_size(image), _in_pixels(features, image, size))]
    views = []
    for tile in listing.images if is_alone else []:  # one layer may lie over many
        if place := georeference_of(tile):
            shapes = _on_map(features, place, size := image_size(tile))
            views += [] if shapes is None else [(tile, size, shapes)]
    if not listing.images and _seem_pixels(features):  # it can still be scored against, or converted
        suffix = Path(str(features.image.get("file_name", ""))).suffix
        size = (features.image.get("height", 0), features.image.get("width", 0))
        return [(file.with_name(file.stem + suffix), size, features.shapes)]
    return views


def read(listing: Listing) -> CocoDataset:
    collector, files = Collector(listing), {}
    for file in listing.files(".geojson") + listing.json_files("geojson"):
        with collector.faults_of(file):
            files[file] = _features(file, collector)
    key = _class_property(list(files.values()), collector)
    for file, features in files.items():
        with collector.faults_of(file):
            views = _views(file, features, listing, len(files) == 1)
            is_seen = np.zeros(len(features.places), bool)
            for image, size, shapes in views:
                image_id = collector.add_image(image, size, file, listing.split_of(image) or None)
                rows = np.flatnonzero(_touching(shapes, size)) if all(size) else np.arange(len(shapes))
                is_seen[rows] = True
                for row in rows:
                    name = _class_name(features.properties[row].get(key or ""))
                    collector.add(image_id, name, shapes[row : row + 1], features.places[row])
            for row in np.flatnonzero(~is_seen) if views else []:
                collector.remark("features lie outside the images, and are passed over", features.places[row])
            if not views:
                collector.remark(NO_IMAGE, file)
    collector.remark_unlabelled(listing.images if listing.path.is_dir() else [])
    return collector.finished()


def geometry_members(shapes: Outlines) -> list[dict[str, Any]]:
    """Valid, and wound as RFC 7946 asks."""
    import shapely

    return [
        shape.__geo_interface__ for shape in shapely.orient_polygons(np.array(geometries(shapes), object))
    ]


def qupath_properties(kind: str, number: int, class_index: int, name: str, score: float | None) -> Any:
    """`kind` is "annotation", which QuPath lets people edit, or "detection"."""
    return {
        "objectType": kind,
        "name": str(number),
        "classification": {"name": name, "color": class_colour(class_index)},
        "measurements": {"object": number} | ({} if score is None else {"score": round(score, 4)}),
    }


class FormatWriter(Writer):
    can_ignore = True

    def _write(self, labelled: Labelled, stem: str) -> None:
        image, place = labelled.image, georeference_of(labelled.image.path)
        name = self._place_image(labelled, image.split, stem)
        header: dict[str, Any] = {"type": "FeatureCollection"}
        vertices = labelled.shapes.vertices.round(DECIMALS)
        if place and image.path:
            for suffix in world_suffixes(image.path):
                shutil.copyfile(image.path.with_suffix(suffix), self._new_file(image.split, stem + suffix))
            authority = place.crs and place.crs.to_authority()
            vertices = place.to_map(vertices, None if authority else LONGITUDE_LATITUDE)
            if authority and ":".join(authority) != LONGITUDE_LATITUDE:
                header["crs"] = {
                    "type": "name",
                    "properties": {"name": "urn:ogc:def:crs:{}::{}".format(*authority)},
                }
        header["image"] = {"file_name": name, "width": image.width, "height": image.height}
        shapes = labelled.shapes.with_vertices(vertices)
        with json_list_writer(self._new_file(image.split, f"{stem}.geojson"), header, "features") as extend:
            for start in range(0, len(shapes), BATCH):
                members = enumerate(geometry_members(shapes[start : start + BATCH]), start)
                extend([self._feature(labelled, row, geometry, place is None) for row, geometry in members])

    def _feature(self, labelled: Labelled, row: int, geometry: Any, is_in_pixels: bool) -> dict[str, Any]:
        number, class_index = int(labelled.numbers[row]), labelled.classes[row]
        name = IGNORED if labelled.is_ignored[row] else self.class_names[class_index]
        score = None if labelled.scores is None else float(labelled.scores[row])
        properties = qupath_properties("annotation", number, class_index, name, score)
        if not is_in_pixels:  # a GIS shows only flat properties as columns
            properties = {"class": name, **properties["measurements"]}
        return {"type": "Feature", "geometry": geometry, "properties": properties}
