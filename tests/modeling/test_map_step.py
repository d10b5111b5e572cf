"""Shapes that no star contour holds, from training to every output."""

import csv
import json

import cv2
import numpy as np
import pytest
import shapely
import torch
from detectron2.data import build_detection_test_loader
from detectron2.engine import DefaultPredictor
from detectron2.evaluation import COCOEvaluator, inference_on_dataset
from doc_programs import ROOT, run_blocks
from hypothesis import given
from pycocotools import mask as mask_api
from references import random_polygon, seeds

from eigencontour_d2 import (
    Outlines,
    evaluate,
    export,
    get_config,
    load_predictor,
    predict,
    read_image,
    register_coco,
    train,
)
from eigencontour_d2.io.images import write_image
from eigencontour_d2.modeling.map_geometry import MapOverlaps, map_bounds, map_centres, map_radii
from eigencontour_d2.modeling.suppression import hull_ious, nms_by_class, nms_by_shape
from eigencontour_d2.shapes.maps import covered_cells
from eigencontour_d2.shapes.rays import ray_directions
from eigencontour_d2.shapes.rle import bitmap_to_rle, rles_to_bitmaps

SIDE = 96
TINY = {"MODEL.BACKBONE.BOTTOM_UP": "Darknet", "MODEL.DARKNET.VARIANT": "tiny"}


def ellipse(centre, axes, turn=0.0):
    return (
        cv2.ellipse(np.zeros((SIDE, SIDE), np.uint8), np.int32(centre), np.int32(axes), turn, 0, 360, 1, -1)
        > 0
    )


def scene(random, kind):
    """A ring round a disc, three rods side by side, or two rods that cross: masks and class ids."""
    centre, turn = random.uniform(43, 53, 2), random.choice([45, 135]) + random.uniform(-12, 12)
    if kind == 0:
        radius = random.uniform(26, 38)
        ring = ellipse(centre, (radius, radius)) & ~ellipse(centre, (0.65 * radius, 0.65 * radius))
        return [ring, ellipse(centre, (9, 9))], [1, 2]
    if kind == 1:
        across = 11 * np.array([-np.sin(np.radians(turn)), np.cos(np.radians(turn))])
        return [ellipse(centre + step * across, (38, 3), turn) for step in (-1, 0, 1)], [3] * 3
    return [ellipse(centre, (38, 3), turn + angle) for angle in (0, 90)], [3] * 2


