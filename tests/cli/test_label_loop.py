"""Label a few, train, pre-label, correct, and train again."""

import csv
import json
import shutil

import cv2
import numpy as np
import pytest
import tifffile
from doc_programs import ROOT, run_blocks, shortened
from label_folders import names_of
from pycocotools import mask as mask_api

from eigencontour_d2 import (
    InputError,
    convert,
    evaluate,
    export,
    load_predictor,
    predict,
    read_dataset,
    train,
)
from eigencontour_d2.engine import jobs
from eigencontour_d2.io.formats.names import WRITTEN_FORMATS
from eigencontour_d2.io.images import read_image
from eigencontour_d2.io.video import video_frames

QUICK = {"config": "quick_schedules/detector", "overrides": {"DATALOADER.NUM_WORKERS": 0}}


@pytest.fixture(scope="module")
def model(trained_run, tmp_path_factory):
    return export(trained_run, tmp_path_factory.mktemp("model") / "model.onnx")


@pytest.fixture
def photos(scenes, tmp_path):
    return shutil.copytree(scenes / "images", tmp_path / "photos", ignore=shutil.ignore_patterns("train*"))


def write_clip(path, scenes, count=12):
    """One scene, which drifts by a pixel in every other frame."""
    pixels = read_image(scenes / "images/val_0001.jpg")[..., ::-1]
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 12, pixels.shape[1::-1])
    for number in range(count):
        writer.write(np.roll(pixels, number // 2, axis=1))
    writer.release()


def test_prelabels_are_the_csvs_objects_in_every_format(model, photos, tmp_path, cli):
    found = tmp_path / "found"
    assert cli("predict", model, photos, "-o", found, "--csv", "--to", *WRITTEN_FORMATS)[0] == 0
    with (found / "objects.csv").open(newline="") as stream:
        rows = list(csv.DictReader(stream))
    predictor = load_predictor(model)
    masks = [rle for path in sorted(photos.iterdir()) for rle in predictor(path).objects().rles()]
    for name in ("coco", "yolo", "labelme", "geojson"):
        dataset = read_dataset(found / name)
        names = [image.file_name.rpartition("/")[2] for image in dataset.images]
        assert len(dataset.images) == 6 and len(dataset) == len(rows) > 5
        assert np.median(np.diff(dataset.outlines.vertex_offsets)) < 25
        order = sorted(range(len(dataset)), key=lambda row: names[dataset.image_index[row]])
        ious = np.diag(mask_api.iou(list(map(dataset.rle, order)), masks, [0] * len(masks)))
        assert ious.mean() > 0.96 and ious.min() > 0.9
        assert [names_of(dataset)[row] for row in order] == [row["class"] for row in rows]
    labels = tifffile.imread(found / "labels/masks/val_0001.tif")
    objects = predictor(photos / "val_0001.jpg").objects()
    own_rows = [int(row["object"]) for row in rows if row["file_name"].endswith("val_0001.jpg")]
    assert labels.dtype == np.uint16 and np.unique(labels).tolist() == [0, *own_rows]
    assert all(mask_api.decode(rle)[labels == id_].mean() > 0.99 for id_, rle in enumerate(objects.rles(), 1))
    assert len(list((found / "imagej").glob("*.zip"))) == 6


def test_corrections_are_never_written_over(model, photos):
    found = photos / "found"
    predict(model, photos, found, to=["labelme", "yolo"])
    assert predict(model, photos, found, to=["labelme"])["images"] == 6 and not (found / "yolo").exists()
    (found / "labelme/val_0001.json").write_text("corrected")
    with pytest.raises(InputError, match="corrections"):
        predict(model, photos, found, to=["labelme"])
    predict(model, photos, found)
    assert (found / "labelme/val_0001.json").read_text() == "corrected"


def test_a_videos_overlays_are_a_video_and_its_frames_can_be_labelled(model, scenes, photos, tmp_path):
    write_clip(tmp_path / "clip.mp4", scenes)
    found = tmp_path / "found"
    predict(
        model, [photos / "val_0002.jpg", tmp_path / "clip.mp4"], found, extras=["overlays"], to=["labelme"]
    )
    assert sorted(path.name for path in (found / "overlays").iterdir()) == [
        "00001-val_0002.jpg",
        "00002-clip.mp4",
    ]
    film = found / "overlays/00002-clip.mp4"
    assert len(list(video_frames(film))) == 12 and cv2.VideoCapture(str(film)).get(cv2.CAP_PROP_FPS) == 12
    assert (found / "labelme/clip-frame000011.png").exists() and len(
        read_dataset(found / "labelme").images
    ) == 13
    predict(model, photos / "val_0002.jpg", found)
    assert not film.exists()


def test_a_yolo_file_trains_on_its_splits_and_resumes(scenes, tmp_path, quick_config):
    convert(scenes / "train.json", tmp_path / "yolo", "yolo")
    data, run = tmp_path / "yolo/data.yaml", tmp_path / "run"
    scores = train(data, output=run, **QUICK).scores
    assert f"{data}#val" in (run / "config.yaml").read_text() and not (run / "split").exists()
    assert evaluate(data, run / "results.json")["AP"] == pytest.approx(scores["AP"])
    train(data, output=run, resume=True, overrides={"SOLVER.MAX_ITER": 8})
    keys = [
        "DATASETS.TRAIN",
        (str(data),),
        "DATASETS.TEST",
        (str(data),),
        "OUTPUT_DIR",
        str(tmp_path / "net"),
    ]
    assert "AP" in jobs.train(quick_config(QUICK["config"], *keys))["segm"]
    assert f"{data}#train" in (tmp_path / "net/config.yaml").read_text()


def test_label_images_train_without_their_test_split(scenes, tmp_path):
    folder = tmp_path / "cells"
    for split, name in (("train", "train"), ("test", "val")):
        convert(scenes / f"{name}.json", folder / split, "labels")
    predictor = train(folder, output=folder / "run", **QUICK)
    parts = [
        json.loads((folder / f"run/split/{name}.json").read_text())["images"] for name in ("train", "val")
    ]
    assert sum(map(len, parts)) == 60 and predictor.class_names == ["object"]
    train(folder, output=folder / "run", resume=True, overrides={"SOLVER.MAX_ITER": 8})
    assert predict(predictor, folder / "test", tmp_path / "found")["images"] == 6
    assert evaluate(folder, predictor) == evaluate(folder / "test", predictor)


def test_the_page_on_labels(trained_run, scenes, photos, tmp_path):
    pytest.importorskip("trackers")
    write_clip(tmp_path / "clip.mp4", scenes)
    (tmp_path / "run").symlink_to(trained_run)
    printed = run_blocks(shortened((ROOT / "docs/labels.md").read_text()), tmp_path, tmp_path, ["python"])
    before_last, last = (json.loads(line.partition(" ")[2]) for line in printed.splitlines()[-2:])
    assert set(before_last) & set(last) - {-1}
