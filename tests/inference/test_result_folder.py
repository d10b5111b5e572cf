"""What `predict` takes from a folder, and what it leaves in one."""

import csv
import json
import re
import subprocess
import sys

import cv2
import numpy as np
import pytest
import shapely
import tifffile
from blobs import BlobPredictor, coco_of, disc_labels, picture_of

from eigencontour_d2 import InputError, evaluate, predict
from eigencontour_d2.files import locked
from eigencontour_d2.io.dataset import Category

ALL = ("csv", "polygons", "overlays")
DISCS = picture_of(disc_labels(0))


def files_in(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("[!.]*") if path.is_file())


def done_names(folder):
    return [image["file_name"] for image in json.loads((folder / "images.json").read_text())["images"]]


def test_rows_and_polygons_are_the_same_objects(tmp_path):
    image = DISCS.copy()
    image[:3, :3] = 255  # a doubtful detection
    cv2.imwrite(str(tmp_path / "a.png"), image)
    predictor = BlobPredictor(width=24)
    predictor.class_names[0] = "圆盘"
    predictor.manifest.categories[0] = Category(1, "圆盘")
    assert predict(predictor, tmp_path / "a.png", tmp_path / "out", extras=ALL)["objects"] == 10
    assert len(json.loads((tmp_path / "out/results.json").read_text())) == 11
    text = (tmp_path / "out/objects.csv").read_text(encoding="utf-8")
    assert text.startswith("\ufeff")  # or Excel shows other letters
    features = json.loads((tmp_path / "out/polygons/00001-a.geojson").read_text())["features"]
    for number, (row, feature) in enumerate(
        zip(csv.DictReader(text[1:].splitlines()), features, strict=True), 1
    ):
        shape, properties = shapely.geometry.shape(feature["geometry"]), feature["properties"]
        assert row["object"] == properties["name"] == str(number) and row["class"] == "圆盘"
        assert float(row["area"]) == shape.area and shape.exterior.is_ccw
        assert len(properties["classification"]["color"]) == 3


def test_a_folder_scores_as_its_label_file_does(tmp_path, write):
    content = coco_of(tmp_path / "in", {f"img{index}.png": disc_labels(index) for index in range(1, 13)})
    predict(BlobPredictor(), tmp_path / "in", tmp_path / "out")
    assert evaluate(write(content), tmp_path / "out/results.json")["AP"] == 100


def test_a_folder_holds_one_runs_files_and_the_users_own(tmp_path):
    out = tmp_path / "out"
    for name in "ab":
        cv2.imwrite(str(tmp_path / f"{name}.png"), DISCS)
    predict(BlobPredictor(), tmp_path / "a.png", out, extras=ALL)
    (out / "overlays/00002-mine.jpg").touch()
    predict(BlobPredictor(), tmp_path / "b.png", out)
    assert files_in(out) == ["images.json", "overlays/00002-mine.jpg", "results.json", "summary.csv"]
    (out / "objects.csv").write_text("mine")
    with pytest.raises(InputError, match=r"objects\.csv is not from"):
        predict(BlobPredictor(), tmp_path / "b.png", out, extras=ALL)


def test_a_second_job_is_refused(tmp_path):
    program = "import sys; from eigencontour_d2.files import locked; locked(sys.argv[1]).__enter__()"
    with locked(tmp_path):
        refused = subprocess.run([sys.executable, "-c", program, tmp_path], capture_output=True, text=True)
    assert "another job is writing" in refused.stderr
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True)


def test_ctrl_c_keeps_the_finished_images(tmp_path, monkeypatch):
    coco_of(tmp_path / "in", {f"{index}.png": disc_labels(index) for index in range(5)})

    def write_or_stop(path, _):
        if path.name.startswith("00003"):
            raise KeyboardInterrupt

    monkeypatch.setattr("eigencontour_d2.inference.writers.write_image", write_or_stop)
    with pytest.raises(KeyboardInterrupt):
        predict(BlobPredictor(), tmp_path / "in", tmp_path / "out", extras=ALL)
    assert len(done_names(tmp_path / "out")) == len(files_in(tmp_path / "out/polygons")) == 2
    assert len(json.loads((tmp_path / "out/results.json").read_text())) == 20
    assert len((tmp_path / "out/objects.csv").read_text().splitlines()) == 21


def write_video(path, count):
    video = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 10, DISCS.shape, False)
    for _ in range(count):
        video.write(DISCS)
    video.release()


def test_every_input_is_done_or_named(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("logging.Logger.callHandlers", lambda _, record: caplog.handler.handle(record))
    folder, elsewhere = tmp_path / "in", tmp_path / "elsewhere"
    coco_of(elsewhere, {"linked.png": disc_labels(0)})
    predict(BlobPredictor(), elsewhere, folder / "earlier", extras=["overlays"])
    (folder / "link").symlink_to(elsewhere)
    (elsewhere / "loop").symlink_to(folder)
    cv2.imwrite(str(folder / "a.avif"), DISCS)
    (folder / "b.jpg").write_bytes(cv2.imencode(".jpg", DISCS)[1].tobytes()[:-2])  # no end marker
    tifffile.imwrite(folder / "c.tif", np.stack([DISCS] * 2), imagej=True, metadata={"axes": "TYX"})
    write_video(folder / "d.avi", 2)
    (folder / "e.czi").touch()
    assert predict(BlobPredictor(), folder, tmp_path / "out")["objects"] == 70
    expected = ["a.avif", "b.jpg", "c.tif#0", "c.tif#1", "d.avi#0", "d.avi#1", "link/linked.png"]
    assert (
        done_names(tmp_path / "out") == [f"{folder}/{name}" for name in expected] and "e.czi" in caplog.text
    )


def test_a_damaged_video_is_read_on_and_named(tmp_path):
    write_video(path := tmp_path / "a.avi", 30)
    whole = path.read_bytes()
    starts = [found.start() for found in re.finditer(b"\xff\xd8\xff", whole)]
    for content, numbers, message in (
        (whole[: starts[10]] + bytes(700) + whole[starts[10] + 700 :], {*range(30)} - {10}, "first frame 10"),
        (whole[: starts[15]], range(15), "lists 30 frames, but ends after 15"),
    ):
        path.write_bytes(content)
        (failure,) = predict(BlobPredictor(), path, tmp_path / "out")["failures"]
        assert message in failure and done_names(tmp_path / "out") == [f"{path}#{each}" for each in numbers]
