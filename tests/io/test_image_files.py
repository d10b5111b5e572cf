import unicodedata

import numpy as np
import pytest
from PIL import Image

from eigencontour_d2 import read_coco, read_dataset
from eigencontour_d2.io.image_files import locate_images
from eigencontour_d2.io.images import write_image
from eigencontour_d2.io.splitting import is_split_of, split_paths, write_split


@pytest.fixture
def located(tmp_path, write, clean):
    def locate(first_name="1.png", on_disk=("1.png",)):
        for name in (*on_disk, "2.png", "3.png"):
            write_image(tmp_path / name, np.zeros((40, 60, 3), np.uint8))
        clean["images"][0]["file_name"] = first_name
        dataset = read_coco(write(clean))
        locate_images(dataset)
        return dataset

    return locate


@pytest.mark.parametrize(
    ("listed", "on_disk"),
    [
        ("sub\\a.png", "sub/a.png"),
        ("a.png", "images/a.png"),
        ("a.png", "a.PNG"),
        ("..\\..\\label-studio\\media\\upload\\5\\a.png", "a.png"),
        ("C:\\Users\\me\\a.png", "a.png"),
        ("é犬.png", unicodedata.normalize("NFD", "é犬.png")),
    ],
)
def test_names_as_tools_write_them(tmp_path, located, listed, on_disk):
    dataset = located(listed, [on_disk])
    assert dataset.problems == [] and dataset.images[0].path.samefile(tmp_path / on_disk)


@pytest.mark.parametrize(
    ("listed", "on_disk", "message"),
    [
        ("a.png", [], "'a.png' is not in"),
        ("x/a.png", ["y/a.png"], "is not in"),
        ("a.png", ["x/a.png", "y/a.png"], "could be"),
        ("elsewhere/2.png", [], "both lead to"),
    ],
)
def test_no_image_is_guessed(located, listed, on_disk, message):
    (problem,) = located(listed, on_disk).problems
    assert message in problem


def test_sizes_come_from_the_images_and_must_agree(tmp_path, clean, located):
    del clean["images"][0]["width"]
    clean["images"][1]["width"] = 61
    dataset = located()
    assert (dataset.images[0].width, dataset.images[0].height) == (60, 40)
    assert dataset.problems == [f"image 2: {tmp_path / '2.png'} is 60 x 40, but its labels say 61 x 40"]


def test_labels_that_ignore_the_exif_rotation_are_refused(tmp_path, located):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (60, 40)).save(tmp_path / "a.jpg", exif=exif)
    assert "EXIF rotation" in located("a.jpg", []).problems[0]


def test_a_split_loses_and_shares_nothing(scenes, tmp_path):
    whole = read_dataset(scenes / "train.json", scenes)
    write_split(whole, 0.25, tmp_path)
    train, val = map(read_coco, split_paths(tmp_path))
    assert [is_split_of(whole, each, tmp_path) for each in (None, 0.25, 0.5)] == [1, 1, 0]
    assert (len(train.images), len(val.images)) == (45, 15)
    assert sorted(image.id for image in train.images + val.images) == [image.id for image in whole.images]
    assert sorted(rle["counts"] for part in (train, val) for rle in part.rles.values()) == sorted(
        rle["counts"] for rle in whole.rles.values()
    )
