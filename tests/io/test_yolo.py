import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from label_folders import HEIGHT, WIDTH, block, corners, files_of, masks_of, names_of, save
from PIL import Image

from eigencontour_d2 import InputError, check_dataset, read_dataset
from eigencontour_d2.io.formats.table import inspect_dataset, with_split
from eigencontour_d2.io.sources import open_source


def row(index, points):
    return " ".join(map(str, [index, *(np.array(points) / (WIDTH, HEIGHT)).ravel()]))


ROW = row(1, corners(6, 4, 30, 20))


def write_pair(folder, name="a", text=ROW, images="images", labels="labels"):
    save(folder / images / f"{name}.jpg")
    save(folder / labels / f"{name}.txt", text)


@pytest.mark.parametrize(
    "layout",
    [
        "train: train/images\nval: valid/images\nnames: [no, '007']",
        "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnc: 2\nnames: ['no', 007]",
        "path: /elsewhere/set\ntrain: [train/images]\nval: valid/images\ntest:\nnames:\n  1: 007\n  0: no",
        "train: C:\\sets\\mine\\train\\images\nvalid: val.txt\nnames: {0: no, 1: 007}",
    ],
)
def test_layouts(tmp_path, layout):
    write_pair(tmp_path / "train")
    write_pair(tmp_path / "valid", "b")
    save(tmp_path / "val.txt", "./valid/images/b.jpg\n")
    for path in (save(tmp_path / "data.yaml", layout), tmp_path):
        dataset = read_dataset(path)
        assert dataset.class_names == ["no", "007"] and names_of(dataset) == ["007"] * 2
        assert np.array_equal(masks_of(dataset), [block(6, 4, 30, 20)] * 2)
        assert files_of(read_dataset(with_split(path, "val"))) == ["valid/images/b.jpg"]


def test_training_images_that_are_listed_twice_are_no_validation(tmp_path):
    write_pair(tmp_path)
    path = save(tmp_path / "data.yaml", "train: images\nval: images\nnc: 2")
    assert with_split(path, "val") == str(path) and len(read_dataset(path)) == 1


@pytest.mark.parametrize("has_layout", [False, True])
def test_negatives_strays_boxes_and_repeats(tmp_path, has_layout):
    write_pair(tmp_path, "a", f"\ufeff{ROW}\r\n\r\n{ROW}\r\n0\t0.5 0.5 0.5 0.5 \r\n")
    write_pair(tmp_path, "empty", "")
    save(tmp_path / "images/missing.png")
    save(tmp_path / "labels/stray.txt", ROW)
    save(tmp_path / "labels/classes.txt", "cat\ndog\n")
    if has_layout:
        save(tmp_path / "data.yaml", "train: images\nnames: [cat, dog]")
    dataset = read_dataset(tmp_path)
    assert len(dataset.images) == 3 and names_of(dataset) == ["dog", "cat"]
    assert dataset.has_mask.tolist() == [True, False] and dataset.outlines.boxes()[1].tolist() == [
        15,
        10,
        45,
        30,
    ]
    assert "labels/a.txt, line 4" in dataset.notes[0] and "labels/stray.txt" in dataset.notes[1]


def test_images_apart_take_only_the_labels_own_split(tmp_path):
    write_pair(tmp_path, images="photos/train", labels="labels/train")
    save(tmp_path / "photos/train/negative.jpg")
    save(tmp_path / "photos/val/other.jpg")
    dataset = read_dataset(tmp_path / "labels/train", tmp_path / "photos")
    assert files_of(dataset) == ["train/a.jpg", "train/negative.jpg"] and names_of(dataset) == ["1"]


def test_a_split_with_no_label_file_is_not_taken_for_negatives(tmp_path):
    write_pair(tmp_path, images="images/train", labels="images/train")  # beside their images
    write_pair(tmp_path, images="images/val", labels="labels/valid")
    save(tmp_path / "images/test/a.jpg")
    layout = "".join(f"{split}: images/{split}\n" for split in ("train", "val", "test"))
    dataset = inspect_dataset(save(tmp_path / "data.yaml", f"{layout}nc: 2"))
    assert (len(dataset.images), len(dataset)) == (1, 1) and "test images" in dataset.notes[0]
    assert len(dataset.problems) == 1 and "labels/val/a.txt" in dataset.problems[0]


