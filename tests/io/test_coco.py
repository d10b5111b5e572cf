import copy
import json
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from references import square

from eigencontour_d2 import InputError, Outlines, evaluate, fit_code, read_coco
from eigencontour_d2.io.formats.coco import inspect_coco
from eigencontour_d2.shapes.rle import checked_runs


def meaning(dataset):
    """What training and scoring see."""
    objects = zip(
        dataset.image_index,
        dataset.class_index,
        dataset.usable,
        dataset.outlines.boxes().tolist(),
        strict=True,
    )
    return [image.file_name for image in dataset.images], dataset.class_names, list(objects)


def each(table, **changes):
    def change(content):
        for entry in content[table]:
            entry.update({key: function(entry[key]) for key, function in changes.items()})

    return change


def without(table, *keys):
    return lambda content: [entry.pop(key) for entry in content[table] for key in keys]


def renumber(function):
    def change(content):
        each("images", id=function)(content)
        each("categories", id=function)(content)
        each("annotations", id=function, image_id=function, category_id=function)(content)

    return change


def as_rle(polygons):
    return Outlines.from_segmentations([polygons]).rle(0, 40, 60)


def as_plain_rle(polygons):
    return {"size": [40, 60], "counts": checked_runs(as_rle(polygons)).tolist()}


SAME = {
    "ids from 0": renumber(lambda id_: id_ - 1),
    "ids with gaps": renumber(lambda id_: id_ * 10**20),
    "ids as text": renumber(lambda id_: f"id-{id_}"),
    "ids as floats": renumber(float),
    "'1' against 1": each("annotations", image_id=str, category_id=str),
    "repeated annotation ids": each("annotations", id=lambda _: 7),
    "tables in another order": lambda content: (content["images"].reverse(), content["categories"].reverse()),
    "categories listed many times": lambda content: content["categories"].extend(content["categories"] * 3),
    "placeholder with a class's name": lambda content: content["categories"].insert(
        0, {"id": 0, "name": "cat"}
    ),
    "placeholder as parent": lambda content: (
        content["categories"][0].update(supercategory="pets"),
        content["categories"].insert(0, {"id": 0, "name": "pets", "supercategory": "none"}),
    ),
    "few fields": without("annotations", "id", "area", "bbox", "iscrowd"),
    "no sizes": without("images", "width", "height"),
    "boolean iscrowd": each("annotations", iscrowd=bool),
    "iscrowd as text": each("annotations", iscrowd=lambda _: "False"),
    "sizes as text": each("images", width=str, height=str),
    "coordinates as text": each("annotations", segmentation=lambda parts: [list(map(str, parts[0]))]),
    "wrong box and area": each("annotations", bbox=lambda _: [0, 0, 1, 1], area=lambda _: 0),
    "flat polygon": each("annotations", segmentation=lambda parts: parts[0]),
    "closed polygon": each("annotations", segmentation=lambda parts: [parts[0] + parts[0][:2]]),
    "2-point part": each("annotations", segmentation=lambda parts: [parts[0], [0, 0, 50, 30]]),
    "compressed RLE": each("annotations", segmentation=as_rle),
    "uncompressed RLE": each("annotations", segmentation=as_plain_rle),
    "mixed": lambda content: content["annotations"][1].update(segmentation=as_rle([square(30, 10, 20)])),
    "polygons elsewhere": lambda content: content["images"][0].update(segmentation=[square(0, 0, 3)]),
}


@pytest.mark.parametrize("name", SAME)
def test_same_result_as_a_clean_file(write, clean, name):
    varied = copy.deepcopy(clean)
    SAME[name](varied)
    dataset = read_coco(write(varied))
    assert meaning(dataset) == meaning(read_coco(write(clean)))
    results = [
        {
            "image_id": dataset.images[entry["image_id"] - 1].id,
            "category_id": dataset.categories[entry["category_id"] - 1].id,
        }
        | {"segmentation": as_rle(entry["segmentation"]), "score": 1}
        for entry in clean["annotations"]
    ]
    assert evaluate(write(varied), write(results))["AP"] == 100


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_encodings(write, clean, encoding):
    assert read_coco(write(clean, encoding)).class_names == ["cat", "dög 犬"]


def test_points_outside_the_image_are_cut_off(write, clean):
    clean["annotations"][0]["segmentation"] = [square(-900, 30, 910)]
    dataset = read_coco(write(clean))
    assert dataset.outlines.boxes()[0].tolist() == [0, 30, 10, 40]
    assert dataset.to_coco()["annotations"][0]["area"] == 100


def test_two_used_classes_may_share_a_name(write, clean):
    clean["categories"][1]["name"] = "cat"
    assert read_coco(write(clean)).class_names == ["cat (1)", "cat (2)"]


@pytest.mark.parametrize(
    "segmentation",
    [[], [[]], None, [[1, 1, 9, 9]], [[5, 5, 9, 5, 7, 5]], {"size": [40, 60], "counts": [2400]}],
)
def test_an_object_without_a_mask_is_reported_and_ignored(write, clean, segmentation):
    clean["annotations"][0]["segmentation"] = segmentation
    dataset = read_coco(write(clean))
    assert dataset.usable.tolist() == [False, True, True]
    assert dataset.outlines.boxes()[0].tolist() == [5, 5, 15, 15]
    assert dataset.notes[0].startswith("1 of 3 objects have no usable mask, first annotations[0] (id 1)")


