import base64
import contextlib
import json

import numpy as np
import pytest
import rasterio
import shapely
from hypothesis import given
from hypothesis import strategies as st
from label_folders import HEIGHT, WIDTH, block, corners, files_of, masks_of, names_of, save
from rasterio.warp import transform_geom

from eigencontour_d2 import InputError, check_dataset, convert, read_dataset
from eigencontour_d2.io.formats.table import inspect_dataset
from eigencontour_d2.io.image_files import load_picture
from eigencontour_d2.io.images import read_image

RING = block(5, 5, 30, 30) ^ block(10, 10, 20, 20)
UTM, GRID = "EPSG:32633", rasterio.Affine(0.5, 0, 500_000, 0, -0.5, 5_000_000)


def shape(label, points, kind="polygon", **others):
    return {"label": label, "points": points, "shape_type": kind, "group_id": None, **others}


def labelme(shapes, image="a.png", **others):
    return {"shapes": shapes, "imagePath": image, "imageHeight": HEIGHT, "imageWidth": WIDTH, **others}


def in_base_64(path):
    text = base64.b64encode(path.read_bytes()).decode()
    path.unlink()
    return text


def test_every_kind_of_labelme_shape(tmp_path):
    patch = in_base_64(save(tmp_path / "patch.png", RING[5:30, 5:30].astype(np.uint8)))
    shapes = [
        shape("dog", corners(1, 1, 5, 5), group_id=0),
        shape("cat", [[30, 20], [10, 8]], "rectangle", group_id=0),
        shape("dog", corners(9, 1, 12, 5), group_id=0),
        shape("ring", [[5, 5], [29, 29]], "mask", mask=patch),
        shape("ball", [[40, 20], [46, 28]], "circle"),
        shape("nose", [[3, 3]], "point"),
        shape("__ignore__", corners(50, 30, 60, 40)),
    ]
    save(tmp_path / "a.png")
    for path in (save(tmp_path / "a.json", labelme(shapes)), tmp_path):
        dataset = read_dataset(path)
        masks = masks_of(dataset)
        assert names_of(dataset)[:4] == ["dog", "cat", "ring", "ball"] and "shapes[5]" in dataset.notes[0]
        assert np.array_equal(masks[:3], [block(1, 1, 5, 5) | block(9, 1, 12, 5), block(10, 8, 30, 20), RING])
        assert masks[3].sum() == pytest.approx(np.pi * 100, rel=0.02)
        assert dataset.crowd[4:].all() and names_of(dataset)[4:] == dataset.class_names


@pytest.mark.parametrize(
    ("named", "actual"),
    [
        ("..\\images\\a.png", "images/a.png"),
        ("C:\\Users\\me\\A.PNG", "images/a.png"),
        ("renamed.png", "labels/a.jpg"),
        ("../images/other.png", "images/other.png"),
    ],
)
def test_labelme_finds_its_image(tmp_path, named, actual):
    save(tmp_path / actual)
    save(tmp_path / "labels/a.json", labelme([shape("cat", corners(1, 1, 5, 5))], named))
    assert files_of(read_dataset(tmp_path)) == [actual]


def test_an_embedded_image_serves_when_the_file_is_gone(tmp_path):
    pixels = read_image(save(tmp_path / "a.png"))
    content = labelme([shape("cat", corners(1, 1, 5, 5))], imageData=in_base_64(tmp_path / "a.png"))
    save(tmp_path / "in/a.json", content | {"imageHeight": None})
    assert np.array_equal(load_picture(read_dataset(tmp_path / "in", tmp_path).images[0]).whole(), pixels)
    convert(tmp_path / "in", tmp_path / "out", "yolo")
    assert np.array_equal(read_image(tmp_path / "out/images/train/a.png"), pixels)


