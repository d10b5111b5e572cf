import json
import shutil

import numpy as np
import pytest
import roifile
import shapely
import tifffile
import yaml
from hypothesis import given
from label_folders import HEIGHT, WIDTH, block, files_of, masks_of, names_of, save
from references import random_polygon, seeds

from eigencontour_d2 import InputError, Outlines, convert, evaluate, read_dataset
from eigencontour_d2.shapes.bridges import bridged, bridged_parts, unbridged
from eigencontour_d2.shapes.polygons import geometries, outline_of
from eigencontour_d2.shapes.rle import bitmap_to_rle
from eigencontour_d2.shapes.simplifying import simplified

MASKS = [
    block(5, 5, 30, 30) ^ block(10, 10, 20, 20),
    block(35, 2, 40, 9) | block(45, 2, 60, 20),
    block(12, 12, 16, 16),
]
NAMES = ["=ring", "犬: no", "=ring"]


@pytest.fixture
def source(tmp_path):
    """One image with a ring, a split object, an object in the ring's hole and a crowd; and an empty one."""
    images = [{"id": id_, "file_name": name} for id_, name in enumerate(["in/a b.jpg", "in/empty.png"])]
    for image in images:
        save(tmp_path / "source" / image["file_name"])
    annotations = [
        {"image_id": 0, "category_id": id_, "segmentation": bitmap_to_rle(mask), "iscrowd": index == 3}
        for index, (id_, mask) in enumerate(zip([0, 5, 0, 0], [*MASKS, block(40, 30, 50, 40)], strict=True))
    ]
    categories = [{"id": 0, "name": NAMES[0]}, {"id": 5, "name": NAMES[1]}]
    return save(
        tmp_path / "source/a.json", {"images": images, "annotations": annotations, "categories": categories}
    )


@pytest.mark.parametrize("first", ["coco", "yolo", "labelme", "labels", "geojson"])
@pytest.mark.parametrize("second", ["coco", "yolo", "labelme", "labels", "geojson"])
def test_any_to_any(source, tmp_path, first, second):
    for step, name in enumerate([first, second]):
        output = tmp_path / f"{step}{'.json' * (name == 'coco')}"
        assert convert(source, output, name)["objects"] == 3
        source = output
    dataset = read_dataset(source)
    assert len(dataset.images) == 2 and all(
        (dataset.image_root / name).exists() for name in files_of(dataset)
    )
    assert np.array_equal(masks_of(dataset)[dataset.usable], MASKS) and dataset.outlines.holes.sum() == 1
    assert names_of(dataset)[:3] == (["object"] * 3 if "labels" in (first, second) else NAMES)
    assert dataset.crowd.any() == {first, second}.isdisjoint(["labels", "yolo"])


def test_losses_are_counted(source, tmp_path, cli):
    content = json.loads(source.read_text())
    content["annotations"] += [
        {"image_id": 0, "category_id": 0, "segmentation": bitmap_to_rle(mask)}
        for mask in (block(4, 4, 8, 8), MASKS[2])
    ]
    save(source, content)
    status, printed, messages = cli("convert", source, "-o", tmp_path / "labels", "--to", "labels", "--json")
    assert status == 0 and "as labels, 5 objects lose their class" in messages
    assert json.loads(printed)["losses"] == {
        "crowds and objects without a mask are left out": 1,
        "objects lose pixels where a smaller one overlaps them": 1,
        "objects are hidden or hold no pixel, and are left out": 1,
        "objects lose their class": 5,
    }
    assert (
        "2 objects have holes or several parts"
        in cli("convert", source, "-o", tmp_path / "y", "--to", "yolo")[2]
    )


def test_a_slide_is_painted_in_tiles(source, tmp_path, monkeypatch):
    monkeypatch.setattr("eigencontour_d2.io.formats.label_images.TILE", 16)
    monkeypatch.setattr("eigencontour_d2.io.formats.label_images.MAX_IMAGE_PIXELS", 100)
    assert len(convert(source, tmp_path / "out", "labels")["losses"]) == 2
    labels = tifffile.imread(tmp_path / "out/masks/a b.tif")
    assert np.array_equal([labels == id_ for id_ in (1, 2, 3)], MASKS)


def test_imagej_regions(source, tmp_path):
    convert(source, tmp_path / "out", "imagej")
    rois = roifile.roiread(tmp_path / "out/a b.zip")
    assert [(roi.name, roi.group) for roi in rois] == [("0001-ring", 1), ("0002-犬_no", 2), ("0003-ring", 1)]
    centres = np.meshgrid(np.arange(WIDTH) + 0.5, np.arange(HEIGHT) + 0.5)
    for roi, mask in zip(rois, MASKS, strict=True):
        insides = [
            shapely.contains_xy(shapely.Polygon(ring), *centres) for ring in roi.coordinates(multi=True)
        ]
        assert np.array_equal(np.sum(insides, axis=0) % 2, mask)


