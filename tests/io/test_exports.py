"""Label files as tools export them."""

import json
import os
import subprocess
import sys

import pytest
from blobs import coco_of, disc_labels

from eigencontour_d2 import InputError, evaluate, read_dataset


def as_results(content, **more):
    return [entry | {"score": 1, **more} for entry in content["annotations"]]


def test_brush_masks_that_are_all_crowds(clean, write, cli):
    for entry in clean["annotations"]:
        entry["iscrowd"] = 1
    status, _, errors = cli("check", write(clean))
    assert status == 2 and "iscrowd" in errors and "--crowds-as-objects" in errors
    assert cli("check", write(clean), "--crowds-as-objects")[0] == 0
    assert evaluate(write(clean), write(as_results(clean)), crowds_as_objects=True)["AP"] == 100


@pytest.mark.parametrize("folder", ["", "images/"])
def test_names_that_are_addresses(tmp_path, write, folder):
    addresses = {
        "a.png": "/data/local-files/?d=a.png",
        "b c.png": "/data/local-files/?d=set/b%20c.png",
        "d.png": "/data/local-files/?d=set%5Cd.png",
        "叶.png": "/data/upload/1/0a1b2c3d-%E5%8F%B6.png",
        "e.png": f"https://example.org/bucket/{folder}e.png?signature=1/2",
        "50%20.png": "50%20.png",
    }
    content = coco_of(tmp_path, {folder + name: disc_labels(0, 1) for name in addresses})
    for image in content["images"]:
        image["file_name"] = addresses[image["file_name"].removeprefix(folder)]
    assert [image.path.name for image in read_dataset(write(content), tmp_path).images] == list(addresses)


def test_another_text_encoding(clean, write):
    clean["categories"][1]["name"] = "pépin"
    with pytest.raises(InputError, match="save it as UTF-8"):
        read_dataset(write(clean, "cp1252"))


def test_a_console_that_lacks_a_names_letters(clean, write):
    words = [sys.executable, "-m", "eigencontour_d2", "check", write(clean)]
    output = subprocess.check_output(words, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert "dög \\u72ac" in output.decode("cp1252")


def test_a_class_that_the_ground_truth_lacks_is_named(clean, write, cli):
    results = as_results(clean, category_name="cat")
    results[1]["category_name"] = "wolf"
    status, _, errors = cli("evaluate", write(clean), write(results))
    assert status == 0 and "wolf" in errors


def test_lvis_counts_only_what_was_checked(clean, write):
    results = as_results(clean, score=0.5)
    dog = results[1] | {"score": 0.9}
    for image in clean["images"]:
        image |= {"neg_category_ids": [], "not_exhaustive_category_ids": []}
    assert evaluate(write(clean), write([*results, dog | {"image_id": 2}]))["AP"] == 100
    clean["images"][1]["neg_category_ids"] = [2]
    assert evaluate(write(clean), write([*results, dog | {"image_id": 2}]))["AP"] == 75
    stray = dog | {"segmentation": results[0]["segmentation"]}
    assert evaluate(write(clean), write([*results, stray]))["AP"] == 75
    clean["images"][0]["not_exhaustive_category_ids"] = [2]
    assert evaluate(write(clean), write([*results, stray]))["AP"] == 100


def test_results_are_matched_by_their_names(clean, write):
    classes = {entry["id"]: entry["name"] for entry in clean["categories"]}
    results = [
        entry
        | {"file_name": f"photos\\{entry['image_id']}.png", "category_name": classes[entry["category_id"]]}
        for entry in as_results(clean)
    ]
    results = [entry | {"image_id": 3, "category_id": 7} for entry in results]
    assert evaluate(write(clean), write([*results, results[0] | {"file_name": "other.png"}]))["AP"] == 100
    for more, message in (
        ([results[0] | {"file_name": "other.png"}], "none of its images"),
        ([*results, results[0] | {"file_name": "twin/1.png"}], "both fit"),
    ):
        with pytest.raises(InputError, match=message):
            evaluate(write(clean), write(more))


@pytest.mark.parametrize("pairs", [4_000_000, 100])
def test_scoring_covers_a_crowded_image(tmp_path, write, monkeypatch, pairs):
    monkeypatch.setattr("eigencontour_d2.metrics.average_precision.MAX_PAIRS", pairs)
    content = coco_of(tmp_path, {"a.png": disc_labels(0, 144, side=384, step=32)})
    results = json.loads(json.dumps(as_results(content)))
    assert evaluate(write(content), write(results + as_results(content, score=0.1)))["AP"] == 100
    assert evaluate(write(content), write(results[:72]))["AP"] == pytest.approx(50.5, abs=0.1)
    assert evaluate(write(content), write(results), max_dets=100)["AP"] < 70