def write_split(folder, name, count, seed):
    random, images, annotations = np.random.default_rng(seed), [], []
    for number in range(count):
        image = random.integers(0, 50, (SIDE, SIDE, 3), np.uint8)
        for mask, category in zip(*scene(random, number % 3), strict=True):
            image[mask] = random.integers(150, 250)
            annotations.append(
                {"image_id": number, "category_id": category, "segmentation": bitmap_to_rle(mask)}
            )
        write_image(folder / f"{name}{number}.png", image)
        images.append({"id": number, "file_name": f"{name}{number}.png"})
    categories = [{"id": id_, "name": text} for id_, text in enumerate(["ring", "disc", "rod"], 1)]
    content = {"images": images, "annotations": annotations, "categories": categories}
    (folder / f"{name}.json").write_text(json.dumps(content))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The data, and in `run` a detector that was given no flag about shapes."""
    folder = tmp_path_factory.mktemp("maps")
    write_split(folder, "train", 90, seed=0)
    write_split(folder, "val", 9, seed=1)
    keys = {"SOLVER.MAX_ITER": 500, "INPUT.MIN_SIZE_TEST": SIDE, "INPUT.WINDOW": SIDE}
    train(
        folder / "train.json",
        folder / "val.json",
        output=folder / "run",
        config="demo",
        seed=0,
        overrides=keys,
    )
    export(folder / "run", folder / "model.onnx")
    return folder


@pytest.mark.parametrize("model", ["run", "model.onnx"])
def test_nested_parallel_and_crossing_objects_all_survive_with_their_areas(folder, model):
    predictor = load_predictor(folder / model)
    truth = json.loads((folder / "val.json").read_text())["annotations"]
    for number in range(9):
        masks = rles_to_bitmaps(
            [each["segmentation"] for each in truth if each["image_id"] == number], SIDE, SIDE
        )
        objects = predictor(folder / f"val{number}.png").objects()
        found = rles_to_bitmaps(objects.rles(), SIDE, SIDE)
        ious = (found[:, None] & masks).sum(axis=(2, 3)) / (found[:, None] | masks).sum(axis=(2, 3))
        assert len(found) == len(masks) and ious.max(axis=0).min() > 0.75
        assert objects.shapes.holes.sum() == (number % 3 == 0) and len(objects.shapes.holes) == len(masks) + (
            number % 3 == 0
        )
        assert np.abs(objects.boxes - objects.shapes.boxes()).max() < 1
        assert objects.polygons.shape == (len(masks), 360, 2) and len(objects.coefficients) == len(masks)
    blank = predictor(np.zeros((50, 70), np.uint8))[:0]
    assert blank.rles() == [] and len(blank.objects()) == 0 and blank.plot().width == 640


def test_onnx_and_detectron2s_own_evaluator_give_the_runs_score(folder):
    expected = load_predictor(folder / "run").scores["AP"]
    assert evaluate(folder / "val.json", load_predictor(folder / "model.onnx"))["AP"] == pytest.approx(
        expected, abs=0.3
    )
    register_coco("maps", folder / "val.json")
    cfg = get_config("demo", {"MODEL.WEIGHTS": folder / "run/model_final.pth"})
    loader, evaluator = (
        build_detection_test_loader(cfg, "maps"),
        COCOEvaluator("maps", output_dir=str(folder / "stock")),
    )
    assert inference_on_dataset(DefaultPredictor(cfg).model, loader, evaluator)["segm"][
        "AP"
    ] == pytest.approx(expected, abs=0.3)


def test_maps_made_in_parts_are_the_same(folder, monkeypatch):
    predictor, paths = load_predictor(folder / "run"), [folder / "val0.png", folder / "val1.png"]
    results = []
    for cells in (1, 10**9):
        monkeypatch.setattr("eigencontour_d2.modeling.map_step.CACHED_CELLS", cells)
        results.append(np.vstack([found.objects().polygons for found in predictor.predict_batch(paths)]))
    assert len(results[0]) == 5 and results[0] == pytest.approx(results[1], abs=0.01)


@pytest.mark.parametrize("tile", [None, 0])
def test_files_keep_the_hole(folder, tmp_path, tile):
    image = read_image(folder / "val0.png")
    write_image(tmp_path / "a.png", image if tile is None else np.pad(image, ((0, 0), (0, 72), (0, 0))))
    predict(
        folder / "model.onnx",
        tmp_path / "a.png",
        tmp_path / "out",
        min_score=0.5,
        tile=tile,
        extras=["csv", "polygons"],
    )
    with (tmp_path / "out/objects.csv").open(newline="") as stream:
        rows = list(csv.DictReader(stream))
    shapes = shapely.from_geojson(next(tmp_path.glob("out/polygons/*")).read_text()).geoms
    ((row, ring),) = [(row, shape) for row, shape in zip(rows, shapes, strict=True) if row["class"] == "ring"]
    true_area = mask_api.area(json.loads((folder / "val.json").read_text())["annotations"][0]["segmentation"])
    assert (
        ring.is_valid
        and len(ring.interiors) == 1
        and ring.area == pytest.approx(float(row["area"]), rel=0.01)
    )
    assert ring.area == pytest.approx(true_area, rel=0.05)


def test_the_documented_client_gets_the_hole(folder, tmp_path):
    for name, source in (("run", "run"), ("model.onnx", "model.onnx"), ("photo.jpg", "val0.png")):
        (tmp_path / name).symlink_to(folder / source)
    run_blocks((ROOT / "docs/prediction.md").read_text(), tmp_path, folder, ["python"])
    labels = cv2.imread(str(tmp_path / "labels.png"), cv2.IMREAD_UNCHANGED)
    masks = rles_to_bitmaps(load_predictor(folder / "run")(folder / "val0.png").objects().rles(), SIDE, SIDE)
    assert ((labels > 0) != masks.any(axis=0)).mean() < 0.01


def test_one_key_gives_star_contours(folder, tmp_path):
    keys = {"SOLVER.MAX_ITER": 3, "MODEL.CONTOURS.MAP_SIDE": 0}
    train(folder / "val.json", output=tmp_path, config="demo", val_fraction=0, overrides=keys)
    found = load_predictor(tmp_path, min_score=0)(folder / "val0.png")
    assert len(found) and np.array_equal(found.shapes.vertices, found.polygons.reshape(-1, 2))


def test_the_mask_head_learns_holes(folder, tmp_path):
    keys = TINY | {"SOLVER.MAX_ITER": 250, "INPUT.MIN_SIZE_TEST": SIDE, "INPUT.WINDOW": SIDE}
    predictor = train(
        folder / "train.json",
        folder / "val.json",
        output=tmp_path,
        config="eigen_rcnn",
        seed=0,
        overrides=keys,
    )
    assert predictor.scores["per_class"]["ring"]["AP75"] > 90  # a filled ring's IoU is 0.58
    assert predictor(folder / "val0.png").objects().shapes.holes.any()


@given(seeds)
def test_measures_of_maps_agree_with_shapely(seed):
    polygons = [np.reshape(random_polygon(seed + step), (-1, 2)) + 9 * step for step in (0, 1)]
    first, second = (shapely.Polygon(points).convex_hull for points in polygons)
    outlines = Outlines.from_segmentations([shapely.get_coordinates(each) for each in (first, second)])
    frames = outlines.boxes() + np.array([-7, -4, 5, 9])
    maps, frames = torch.from_numpy(covered_cells(outlines, frames, 96, 96)), torch.tensor(frames).float()
    iou = MapOverlaps(maps, frames).ious(torch.tensor([0]), torch.tensor([1])).item()
    assert iou == pytest.approx(first.intersection(second).area / first.union(second).area, abs=0.03)
    assert map_bounds(maps, frames).numpy() == pytest.approx(outlines.boxes(), abs=2.5)
    centres, directions = map_centres(maps, frames), torch.tensor(ray_directions(48)).float()
    assert centres[0].tolist() == pytest.approx(first.centroid.coords[0], abs=0.3)
    ends = (
        centres[0] + map_radii(maps, frames, centres, torch.ones(2, 2), directions)[0, :, None] * directions
    )
    assert shapely.distance(first.boundary, shapely.points(ends.numpy())).max() < 1.5


def test_hulls_tell_crossing_and_parallel_rods_from_duplicates():
    rod = torch.tensor([[0.0, 100, 96, -4], [0, 100, 104, 4]])
    crossing, beside = torch.stack([100 - rod[0], rod[1]]), rod + torch.tensor([[-6.0], [6]])
    ious = hull_ious(
        torch.stack([rod, rod + 0.5, crossing, beside]), torch.zeros(3, dtype=int), torch.arange(1, 4)
    )
    assert ious[0] > 0.9 and ious[1] < 0.1 and ious[2] == 0


@given(seeds)
def test_suppression_is_greedy_nms_when_all_shapes_are_alike(seed):
    random = torch.Generator().manual_seed(seed)
    corners, scores = 40 * torch.rand(30, 2, generator=random), torch.rand(30, generator=random)
    boxes, classes = torch.cat([corners, corners + 20], dim=1), torch.arange(30) % 2
    kept = nms_by_shape(boxes, scores, classes, 0.4, lambda first, _: torch.ones_like(first))
    assert kept.tolist() == nms_by_class(boxes, scores, classes, 0.4).tolist()
    assert len(nms_by_shape(boxes, scores, classes, 0.4, lambda first, _: torch.zeros_like(first))) == 30
