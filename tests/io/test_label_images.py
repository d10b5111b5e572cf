import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given
from label_folders import block, files_of, masks_of, names_of, save
from PIL import Image
from pycocotools import mask as mask_api
from references import seeds

from eigencontour_d2 import InputError, Outlines, check_dataset, convert, read_dataset
from eigencontour_d2.io.image_files import located
from eigencontour_d2.io.sources import open_source
from eigencontour_d2.shapes.label_images import label_masks, paint_labels

TOUCHING = [block(5, 5, 20, 20), block(20, 5, 30, 20)]
APART = [block(5, 5, 20, 20), block(30, 5, 45, 30)]


def labelled(ids, dtype, masks=TOUCHING):
    return sum(mask * np.array(id_, dtype) for mask, id_ in zip(masks, ids, strict=True)).astype(dtype)


def with_palette(path, ids):
    image = Image.fromarray(ids, "P")
    image.putpalette([0, 0, 0] + [200, 10, 10] * 255)  # every id has one colour
    image.save(path)


@given(seeds)
def test_masks_are_pycocotools_own_and_paint_back(seed):
    random = np.random.default_rng(seed)
    labels = random.choice([0, 0, 1, 7, 70_000], random.integers(1, 7, 2)).repeat(random.integers(1, 40), 0)
    masks = label_masks(labels.T)
    assert masks.ids.tolist() == sorted(set(labels.flat) - {0})
    for id_, rle, area in zip(masks.ids, masks.rles, masks.areas, strict=True):
        expected = mask_api.encode(np.asfortranarray(labels == id_))
        assert (rle["counts"], area) == (expected["counts"].decode(), mask_api.area(expected))
    top = random.integers(len(labels))
    window = np.zeros_like(labels[top:])
    paint_labels(Outlines.from_segmentations(masks.rles), masks.ids, (0, top, *labels.shape[::-1]), window)
    assert np.array_equal(window, labels[top:])


@pytest.mark.parametrize(
    ("suffix", "dtype", "ids", "write"),
    [
        (".png", "uint8", [3, 200], save),
        (".png", "uint16", [256, 257], save),
        (".png", "uint8", [1, 2], with_palette),
        (".tif", "uint8", [1, 2], with_palette),
        (".tif", "uint32", [70_000, 4_000_000_000], tifffile.imwrite),
        (".tif", "int64", [1, 2], tifffile.imwrite),
        (".tif", "float32", [1, 300], tifffile.imwrite),
        (".tif", "uint16", [1, 2], lambda path, ids: tifffile.imwrite(path, ids, photometric="miniswhite")),
        (".png", "uint8", [1, 2], lambda path, ids: save(path, np.dstack([ids] * 3))),
        (".png", "uint8", [1, 2], lambda path, ids: save(path, np.dstack([0 * ids, 0 * ids, ids]))),
    ],
)
def test_ids_are_unchanged_at_any_depth(tmp_path, suffix, dtype, ids, write):
    save(tmp_path / "in/images/a.jpg")
    (tmp_path / "in/masks").mkdir()
    write(tmp_path / f"in/masks/a{suffix}", labelled(ids, dtype))
    assert np.array_equal(masks_of(read_dataset(tmp_path / "in")), TOUCHING)
    convert(tmp_path / "in", tmp_path / "out", "labels")
    assert np.array_equal(tifffile.imread(tmp_path / "out/masks/a.tif"), labelled(ids, "int64"))


@pytest.mark.parametrize(
    ("image", "mask", "given", "images"),
    [
        ("images/a.png", "masks/A.tif", ".", None),
        ("images/a.png", "masks/a.png", "masks", None),
        ("images/a.png", "masks/a.png", "masks/a.png", None),
        ("a.ome.tif", "a_masks.png", ".", None),
        ("a_img.tif", "a_masks.tif", ".", None),
        ("a.jpg", "a_cp_masks.png", ".", None),
        ("raw/a.png", "ground_truth/a.png", ".", None),
        ("a/a.tif", "a/a_masks.png", ".", None),
        ("raw/a.png", "drawn/a.png", "drawn", "raw"),
    ],
)
def test_masks_find_their_images(tmp_path, image, mask, given, images):
    save(tmp_path / image)
    save(tmp_path / mask, labelled([1, 2], "uint8"))
    checked = check_dataset(tmp_path / given, images and tmp_path / images).report
    assert (checked["images"], checked["shapes"], checked["problems"]) == (1, 2, [])
    dataset = read_dataset(tmp_path / given, images and tmp_path / images)
    assert dataset.image_root / dataset.images[0].file_name == tmp_path / image


@pytest.mark.parametrize(("image", "folder"), [("a/images/a.png", "a/masks"), ("images/a.png", "masks/a")])
def test_a_folder_of_one_mask_an_object(tmp_path, image, folder):
    masks = [APART[0] | APART[1], TOUCHING[1] | block(10, 10, 25, 12)]  # in parts, and overlapping
    save(tmp_path / image)
    for name, mask in zip("ab", masks, strict=True):
        save(tmp_path / folder / f"{name}.png", mask)
    dataset = read_dataset(tmp_path)
    assert files_of(dataset) == [image] and np.array_equal(masks_of(dataset), masks)