def test_yolo_gets_validation_images_of_its_own_and_results_choose_their_split(scenes, tmp_path):
    convert(scenes / "train.json", tmp_path / "out", "yolo")
    layout = yaml.safe_load((tmp_path / "out/data.yaml").read_text())
    train, val = (
        {path.stem for path in (tmp_path / "out" / layout[key]).iterdir()} for key in ("train", "val")
    )
    assert (len(train), len(val), len(train | val)) == (54, 6, 60)
    truth = read_dataset(scenes / "train.json")
    results = [
        {"file_name": name, "category_name": label, "score": 1, "segmentation": truth.rle(row)}
        for row, label in enumerate(names_of(truth))
        if (name := truth.images[truth.image_index[row]].file_name.rpartition("/")[2])[:-4] in val
    ]
    assert evaluate(tmp_path / "out", save(tmp_path / "results.json", results))["AP"] == pytest.approx(100)


def test_names_cannot_collide_or_leave_the_folder(source, tmp_path):
    content = json.loads(source.read_text())
    content["images"] = [
        {"id": id_, "file_name": name, "width": WIDTH, "height": HEIGHT}
        for id_, name in enumerate(["../../x.png", "C:\\X.jpg", "y/.."])
    ]
    convert(save(tmp_path / "lone/a.json", content), tmp_path / "out", "labelme")
    assert sorted(path.name for path in (tmp_path / "out").glob("*.json")) == [
        "X-2.json",
        "_..json",
        "x.json",
    ]


def test_copies_below_a_data_set_do_not_hide_its_images(scenes, tmp_path):
    shutil.copytree(scenes, tmp_path, dirs_exist_ok=True)
    convert(tmp_path / "val.json", tmp_path / "yolo", "yolo")
    assert read_dataset(tmp_path / "val.json", tmp_path).images[0].path.parent == tmp_path / "images"


def test_nothing_is_written_over(source, tmp_path):
    save(tmp_path / "out/mine.txt", "mine")
    for output, name, cause in (
        (tmp_path / "out", "yolo", "not empty"),
        (source, "coco", "also an input"),
        (save(tmp_path / "drawn.json", {"shapes": [], "imagePath": "a.png"}), "coco", "another kind"),
        (tmp_path / "new", "coco", "must end in .json"),
        (tmp_path / "new", "voc", "choose from coco, yolo"),
    ):
        with pytest.raises(InputError, match=cause):
            convert(source, output, name)
    assert not (tmp_path / "new").exists() and (tmp_path / "out/mine.txt").read_text() == "mine"


def test_a_folder_of_two_kinds_needs_a_word(source, tmp_path, cli):
    convert(source, tmp_path / "both/a", "labelme")
    convert(source, tmp_path / "b", "geojson")
    for path in (tmp_path / "b").glob("*.geojson"):
        path.rename(tmp_path / "both/a" / path.name)
    assert "as labelme and as geojson; choose with --format" in cli("check", tmp_path / "both")[2]
    words = ["--format", "geojson", "--format", "svg", "-k", 2, "--dim", 3]
    assert cli("cluster", tmp_path / "both", "-o", tmp_path / "out", *words)[0] == 0
    assert list((tmp_path / "out").glob("*.svg"))


def random_region(seed):
    first, second, third = (
        shapely.make_valid(
            shapely.Polygon(np.reshape(random_polygon(seed + step), (-1, 2))), method="structure"
        )
        for step in range(3)
    )
    hole = shapely.affinity.scale(second, 0.3, 0.3)
    region = first.difference(hole).union(shapely.affinity.translate(third, 60 * (seed % 4), 0))
    return shapely.affinity.translate(region, 500, 500)


@given(seeds)
def test_bridges_come_apart_again(seed):
    region = random_region(seed)
    (found,) = geometries(unbridged(bridged(bridged_parts(outline_of(region)))))
    assert found.symmetric_difference(region).area < 1e-6 * region.area


@given(seeds)
def test_simplified_shapes_keep_their_pixels_and_their_area(seed):
    region = random_region(seed).buffer(3, 16)
    (found,) = geometries(simple := simplified(outline_of(region), 2000, 2000))
    assert found.intersection(region).area > 0.96 * found.union(region).area
    assert found.area == pytest.approx(region.area, rel=0.01)
    assert len(simple.vertices) < shapely.get_num_coordinates(region)


def test_a_circle_needs_a_dozen_vertices():
    circle = outline_of(shapely.Point(50, 50).buffer(30, 90))
    assert len(simplified(circle, 100, 100).vertices) <= 12
    assert len(simplified(Outlines.from_segmentations([[]]), 9, 9).vertices) == 0
