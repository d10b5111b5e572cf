"""Scores at a threshold, the kinds of error, and their page."""

import json
from html.parser import HTMLParser

import numpy as np
import pytest
from blobs import BlobPredictor, coco_of, disc_labels
from pycocotools import mask as mask_api
from references import square
from scipy.optimize import linear_sum_assignment

from eigencontour_d2 import InputError, evaluate, predict, read_dataset
from eigencontour_d2.io.formats.results import detections_from, read_results
from eigencontour_d2.metrics import outcomes
from eigencontour_d2.metrics.learning import Learning, Probe
from eigencontour_d2.metrics.review import Review

HOSTILE = '<script>alert("x")</script>&amp;'


def thing(category, x, side=10, y=0, **more):
    return {"image_id": 1, "category_id": category, "segmentation": [square(x, y, side)], **more}


@pytest.fixture
def scene(write):
    """One of each outcome."""
    true = [thing(1, x) for x in (0, 20, 40, 60, 80)] + [thing(1, 100, 20, iscrowd=1)]
    found = [
        thing(1, 0, score=0.9),
        thing(2, 0, score=0.85),  # the same object, under a further class
        thing(1, 1, score=0.8),  # a duplicate
        thing(2, 20, score=0.7),
        thing(1, 45, score=0.6),  # a poor outline
        thing(1, 140, score=0.55),
        thing(1, 105, score=0.52),  # in the crowd
        thing(1, 60, score=0.2),
    ]
    images = [{"id": 1, "file_name": f"{HOSTILE}.png", "width": 160, "height": 20}]
    categories = [{"id": 1, "name": "cat"}, {"id": 2, "name": HOSTILE}]
    return write({"images": images, "categories": categories, "annotations": true}), write(found)


def review_of(truth, results, threshold=None):
    dataset = read_dataset(truth)
    return Review(dataset, read_results(results, dataset), threshold)


def test_each_kind_of_outcome(scene):
    review = review_of(*scene, 0.5)
    kinds = ["RIGHT", "DUPLICATE", "WRONG_CLASS", "POOR_OUTLINE", "FALSE", "IGNORED"]
    assert review.objects.kinds.tolist() == [getattr(outcomes, name) for name in kinds]
    keys = ("count", "true_count", "count_error", "precision", "recall", "F1", "matching_accuracy")
    assert [review.scores[key] for key in keys] == pytest.approx([5, 5, 0, 20, 20, 20, 100 / 9])
    assert [review.scores["per_class"][HOSTILE][key] for key in keys] == [1, 0, None, 0, None, 0, 0]
    assert review.matching_accuracy(0.3) == 100 * 2 / 8
    assert sorted(map(tuple, review.confusions().T)) == [(-1, 0)] * 3 + [(0, -1)] * 3 + [(0, 0), (0, 1)]
    assert min(review.lost_ap.values()) > 0 and review.lost_ap["missed"] == pytest.approx(100 * 20 / 101)


@pytest.mark.parametrize("name", ["cocoapi", "roboflow"])
def test_the_losses_add_up_and_the_outcomes_are_cocos(real_data, name):
    review = review_of(*(real_data(f"results/{name}_{kind}.json") for kind in ("gt", "results")))
    assert sum(review.lost_ap.values()) + review.scores["AP"] == pytest.approx(100)
    assert min(review.lost_ap.values()) > -1e-9
    ranked = outcomes.Outcomes.of(review.dataset, review.detections)
    assert review._ap50(ranked.found, ranked.kinds) == pytest.approx(review.scores["AP50"])


@pytest.mark.parametrize("seed", range(4))
def test_matching_accuracy_is_that_of_the_best_assignment(write, seed):
    random = np.random.default_rng(seed)
    true, found = (
        [
            thing(1, x, 12, y, score=random.uniform(0.6, 1))
            for x, y in random.integers(0, 30, (count, 2)).tolist()
        ]
        for count in (25, 30)
    )
    content = {"images": [{"id": 1, "file_name": "a.png", "width": 50, "height": 50}], "annotations": true}
    review = review_of(write(content | {"categories": [{"id": 1, "name": "a"}]}), write(found), 0.5)
    rles = (
        [mask_api.frPyObjects(each["segmentation"], 50, 50)[0] for each in side] for side in (found, true)
    )
    ious = mask_api.iou(*rles, [0] * len(true))
    for least in (0.1, 0.3, 0.5, 0.7):
        matches = (ious >= least)[linear_sum_assignment(ious >= least, maximize=True)].sum()
        assert review.matching_accuracy(least) == pytest.approx(100 * matches / (55 - matches))


