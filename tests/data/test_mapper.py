import json

import numpy as np
import pytest
import torch
from blobs import disc_labels, picture_of
from detectron2.data import DatasetCatalog, DatasetFromList, MapDataset
from detectron2.data import transforms as T
from detectron2.data.datasets import load_coco_json
from references import iou, square

from eigencontour_d2 import ContourMapper, Outlines, fit_code, polygons_to_rles, read_coco
from eigencontour_d2.data.augmentations import PAD_COLOUR, ColourJitter, RandomStretch, RandomWindow
from eigencontour_d2.data.catalog import register_paths
from eigencontour_d2.io.images import as_picture, write_image
from eigencontour_d2.io.intensity import PixelRule
from eigencontour_d2.shapes.rle import rles_to_bitmaps


def records_of(path):
    register_paths([str(path)])
    return DatasetCatalog.get(str(path))


@pytest.fixture
def painted(tmp_path, clean):
    """`clean`, with one mask as RLE, and with its objects painted white on black."""
    for image in clean["images"]:
        pixels = np.zeros((40, 60, 3), np.uint8)
        for x, y, side, _ in (
            entry["bbox"] for entry in clean["annotations"] if entry["image_id"] == image["id"]
        ):
            pixels[y : y + side, x : x + side] = 255
        write_image(tmp_path / image["file_name"], pixels)
    clean["annotations"][1]["segmentation"] = Outlines.from_segmentations([square(30, 10, 20)]).rle(0, 40, 60)
    return clean


@pytest.mark.parametrize(
    "augmentations",
    [
        [RandomWindow((100, 200), 999, 320), T.RandomFlip(1.0)],
        [T.ResizeShortestEdge(150), T.RandomRotation(30), ColourJitter(0.05)],
        [T.CropTransform(10, 0, 35, 40), T.Resize((160, 140))],
    ],
)
@pytest.mark.parametrize("is_stock_record", [False, True])
def test_coefficients_describe_the_augmented_pixels(tmp_path, write, painted, augmentations, is_stock_record):
    np.random.seed(0)
    path = write(painted)
    record = load_coco_json(path, tmp_path)[0] if is_stock_record else records_of(path)[0]
    code = fit_code(read_coco(path).outlines, 90)
    inputs = ContourMapper(augmentations=augmentations, code=code)(record)
    found, size = inputs["instances"], inputs["instances"].image_size
    polygons = code.decode(
        *(found.get(name).numpy() for name in ("gt_outline_boxes", "gt_centres", "gt_coefficients"))
    )
    assert len(found) == 2 and torch.equal(found.gt_boxes.tensor, found.gt_outline_boxes)
    assert (
        iou(
            rles_to_bitmaps(polygons_to_rles(polygons, *size), *size).any(axis=0),
            inputs["image"][0].numpy() > 135,
        )
        > 0.93
    )


def test_crowds_and_objects_without_masks_are_ignored(write, painted):
    painted["annotations"][0]["segmentation"] = []
    painted["annotations"][1]["iscrowd"] = 1
    record = records_of(write(painted))[0]
    inputs = ContourMapper(hide_unlabelled=True, polygon_masks=True)(record)
    assert len(inputs["instances"]) == len(inputs["instances"].gt_masks) == 0
    assert inputs["ignored_boxes"].tolist() == [[5, 5, 15, 15], [30, 10, 50, 30]]
    assert inputs["image"][:, 10, 10].tolist() == list(PAD_COLOUR) and inputs["image"][0, 20, 40] == 255


def test_an_image_with_no_objects_is_kept(write, painted):
    inputs = ContourMapper(code=fit_code(Outlines.from_segmentations([square(0, 0, 5)]), 4))(
        records_of(write(painted))[2]
    )
    assert inputs["instances"].gt_coefficients.shape == (0, 4)


def test_augmentations_leave_the_cache_and_the_record_alone(write, painted):
    record = records_of(write(painted))[0]
    mapper = ContourMapper(augmentations=[T.RandomFlip(1.0)], cache_megabytes=1)
    before = json.dumps(record["annotations"])
    first, second = mapper(record), mapper(record)
    assert torch.equal(first["image"], second["image"]) and json.dumps(record["annotations"]) == before
    assert second["instances"].gt_boxes.tensor.tolist() == [[45, 5, 55, 15], [10, 10, 30, 30]]


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers(scenes, start):
    records = records_of(scenes / "val.json")
    mapper = ContourMapper(code=fit_code(read_coco(scenes / "val.json").outlines))
    dataset = MapDataset(DatasetFromList(records), mapper)
    loader = torch.utils.data.DataLoader(
        dataset, None, num_workers=1, multiprocessing_context=start, collate_fn=dict
    )
    for record, inputs in zip(records, loader, strict=True):
        assert torch.allclose(
            inputs["instances"].gt_coefficients, mapper(record)["instances"].gt_coefficients, atol=1e-5
        )


def test_training_shows_some_images_as_their_deep_originals():
    np.random.seed(0)
    rule, image = PixelRule(levels=(5, 100)), picture_of(disc_labels(0))[..., None].repeat(3, axis=2)
    deep = as_picture(13 * image.astype(np.uint16) + 400, rule).whole().astype(int)
    shown = [RandomStretch(rule).get_transform(image).apply_image(image) for _ in range(100)]
    changed = [each for each in shown if not np.array_equal(each, image)]
    assert 10 < len(changed) < 30 and np.abs(changed[0] - deep).max() <= 2


def test_some_windows_show_the_padding_that_prediction_adds():
    np.random.seed(0)
    image, window = np.zeros((200, 300, 3), np.uint8), RandomWindow((200, 200), 999, 96)
    windows = np.array([window.get_transform(image, None).apply_image(image) for _ in range(200)])
    is_padding = (windows == PAD_COLOUR).all(axis=3)
    assert 0.05 < is_padding[:, 48, -1].mean() < 0.3 and 0.05 < is_padding[:, -1, 48].mean() < 0.3
    assert not is_padding[:, :64, :64].any()
