import json

import numpy as np
import pytest
import torch
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.evaluation import COCOEvaluator
from detectron2.structures import Boxes, Instances
from references import square
from scipy.io import savemat

from eigencontour_d2 import ContourEvaluator, Outlines, register_coco
from eigencontour_d2.data.builtin import register_builtin_datasets
from eigencontour_d2.data.catalog import get_dataset
from eigencontour_d2.io.formats.sbd import read_sbd
from eigencontour_d2.io.images import write_image
from eigencontour_d2.shapes.rle import rles_to_bitmaps

BLANK = np.zeros((40, 60, 3), np.uint8)


@pytest.fixture
def root(tmp_path, monkeypatch):
    """An empty DETECTRON2_DATASETS. Call `register_builtin_datasets` once it is filled."""
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))

    def forget():
        for name in [name for name in DatasetCatalog if name.startswith(("sbd_", "kins_", "pets/"))]:
            DatasetCatalog.remove(name)
            MetadataCatalog.remove(name)

    forget()
    yield tmp_path
    forget()


def test_sbd_by_name(root):
    labels = np.zeros((40, 60), np.uint8)
    labels[5:15, 10:30] = 1
    write_image(root / "sbd/img/2008_000001.jpg", BLANK)
    (root / "sbd/inst").mkdir()
    savemat(root / "sbd/inst/2008_000001.mat", {"GTinst": {"Categories": [15], "Segmentation": labels}})
    (root / "sbd/val.txt").write_text("2008_000001\r\n")
    register_builtin_datasets()
    (record,) = DatasetCatalog.get("sbd_val")
    (person,) = record["annotations"]
    assert (record["image_id"], person["bbox"]) == ("2008_000001", [10, 5, 30, 15])
    assert MetadataCatalog.get("sbd_val").thing_classes[person["category_id"]] == "person"


def test_real_sbd_files(real_data):
    dataset = read_sbd(real_data("sbd_sample"), "val")
    assert len(dataset.images) == 2 and len(dataset) >= 2 and dataset.usable.all()


@pytest.mark.parametrize("year", ["2019", "2020"])
def test_kins_by_name(root, clean, year):
    amodal, visible = [square(40, 10, 25)], [square(40, 10, 10)]
    masks = {
        "2019": {
            "segmentation": amodal,
            "inmodal_seg": Outlines.from_segmentations([visible]).rle(0, 40, 60),
        },
        "2020": {"a_segm": amodal, "i_segm": visible},
    }
    for image in clean["images"]:
        write_image(root / "kins/training/image_2" / image["file_name"], BLANK)
    clean["annotations"] = [{"id": 1, "image_id": 1, "category_id": 2, **masks[year]}]
    (root / "kins" / {"2019": "instances_train.json", "2020": "update_train_2020.json"}[year]).write_text(
        json.dumps(clean)
    )
    register_builtin_datasets()
    assert get_dataset(f"kins_{year}_amodal_train").outlines.boxes().tolist() == [[40, 10, 60, 35]]
    assert get_dataset(f"kins_{year}_visible_train").outlines.boxes().tolist() == [[40, 10, 50, 20]]


def test_own_files_by_their_path_below_the_root(root, clean):
    for image in clean["images"]:
        write_image(root / "pets/photos" / image["file_name"], BLANK)
    (root / "pets/annotations").mkdir()
    (root / "pets/annotations/a.json").write_text(json.dumps(clean))
    register_builtin_datasets()
    assert [len(record["annotations"]) for record in DatasetCatalog.get("pets/annotations/a.json")] == [
        2,
        1,
        0,
    ]


@pytest.mark.parametrize("image_ids", [(0, 1, 2), ("a", "b", "c"), (0, "b", "7")])
@pytest.mark.parametrize("evaluator_class", [COCOEvaluator, ContourEvaluator])
def test_perfect_predictions_score_100_on_an_untidy_file(tmp_path, write, clean, evaluator_class, image_ids):
    del clean["info"]
    clean["categories"].insert(0, {"id": 0, "name": "cat"})
    for image, id_ in zip(clean["images"], image_ids, strict=True):
        write_image(tmp_path / image["file_name"], BLANK)
        image["id"] = id_
    for entry in clean["annotations"]:
        entry.update(id=0, area=0, image_id=str(image_ids[entry["image_id"] - 1]))
        del entry["iscrowd"], entry["bbox"]
    name = str(tmp_path)
    register_coco(name, write(clean, "utf-8-sig"))
    evaluator = evaluator_class(name, output_dir=str(tmp_path / "out"))
    evaluator.reset()
    for record in DatasetCatalog.get(name):
        outlines = record["outlines"]
        masks = rles_to_bitmaps([outlines.rle(index, 40, 60) for index in range(len(outlines))], 40, 60)
        found = Instances(
            (40, 60), pred_boxes=Boxes(torch.tensor(outlines.boxes())), pred_masks=torch.tensor(masks)
        )
        found.pred_classes = torch.tensor(
            [entry["category_id"] for entry in record["annotations"]], dtype=torch.int64
        )
        found.scores = torch.ones(len(found))
        evaluator.process([record], [{"instances": found}])
    scores = evaluator.evaluate()
    assert [scores["segm"]["AP"], scores["bbox"]["AP"], scores["segm"]["AP-cat"]] == pytest.approx([100] * 3)
    assert (
        evaluator_class is COCOEvaluator
        or scores["segm"]["AP_F-dög 犬"] == scores["segm"]["AP_boundary"] == 100
    )
