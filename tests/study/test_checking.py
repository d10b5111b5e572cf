import json

import numpy as np
import pytest
from PIL import Image
from shape_sets import blobs, coco_content, rectangle, write_coco

from eigencontour_d2.io.formats.coco import coco_from_content
from eigencontour_d2.io.formats.results import detections_from
from eigencontour_d2.metrics.average_precision import score_detections
from eigencontour_d2.shapes.fitting import fit_detector_code
from eigencontour_d2.shapes.rle import bitmap_to_rle, polygons_to_rles
from eigencontour_d2.study import ceilings
from eigencontour_d2.study.ceilings import measure_ceilings
from eigencontour_d2.study.protocols import Specimens

BOX = [rectangle(10, 10, 90, 90)]


def specimens_of(classes):
    return Specimens.of(coco_from_content(coco_content(classes), "set"), code="default")


def test_the_ceiling_is_the_ap_of_the_detectors_own_code():
    specimens = specimens_of({"rough": blobs(60, roughness=0.3), "plain": blobs(15, 1, [2])})
    report = measure_ceilings(specimens).report
    assert report["suggested_dim"] == fit_detector_code(specimens.outlines).dim
    code = fit_detector_code(specimens.outlines, 8)
    polygons = code.decode(*code.encode(specimens.outlines))
    ious, masks = specimens.scores(polygons)[3], polygons_to_rles(polygons, 200, 200)
    results = [
        {"image_id": index, "category_id": 1 + (index >= 60), "segmentation": mask, "score": float(iou)}
        for index, (mask, iou) in enumerate(zip(masks, ious, strict=True))
    ]
    scores, at = (
        score_detections(specimens.dataset, detections_from(results, specimens.dataset)),
        report["dims"].index(8),
    )
    assert report["ap_ceiling"][at] == pytest.approx(scores["AP"])
    assert report["per_class"]["rough"]["ap_ceiling"][at] == pytest.approx(scores["per_class"]["rough"]["AP"])
    assert report["iou"][at] == pytest.approx(ious.mean(), abs=1e-4)


def test_split_and_holed_are_judged_on_the_mask():
    ring, speckled = np.zeros((2, 200, 200), bool)
    ring[20:80, 20:80] = speckled[20:80, 20:80] = True
    ring[30:70, 30:70] = speckled[40:42, 40:42] = False
    speckled[90, 90] = True
    keyhole = [[0, 0, 90, 0, 90, 90, 0, 90, 0, 0, 20, 20, 20, 70, 70, 70, 70, 20, 20, 20]]
    found = measure_ceilings(
        specimens_of(
            {
                "whole": [BOX, [*BOX, rectangle(50, 50, 120, 90)], bitmap_to_rle(speckled)],
                "split": [[*BOX, rectangle(150, 10, 190, 90)]],
                "holed": [bitmap_to_rle(ring), keyhole],
            }
        )
    )
    shares = {name: (row["split"], row["holed"]) for name, row in found.report["per_class"].items()}
    assert shares == {"whole": (0, 0), "split": (1, 0), "holed": (0, 1)}
    assert found.report["split_or_holed"] == found.report["far_from_star"] == 0.5
    assert found.report["map_side"] >= 32 and found.report["chosen_iou"] > 0.97 > found.report["iou"][-1]
    assert set(found.worst.names[:3]) == {"split", "holed"}


def test_a_sample_keeps_rare_classes_and_true_shares(monkeypatch):
    monkeypatch.setattr(ceilings, "MAX_SCORED", 50)
    report = measure_ceilings(
        specimens_of({"common": [BOX] * 490, "rare": [[*BOX, rectangle(150, 10, 190, 90)]] * 10})
    ).report
    assert (report["scored"], report["split"]) == (59, pytest.approx(0.02))


def test_a_sound_file_is_counted_and_nothing_is_written(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    content = coco_content({"a": [BOX, BOX, BOX, []], "unused": []})
    content["annotations"][0] |= {"iscrowd": 1, "image_id": 1}
    status, output, _ = cli("check", write_coco(tmp_path / "set.json", content), "--json")
    report = json.loads(output)
    counts = {"images": 4, "instances": 4, "categories": 2, "shapes": 2, "crowds": 1, "without_mask": 1}
    assert status == 0 and report.items() >= (counts | {"empty_images": 1, "problems": []}).items()
    assert "no usable mask" in report["notes"][0] and "'unused'" in report["notes"][2]
    assert "--crowds-as-objects" in report["notes"][1]
    assert [path.name for path in tmp_path.iterdir()] == ["set.json"]


def test_all_problems_are_listed_at_once_and_the_rest_is_measured(cli, tmp_path):
    content = coco_content({"a\x1b[2J": [BOX, BOX, [[0, 0, 5, None, 9, 9]], BOX]})
    content["annotations"][1]["category_id"] = 9
    path = write_coco(tmp_path / "set.json", content)
    for name, side in (("0.png", 200), ("1.png", 200), ("2.png", 64)):
        Image.new("L", (side, side)).save(tmp_path / name)
    status, output, error = cli("check", path, "--images", tmp_path, "--json")
    report = json.loads(output)
    assert status == 2 and report["ceilings"]["scored"] == 2 and "(and 3 more)" in error
    for problem, cause in zip(report["problems"], ["category_id 9", "NaN", "64 x 64", "3.png"], strict=True):
        assert cause in problem
    status, text, _ = cli("check", path, "--images", tmp_path, "-o", tmp_path / "worst.png")
    assert status == 2 and all(problem in text for problem in report["problems"])
    assert "Suggested M: 4" in text and "\x1b" not in text
    assert np.array(Image.open(tmp_path / "worst.png")).std() > 5


@pytest.mark.parametrize(
    ("shapes", "status", "message"),
    [([], 0, "no shapes"), ([[]], 2, "boxes only"), ([[[1, 1, 5, 5, 9, 9]]], 0, "no shapes with any area")],
)
def test_files_with_nothing_to_measure(cli, tmp_path, shapes, status, message):
    path = write_coco(tmp_path / "set.json", coco_content({"a": shapes}))
    found_status, text, _ = cli("check", path, "-o", tmp_path / "worst.png")
    assert found_status == status and message in text and not (tmp_path / "worst.png").exists()


def test_a_shape_past_the_limits_is_listed_and_not_rasterised(cli, tmp_path):
    content = coco_content({"a": [BOX, [rectangle(0, 0, 900_000, 900_000)]]}, side=0)
    status, output, _ = cli("check", write_coco(tmp_path / "set.json", content), "--json")
    assert status == 2 and json.loads(output)["ceilings"]["scored"] == 1


def test_the_picture_cannot_replace_the_labels(cli, tmp_path):
    path = write_coco(tmp_path / "set.json", coco_content({"a": [BOX]}))
    status, _, error = cli("check", path, "-o", path)
    assert status == 2 and "must end in" in error