@pytest.mark.parametrize(("name", "blur"), [("a.png", 0), ("a.jpg", 0), ("a.png", 0.8)])
def test_binary_masks_are_connected_parts(tmp_path, name, blur):
    discs = [cv2.circle(np.zeros((40, 60), np.uint8), (x, 20), 11, 1, -1) > 0 for x in (14, 44)]
    white = labelled([255, 255], "uint8", discs)
    save(tmp_path / "images/a.png")
    save(tmp_path / "masks" / name, cv2.GaussianBlur(white, (0, 0), blur) if blur else white)
    dataset = read_dataset(tmp_path)
    assert (masks_of(dataset) != discs).sum() <= 8 and "binary" in dataset.notes[0]


def test_among_label_images_only_a_white_mask_is_binary(tmp_path):
    for name, ids in (("a", [1, 1]), ("b", [1, 2]), ("c", [255, 255])):
        save(tmp_path / f"a/{name}.png")  # the folder has an image's name, but holds no masks of one object
        save(tmp_path / f"a/{name}_masks.png", labelled(ids, "uint8", APART))
    assert read_dataset(tmp_path).image_index.tolist() == [0, 1, 1, 2, 2]


def test_values_that_may_be_classes_are_not_guessed_at(tmp_path):
    masks = [block(x, y, x + 6, y + 6) for y in (5, 20) for x in (5, 20, 35)]
    save(tmp_path / "images/a.png")
    save(tmp_path / "masks/a.png", labelled([1, 1, 1, 4, 4, 4], "uint8", masks))
    with pytest.raises(InputError, match="--format semantic"):
        read_dataset(tmp_path)
    assert len(read_dataset(tmp_path, format="labels")) == 2
    classes = read_dataset(tmp_path, format="semantic")
    assert names_of(classes) == list("111444") and np.array_equal(masks_of(classes), masks)


@pytest.mark.parametrize("is_palette", [False, True])
def test_unlabelled_pixels_are_ignored(tmp_path, is_palette):
    save(tmp_path / "a.png")
    if is_palette:
        with_palette(tmp_path / "a_masks.png", labelled([255, 1], "uint8"))
    else:
        tifffile.imwrite(tmp_path / "a_masks.tif", labelled([-1, 1], "int16"))
    assert read_dataset(tmp_path).crowd.tolist() == [True, False]


def test_check_names_each_faulty_file(tmp_path):
    for name in "abcdef":
        save(tmp_path / f"images/{name}.png")
    save(tmp_path / "masks/a.png", labelled([1, 2], "uint8"))
    save(tmp_path / "masks/b.png", "no image")
    save(tmp_path / "masks/c.png", labelled([1, 2], "uint8")[:30])
    save(tmp_path / "masks/g.png", labelled([1, 2], "uint8"))
    tifffile.imwrite(tmp_path / "masks/d.tif", labelled([0.3, 0.9], "float32"))
    tifffile.imwrite(tmp_path / "masks/e.tif", np.stack([labelled([1, 2], "uint8")] * 5))
    report = check_dataset(tmp_path).report
    causes = ["b.png is truncated", "d.tif: it holds fractions", "e.tif is a stack", "c.png is 60 x 40"]
    assert all(cause in problem for cause, problem in zip(causes, report["problems"], strict=True))
    assert "no image, and are passed over: masks/g.png" in report["notes"][0]
    assert "no label file, and are passed over: images/f.png" in report["notes"][1]


def test_masks_alone_are_never_taken_for_the_photos(tmp_path):
    save(tmp_path / "masks/a.png", labelled([1, 2], "uint8"))
    assert len(read_dataset(tmp_path / "masks")) == 2
    with pytest.raises(InputError, match="only masks"):
        located(read_dataset(tmp_path / "masks"))


def test_predicting_passes_over_masks_but_not_photos_of_masks(tmp_path):
    for name in ("a.png", "a_masks.png", "face.jpg", "face_mask.jpg", "lone_mask.png"):
        save(tmp_path / name)
    frames = open_source([tmp_path], None).frames(False)
    assert [frame.record.path.name for frame in frames] == [
        "a.png",
        "face.jpg",
        "face_mask.jpg",
        "lone_mask.png",
    ]


def test_splits_do_not_mix(tmp_path):
    for split, ids in (("train", [1, 2]), ("valid", [1, 0])):
        save(tmp_path / split / "images/1.png")
        save(tmp_path / split / "masks/1.png", labelled(ids, "uint16"))
    assert files_of(read_dataset(tmp_path)) == ["train/images/1.png", "valid/images/1.png"]
    assert [len(read_dataset(f"{tmp_path}#{split}")) for split in ("train", "val")] == [2, 1]
    with pytest.raises(InputError, match="no test split, but train and val"):
        read_dataset(f"{tmp_path}#test")


@pytest.mark.parametrize("split", ["train", "test"])
def test_dsb2018_has_its_coco_files_masks(real_data, split):
    def masks(dataset):
        names = [image.file_name.rpartition("/")[2] for image in dataset.images]
        return sorted(
            (names[owner], dataset.rle(row)["counts"]) for row, owner in enumerate(dataset.image_index)
        )

    folder = real_data("dsb2018")
    assert masks(read_dataset(folder / split)) == masks(read_dataset(folder / f"{split}.json"))