def test_check_lists_labelmes_faults(tmp_path):
    for name in "abc":
        save(tmp_path / f"{name}.png")
    shapes = [shape("a", corners(1, 1, 5, 5)), shape("", [[1, 1]]), shape("a", [1, 2, 3])]
    save(tmp_path / "a.json", labelme([*shapes, shape("a", [[1, 1], [5, 5]], "mask", mask="?")]))
    save(tmp_path / "b.json", "")
    report = check_dataset(tmp_path).report
    starts = [
        "a.json, shapes[1]: it has no",
        "a.json, shapes[2]: its `points`",
        "a.json, shapes[3]: its mask",
    ]
    assert all(map(str.startswith, report["problems"], starts)) and "b.json" in report["problems"][3]
    assert "passed over: c.png" in report["notes"][0]


def feature(rings, **properties):
    geometry = {"type": "Polygon", "coordinates": [[*ring, ring[0]] for ring in rings]}
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def ring_on_map(crs, **properties):
    rings = [
        [GRID @ tuple(point) for point in ring] for ring in (corners(5, 5, 30, 30), corners(10, 10, 20, 20))
    ]
    on_map = feature(rings, **properties)
    return on_map | {"geometry": transform_geom(UTM, crs, on_map["geometry"])}


def save_map(path, grid=GRID):
    layout = {"height": HEIGHT, "width": WIDTH, "count": 1, "dtype": "uint16"}
    with rasterio.open(path, "w", crs=UTM, transform=grid, **layout) as raster:
        raster.write(np.arange(HEIGHT * WIDTH, dtype=np.uint16).reshape(1, HEIGHT, WIDTH))


def collection(features, crs=None):
    named = {"crs": {"type": "name", "properties": {"name": crs}}} if crs else {}
    return {"type": "FeatureCollection", "features": features, **named}


def test_qupaths_features_are_pixels_even_on_a_map(tmp_path):
    save_map(tmp_path / "slide.ome.tif")
    rings = [corners(5, 5, 30, 30), corners(10, 10, 20, 20)]
    derived = feature(rings, objectType="annotation", classification={"names": ["Tumor", "Positive"]})
    # The island comes first, though it lies in the other part's hole.
    parts = [feature(each)["geometry"]["coordinates"] for each in ([corners(12, 12, 15, 15)], rings)]
    nested = derived | {"geometry": {"type": "MultiPolygon", "coordinates": parts}, "properties": {}}
    point = derived | {"geometry": {"type": "Point", "coordinates": [1, 1]}}
    ignored = feature([corners(40, 0, 50, 9)], classification={"name": "Ignore*"})
    dataset = read_dataset(save(tmp_path / "slide.geojson", [derived, nested, point, ignored]))
    assert names_of(dataset)[:2] == ["Tumor: Positive", "object"] and dataset.usable.sum() == 2
    assert np.array_equal(masks_of(dataset)[:2], [RING, RING | block(12, 12, 15, 15)])


@pytest.mark.parametrize(
    ("crs", "named"),
    [
        (UTM, "urn:ogc:def:crs:EPSG::32633"),
        (UTM, None),
        ("EPSG:4326", None),
        ("EPSG:4326", "urn:ogc:def:crs:OGC:1.3:CRS84"),
        ("EPSG:3857", "EPSG:3857"),
    ],
)
def test_map_coordinates_reach_the_right_pixels_and_come_back(tmp_path, crs, named):
    save_map(tmp_path / "ortho.tif")
    path = save(tmp_path / "ponds.geojson", collection([ring_on_map(crs, kind=3.0)], named))
    assert "--class-property chooses one: kind" in read_dataset(path).notes[0]
    dataset = read_dataset(path, class_property="kind")
    assert names_of(dataset) == ["3"] and np.array_equal(masks_of(dataset), [RING])
    convert(path, tmp_path / "out", "geojson", class_property="kind")
    written = json.loads((tmp_path / "out/ortho.geojson").read_text())
    (polygon,) = (shapely.geometry.shape(each["geometry"]) for each in written["features"])
    assert written["crs"]["properties"]["name"].endswith("EPSG::32633") and polygon.exterior.is_ccw
    assert polygon.equals(shapely.geometry.shape(ring_on_map(UTM)["geometry"]))
    assert names_of(read_dataset(tmp_path / "out")) == ["3"]