def test_shares_are_of_the_image_as_a_viewer_turns_it(tmp_path):
    write_pair(tmp_path)
    exif = Image.Exif()
    exif[274] = 6
    Image.new("RGB", (HEIGHT, WIDTH)).save(tmp_path / "images/a.jpg", exif=exif)
    assert np.array_equal(masks_of(read_dataset(tmp_path, tmp_path)), [block(6, 4, 30, 20)])


def test_joining_lines_give_parts_and_holes(tmp_path):
    outer, hole, island = corners(5, 5, 30, 30), corners(10, 10, 20, 20), corners(40, 5, 50, 15)
    write_pair(
        tmp_path, text=row(0, [outer[0], hole[0], *hole[::-1], *outer[:2], *island, island[0], *outer[1:]])
    )
    dataset = read_dataset(tmp_path)
    assert dataset.outlines.holes.tolist() == [False, True, False]
    assert np.array_equal(
        masks_of(dataset), [block(5, 5, 30, 30) ^ block(10, 10, 20, 20) ^ block(40, 5, 50, 15)]
    )


def test_check_lists_faults_by_file_and_line(tmp_path):
    faults = {
        "2 0.1 0.1 0.5 0.1 0.5 0.5": "class 2 is not one of 0 to 1",
        "0 0,1 0,1 0,5 0,1 0,5 0,5": "decimal point",
        "0 6 4 30 4 30 20": "not shares of the image",
        "0 0.1 nan 0.5 0.1 0.5 0.5": "not shares of the image",
        f"{ROW} 0.93": "a score after the points",
        "0": "neither a box nor a polygon",
    }
    write_pair(tmp_path, text="\n".join([ROW, *faults]))
    report = check_dataset(save(tmp_path / "data.yaml", "train: images\nnames: [a, b]")).report
    assert report["shapes"] == 1
    for number, (cause, problem) in enumerate(zip(faults.values(), report["problems"], strict=True), 2):
        assert problem.startswith(f"labels/a.txt, line {number}: ") and cause in problem


@pytest.mark.parametrize(
    ("layout", "text", "cause"),
    [
        ("train: images\nnames: [a, b]", "0 0.5 0.5 0.2 0.2", "boxes only"),
        ("train: pictures\nnames: [a, b]", ROW, "'pictures', are not in"),
        ("train: images\nnames: [a, b]\nkpt_shape: [2, 2]", ROW, "keypoints"),
        ("train: images\nnames: {999999999: a}", ROW, "up to 100,000"),
        ("train: images", ROW, "no `names`"),
        ("names: [a, b]", ROW, "lists no `train`"),
        ("train: [", ROW, "not valid YAML"),
    ],
)
def test_refusals(tmp_path, layout, text, cause):
    write_pair(tmp_path, text=text)
    with pytest.raises(InputError, match=cause):
        read_dataset(save(tmp_path / "data.yaml", layout))


def test_predicting_names_a_damaged_image_and_minds_no_label(tmp_path):
    write_pair(tmp_path, text="a fault")
    path = save(tmp_path / "data.yaml", "train: images\nnames: [a, b]")
    assert open_source([path], None).count == 1
    save(tmp_path / "images/b.jpg", "no image")
    with pytest.raises(InputError, match=r"b\.jpg is truncated"):
        open_source([path], None)


WORDS = st.sampled_from(["0", "1", "0.2", "0.8", "0.5", "-1", "1e999", "nan", "x", "\n", ""])


@given(st.lists(WORDS, max_size=30), st.text(" \n:-[]{}01namestrain&*!", max_size=25))
def test_any_text_is_read_or_explained(tmp_path, words, layout):
    write_pair(tmp_path, text=" ".join(words))
    with contextlib.suppress(InputError):
        inspect_dataset(save(tmp_path / "data.yaml", f"train: images\nnames: {layout}"))
    dataset = inspect_dataset(save(tmp_path / "data.yaml", "train: images\nnames: [a, b]"))
    assert (dataset.outlines.boxes() <= (WIDTH, HEIGHT) * 2).all()