def test_the_threshold_is_the_typed_one_or_the_models_or_the_best(tmp_path, write, cli):
    truth = write(coco_of(tmp_path / "in", {"a.png": disc_labels(0)}))
    predictor = BlobPredictor().with_options(0.33, None, None, False)
    predict(predictor, tmp_path / "in", tmp_path / "out")
    own = tmp_path / "out/results.json"
    assert evaluate(truth, own)["threshold"] == evaluate(truth, predictor)["threshold"] == 0.33
    moved = evaluate(truth, write(json.loads(own.read_text())))
    assert (moved["threshold"], moved["F1"]) == (0.5, 100)
    typed = json.loads(cli("evaluate", truth, own, "--threshold", 0.95, "--json")[1])
    assert (typed["threshold"], typed["precision"], typed["recall"], typed["AP"]) == (0.95, 0, 0, 100)


def test_the_best_threshold_does_not_fill_the_count_with_wrong_finds(write):
    true = [thing(1, 20 * place) for place in range(40)]
    found = [each | {"score": 0.9} for each in true[:30]] + [each | {"score": 0.5} for each in true[30:34]]
    found += [thing(1, 20 * place, y=20, score=0.5 if place < 4 else 0.3) for place in range(14)]
    images = [{"id": 1, "file_name": "a.png", "width": 800, "height": 40}]
    truth = write({"images": images, "categories": [{"id": 1, "name": "a"}], "annotations": true})
    assert evaluate(truth, write(found))["count"] == 38
    hopeless = found[:30] + [thing(1, 20 * place, y=20, score=0.5) for place in range(10)]
    assert evaluate(truth, write(hopeless))["count"] == 30


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_page_is_self_contained_and_names_stay_text(scene, tmp_path):
    evaluate(*scene, threshold=0.5, report=tmp_path / "a.html")
    page = Page(tmp_path / "a.html")
    assert "script" not in page.tags and all(each.startswith("data:") for each in page.addresses)
    assert f"{HOSTILE}.png: 5 true, 5 found, 4 missed, 4 wrong" in page.text
    assert f"wrong class: {HOSTILE}, score 0.70" in page.text
    with pytest.raises(InputError, match=r"must end in \.html"):
        evaluate(*scene, report=scene[0])


def test_pages_for_boxes_for_no_results_and_for_a_crowded_image(tmp_path, write):
    content = coco_of(tmp_path, {"a.png": disc_labels(0, count=250, side=384, step=24, radius=8)})
    truth, boxes = write(content), [{"image_id": 1, "category_id": 1, "score": 0.9, "bbox": [1, 1, 9, 9]}]
    for results in ([], boxes):
        assert evaluate(truth, write(results), report=tmp_path / "a.html")["recall"] == 0
        page = Page(tmp_path / "a.html")
        assert "image" in page.tags and "Its worst part is shown" in page.text


def test_detections_of_a_placeholder_class_are_no_objects(write, clean):
    clean["categories"] = [{"id": 0, "name": "all", "supercategory": "none"}] + [
        category | {"supercategory": "all"} for category in clean["categories"]
    ]
    dataset = read_dataset(write(clean))
    results = [entry | {"score": 0.9} for entry in clean["annotations"]] + [thing(0, 45, score=0.9)]
    review = Review(dataset, detections_from(results, dataset), 0.5)
    assert dataset.placeholder_ids == [0] and review.scores["F1"] == 100 and sum(review.lost_ap.values()) == 0


@pytest.mark.parametrize(
    ("aps", "chosen", "advice"),
    [
        ([10, 15, 19, 22, 24], None, "would probably help"),
        ([50, 56, 57, 57.5, 58], None, "would add little"),
        ([50, 58, 52, 51, 50], 200, "would not help"),
        ([0, 0, 0, 0, 0.2], None, "next to nothing"),
    ],
)
def test_the_advice_on_more_minutes(aps, chosen, advice):
    probes = [Probe(100 * number, ap) for number, ap in enumerate(aps, 1)]
    assert advice in Learning(500, 5, {}, probes, 10, chosen).advice