def test_one_layer_over_several_tiles(tmp_path):
    for name, x in (("west", -45), ("east", 15), ("far", 900)):
        save_map(tmp_path / f"{name}.tif", GRID @ rasterio.Affine.translation(x, 0))
    dataset = read_dataset(save(tmp_path / "ponds.json", collection([ring_on_map("EPSG:4326")])))
    assert files_of(dataset) == ["east.tif", "west.tif"]
    assert np.array_equal(np.hstack(masks_of(dataset)[::-1])[:, 45:105], RING)


def test_a_world_file_places_a_photo(tmp_path):
    save(tmp_path / "a.png")
    save(tmp_path / "a.pgw", "0.5\n0\n0\n-0.5\n500000.25\n4999999.75\n")
    assert np.array_equal(masks_of(read_dataset(save(tmp_path / "a.geojson", ring_on_map(UTM)))), [RING])
    convert(tmp_path / "a.geojson", tmp_path / "out", "geojson")
    assert np.array_equal(masks_of(read_dataset(tmp_path / "out")), [RING])


@pytest.mark.parametrize(
    ("is_map", "content", "options", "cause"),
    [
        (False, collection([ring_on_map("EPSG:4326")]), {}, "lies on no map"),
        (False, collection([ring_on_map(UTM)]), {}, "lies on no map"),
        (True, collection([ring_on_map("EPSG:3857")]), {}, "is its `crs` right"),
        (True, collection([feature([corners(10, 10, 10.001, 10.001)])]), {}, "is its `crs` right"),
        (True, collection([ring_on_map(UTM)], "a/file.prj"), {}, "no EPSG code"),
        (True, collection([ring_on_map(UTM)], "EPSG:1"), {}, "cannot be taken from EPSG:1"),
        (True, collection([ring_on_map(UTM, kind="a")]), {"class_property": "type"}, r"but \['kind'\]"),
        (False, collection([feature([[[1, 1], [5, None], [5, 5]]])]), {}, r"a.geojson, features\[0\]"),
    ],
)
def test_geojson_refusals(tmp_path, is_map, content, options, cause):
    (save_map if is_map else save)(tmp_path / "a.tif")
    with pytest.raises(InputError, match=cause):
        read_dataset(save(tmp_path / "a.geojson", content), **options)


def places(content, path=()):
    yield path
    members = (
        content.items() if isinstance(content, dict) else enumerate(content) if type(content) is list else []
    )
    for key, value in members:
        yield from places(value, (*path, key))


SOUND = {
    "a.json": labelme(
        [shape("a", corners(1, 1, 9, 9), group_id=1), shape("a", [[20, 20], [25, 25]], "circle")]
    ),
    "a.geojson": collection([feature([corners(1, 1, 9, 9)], classification={"name": "a"})]) | {"crs": None},
}
ODD_VALUES = [None, True, -1, 1e300, 10**400, "", "7", "mask", "\0", [], [[]], [1, 2], {}, {"name": []}]


@pytest.mark.parametrize("name", SOUND)
def test_any_one_wrong_value_is_read_or_explained(tmp_path, name):
    save(tmp_path / "a.png")

    @given(st.sampled_from(list(places(SOUND[name]))[1:]), st.sampled_from(ODD_VALUES))
    def check(path, value):
        content = holder = json.loads(json.dumps(SOUND[name]))
        for key in path[:-1]:
            holder = holder[key]
        holder[path[-1]] = value
        with contextlib.suppress(InputError):
            assert np.isfinite(inspect_dataset(save(tmp_path / name, content)).outlines.boxes()).all()

    check()
