import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from references import random_polygon, square

from eigencontour_d2 import Outlines, evaluate, read_coco

NAMES = ["AP", "AP50", "AP75", "APs", "APm", "APl"]


@pytest.mark.parametrize(
    ("pair", "expected"),
    [
        ("cocoapi", [31.955, 56.229, 29.893, 58.412, 22.639]),
        ("roboflow", [47.452, 60.702, 55.042, 61.592, 21.309]),
    ],
)
def test_known_scores(real_data, cli, pair, expected):
    folder = real_data("results")
    status, output, _ = cli("evaluate", folder / f"{pair}_gt.json", folder / f"{pair}_results.json", "--json")
    scores = json.loads(output)
    assert status == 0
    assert [scores[name] for name in ("AP", "AP50", "AP75", "AP_F", "AP_boundary")] == pytest.approx(
        expected, abs=0.001
    )


@pytest.mark.parametrize("seed", range(3))
def test_agrees_with_pycocotools(write, seed):
    random = np.random.default_rng(seed)
    annotations, results = [], []
    for index in range(80):
        points = np.reshape(random_polygon(random.integers(10**6), random.uniform(20, 290)), (-1, 2))
        where = {"image_id": int(random.integers(6)), "category_id": int(random.integers(3))}
        annotations.append(
            {**where, "segmentation": [points.ravel().tolist()], "iscrowd": int(index % 9 == 0)}
        )
        for _ in range(random.integers(4)):
            guess = Outlines.from_segmentations([points + random.normal(0, 2, points.shape)])
            results.append(
                {**where, "segmentation": guess.rle(0, 300, 310), "score": round(random.random(), 1)}
            )
    images = [{"id": index, "width": 310, "height": 300} for index in range(7)]
    categories = [{"id": index, "name": f"class {index}"} for index in range(4)]
    truth = write({"images": images, "categories": categories, "annotations": annotations})
    scores = evaluate(truth, write(results))
    for kind, suffix in (("segm", ""), ("bbox", "_box")):
        coco = COCO(write(read_coco(truth).to_coco()))
        found = coco.loadRes(str(write(results)))
        for entry in found.anns.values() if kind == "bbox" else []:
            entry["area"] = entry["bbox"][2] * entry["bbox"][3]
        peer = COCOeval(coco, found, kind)
        peer.evaluate(), peer.accumulate(), peer.summarize()
        assert [scores[name + suffix] for name in NAMES] == pytest.approx(100 * peer.stats[:6], abs=1e-6)
    assert scores["per_class"]["class 3"]["AP"] is None


def perfect(content):
    return [{**entry, "score": 0.9} for entry in content["annotations"]]


def test_annotation_id_0_counts(write, clean):
    clean["annotations"][0]["id"] = 0
    scores = evaluate(write(clean), write(perfect(clean)))
    assert scores["AP"] == scores["AP_F"] == scores["AP_boundary"] == scores["AP_box"] == 100


def test_no_results_score_0(write, clean):
    assert evaluate(write(clean), write([]))["AP_F"] == 0


def test_max_dets(write, clean):
    decoy = {"image_id": 1, "category_id": 1, "segmentation": [square(50, 0, 5)], "score": 1}
    results = write([decoy, *perfect(clean)])
    assert evaluate(write(clean), results)["per_class"]["cat"]["AP"] == pytest.approx(200 / 3)
    assert evaluate(write(clean), results, max_dets=1)["per_class"]["cat"]["AP"] == pytest.approx(
        50 * 51 / 101
    )


def test_an_object_with_no_mask_is_neither_missed_nor_a_false_alarm(write, clean):
    results = perfect(clean)
    results[0]["score"] = 1
    clean["annotations"][0] = {**clean["annotations"][0], "segmentation": []}
    assert evaluate(write(clean), write(results))["AP"] == 100


def test_box_only_results_get_box_scores(write, clean):
    results = [
        {key: value for key, value in entry.items() if key != "segmentation"} for entry in perfect(clean)
    ]
    scores = evaluate(write(clean), write(results))
    assert scores["AP_box"] == 100 and "AP" not in scores


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image_id": 99}, "result 1: its image_id 99 is not an image of"),
        ({"category_id": 99}, "result 1: its category_id 99 is not a category of"),
        ({"score": None}, "result 1: its score None is not a number"),
        (
            {"segmentation": {"size": [2, 2], "counts": "04"}},
            "result 1: its RLE is 2 x 2, but image 1 is 60 x 40",
        ),
        ({"segmentation": {"size": [40, 60], "counts": "04"}}, "result 1: its RLE is damaged"),
        ({"bbox": [1, 2]}, "result 1: its bbox [1, 2] is not four numbers"),
    ],
)
def test_bad_results_get_one_message(write, clean, cli, change, message):
    results = perfect(clean)
    results[1].update(change)
    status, output, errors = cli("evaluate", write(clean), write(results))
    assert (status, output, errors.count("\n")) == (2, "", 1) and message in errors
