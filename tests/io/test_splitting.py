import shutil

import cv2
import numpy as np
import pytest
from blobs import coco_of, disc_labels

from eigencontour_d2 import InputError, check_dataset, read_dataset, read_image
from eigencontour_d2.io.splitting import is_split_of, split_paths, write_split


@pytest.fixture
def split(tmp_path, write):
    def sides(content, fraction=0.2):
        dataset = read_dataset(write(content), tmp_path)
        write_split(dataset, fraction, tmp_path / "run")
        assert is_split_of(dataset, fraction, tmp_path / "run")
        return [read_dataset(path, tmp_path) for path in split_paths(tmp_path / "run")]

    return sides


def scattered(seed):
    """Discs in places of their own, so that no two images look alike."""
    return np.roll(disc_labels(seed, 5, side=96, step=24, radius=7), 7 * seed % 23 + 96 * (5 * seed % 19))


def names(dataset):
    return {image.file_name for image in dataset.images}


def test_unrelated_images_are_split_by_the_fraction(tmp_path, split):
    train, val = split(coco_of(tmp_path, {f"{index}.png": scattered(index) for index in range(30)}))
    assert (len(train.images), len(val.images)) == (24, 6)


def test_copies_of_a_photo_stay_together(tmp_path, split):
    copies = {f"photo{index // 3}_png.rf.{index:032x}.png": scattered(index) for index in range(30)}
    train, val = ({name.split("_")[0] for name in names(side)} for side in split(coco_of(tmp_path, copies)))
    assert len(val) == 2 and train.isdisjoint(val)


def test_one_file_twice_and_equal_pixels_stay_together(tmp_path, split, write):
    content = coco_of(tmp_path, {f"{index}.png": scattered(index % 10) for index in range(20)})
    for index, image in enumerate(content["images"][10:]):
        shutil.copy(tmp_path / f"{index}.png", tmp_path / image["file_name"])
        image["file_name"] = f"{index}.png" if index % 2 else image["file_name"]
    train, val = ({(image.id - 1) % 10 for image in side.images} for side in split(content, 0.4))
    assert len(val) == 4 and train.isdisjoint(val)
    (note,) = check_dataset(write(content), tmp_path).report["notes"]
    assert "10 images repeat" in note and "'1.png' (ids 2 and 12)" in note


@pytest.mark.parametrize(("pattern", "speed"), [("clip{}_frame_{:03}.png", 9), ("{}-{}.png", 1)])
def test_frames_of_a_video_stay_together(tmp_path, split, pattern, speed):
    def videos(count, length):
        frames = [(clip, frame) for clip in range(count) for frame in range(length)]
        return {pattern.format(*each): np.roll(scattered(each[0]), speed * each[1], 1) for each in frames}

    val = split(coco_of(tmp_path, videos(5, 6)))[1]
    assert any(names(val) == {pattern.format(clip, frame) for frame in range(6)} for clip in range(5))
    # The only video gives its last frames.
    assert names(split(coco_of(tmp_path, videos(1, 20)))[1]) == {
        pattern.format(0, frame) for frame in range(16, 20)
    }


def test_every_class_is_trained_on(tmp_path, split):
    images = {f"{index}.png": scattered(index) for index in range(20)}
    train, val = split(coco_of(tmp_path, images, {f"{index}.png": index for index in range(5, 20)}))
    assert len(set(train.class_index)) == 16 and len(val.images) == 4
    with pytest.raises(InputError, match="every class"):
        split(coco_of(tmp_path, images, {name: id_ for id_, name in enumerate(images)}))


def test_a_single_image_is_cut_into_regions(tmp_path, split):
    train, val = split(coco_of(tmp_path, {"slide.png": disc_labels(0, 100, side=600, step=40)}))
    parts = [read_image(side.images[0].path) for side in (train, val)]
    axis = 0 if parts[0].shape[1] == 600 else 1
    assert np.array_equal(np.concatenate(parts, axis), cv2.imread(str(tmp_path / "slide.png")))
    assert 15 < len(val) < 35 and len(train) + len(val) >= 100
    x0, y0, x1, y1 = val.outlines.boxes().T
    assert (parts[1][((y0 + y1) / 2).astype(int), ((x0 + x1) / 2).astype(int)] > 150).all()