def second(**changes):
    return lambda content: content["annotations"][1].update(changes)


REFUSED = {
    "boxes only": each("annotations", segmentation=lambda _: []),
    "annotations[0] (id 1): its polygon is scaled to 0-1": each(
        "annotations", segmentation=lambda parts: [[value / 60 for value in parts[0]]]
    ),
    "annotations[1] (id 2): its category_id 9 is not in `categories`": second(category_id=9),
    "annotations[1] (id 2): its image_id 'x' is not in `images`": second(image_id="x"),
    "annotations[1] (id 2): its polygon has a NaN": second(segmentation=[[1, 1, float("nan"), 1, 5, 5]]),
    "annotations[1] (id 2): its polygon has a coordinate past": second(segmentation=[square(0, 0, 1e15)]),
    "more than the limit of 1,000,000 vertices": second(segmentation=[[1, 2] * 1_000_001]),
    "its polygon is a scribble": second(segmentation=[square(5, 5, 20) * 300]),
    "its RLE is 3 x 2, but image 1 is 60 x 40": second(segmentation={"size": [2, 3], "counts": [0, 6]}),
    "its iscrowd is 'maybe'": second(iscrowd="maybe"),
    "id 1 is given to both '1.png' and '2.png'": lambda content: content["images"][1].update(id=1),
    "id 1 is given to both 'cat' and": lambda content: content["categories"][1].update(id=1),
    "image 3 has more than the limit": lambda content: content["images"][2].update(width=10**9),
    "no `images` list": lambda content: content.pop("images"),
    "LabelMe": lambda content: content.update(shapes=[]),
}


@pytest.mark.parametrize("message", REFUSED)
def test_one_message_names_the_file_the_entry_and_the_cause(write, clean, message):
    REFUSED[message](clean)
    path = write(clean)
    with pytest.raises(InputError, match=f"^{re.escape(str(path))}.*{re.escape(message)}"):
        read_coco(path)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", '[{"image_id": 1, "score": 0.5}]', "is a results file"),
        ("a.txt", "0 0.1 0.1 0.5 0.1 0.5 0.5", "YOLO"),
        ("a.json", '{"images": [', "is not valid JSON"),
        ("a.json", "", "is not valid JSON"),
        ("a.json", "[" * 100_000, "is not valid JSON"),
        ("a.json", None, "No such file"),
    ],
)
def test_other_files_are_named_for_what_they_are(tmp_path, cli, name, text, message):
    if text is not None:
        (tmp_path / name).write_text(text)
    status, _, errors = cli("fit", tmp_path / name, "-o", tmp_path / "basis.npz")
    assert status == 2 and name in errors and message in errors and errors.count("\n") == 1


def test_all_problems_are_listed_at_once(write, clean):
    clean["annotations"][0]["image_id"] = clean["annotations"][2]["category_id"] = 9
    dataset = inspect_coco(write(clean))
    assert len(dataset.problems) == 2 and dataset.annotation_ids == [2]


@pytest.mark.parametrize(
    ("name", "objects", "classes"),
    [
        ("datumaro", 2, 3),
        ("labelme2coco", 404, 4),
        ("labelstudio_polygons", 1412, 7),
        ("makesense", 50, 2),
        ("via_a", 18, 3),
    ],
)
def test_real_exports(real_data, name, objects, classes):
    dataset = read_coco(real_data("tool_exports") / f"{name}.json")
    assert (dataset.has_mask.sum(), len(dataset.categories)) == (objects, classes)


junk = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-2, 70)
    | st.integers()
    | st.floats()
    | st.text("0a1 .", max_size=4),
    lambda inner: (
        st.lists(inner, max_size=8)
        | st.dictionaries(st.sampled_from(["size", "counts", "id", "segmentation"]), inner)
    ),
    max_leaves=12,
)
shapes = st.lists(
    st.lists(st.integers(-99, 99) | st.floats(), min_size=6, max_size=10), max_size=3
) | st.builds(
    lambda counts: {"size": [40, 60], "counts": counts},
    st.text(st.characters(min_codepoint=40, max_codepoint=120)),
)


def places(node):
    for key, value in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(value, dict | list):
            yield from places(value)


@settings(max_examples=400)
@given(data=st.data())
def test_damaged_files_give_a_result_or_our_own_error(tmp_path, clean, data):
    files = {
        "truth": copy.deepcopy(clean),
        "results": [{**copy.deepcopy(entry), "score": 1} for entry in clean["annotations"]],
    }
    for _ in range(data.draw(st.integers(1, 3))):
        node, key = data.draw(st.sampled_from(list(places(files))))
        node[key] = data.draw(junk | shapes if key == "segmentation" else junk)
    for name, content in files.items():
        (tmp_path / name).write_text(json.dumps(content))
    try:
        outlines, _ = read_coco(tmp_path / "truth").usable_shapes()
        assert np.isfinite(fit_code(outlines, 3, rays=12).encode(outlines).coefficients).all()
        scores = evaluate(tmp_path / "truth", tmp_path / "results")
    except InputError:
        return
    assert 0 <= scores["AP_box"] <= 100
