import csv
import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import onnxruntime
import pytest
import shapely
import torch
from pycocotools import mask as mask_api

from eigencontour_d2 import InputError, ShapeCode, evaluate, export, load_predictor, read_image
from eigencontour_d2.io.images import write_image


@pytest.fixture(scope="module")
def exported(trained_run, tmp_path_factory):
    path = tmp_path_factory.mktemp("exported") / "model.onnx"
    export(trained_run, path)
    return path


def test_torch_and_onnx_repeat_the_training_runs_score(trained_run, exported, scenes, tmp_path, cli):
    expected = json.loads((trained_run / "scores.json").read_text())["AP"]
    for model in (trained_run, trained_run / "model_final.pth", exported):
        assert cli("predict", model, scenes / "val.json", "-o", tmp_path)[0] == 0
        assert evaluate(scenes / "val.json", tmp_path / "results.json")["AP"] == pytest.approx(
            expected, abs=0.2
        )


@pytest.mark.parametrize("shape", [(1, 1), (3, 900), (333, 71), (2000, 3000)])
def test_any_size_and_no_detections(trained_run, exported, shape):
    for model in (trained_run, exported):
        found = load_predictor(model, min_score=0.99)(np.zeros((*shape, 3), np.uint8))
        assert (found.height, found.width, found.polygons.shape, found.rles()) == (*shape, (0, 360, 2), [])


def test_a_stream_of_mixed_sizes_keeps_its_order(trained_run, exported, scenes):
    images = [read_image(path) for path in sorted(scenes.glob("images/val_*"))]
    images[2] = cv2.resize(images[2], (90, 70))
    for predictor in map(load_predictor, (trained_run, exported)):
        for image, found in zip(images, predictor.predict_stream(iter(images)), strict=True):
            assert found.polygons[:2] == pytest.approx(predictor(image).polygons[:2], abs=0.01)
        with pytest.raises(InputError, match="channels last"):
            list(predictor.predict_stream([images[0].T]))


@pytest.mark.parametrize("threads", [2, 6])
def test_a_stream_on_several_threads_gives_the_same_and_leaves_their_count(trained_run, scenes, threads):
    predictor, paths = load_predictor(trained_run, device="cpu"), sorted(scenes.glob("images/val_*"))
    expected, earlier = list(map(predictor, paths)), torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        for found, wanted in zip(predictor.predict_stream(paths), expected, strict=True):
            assert found.polygons[:2] == pytest.approx(wanted.polygons[:2], abs=0.01)
        next(predictor.predict_stream(paths))  # one that is left unfinished
        with ThreadPoolExecutor() as pool:
            assert torch.get_num_threads() == pool.submit(torch.get_num_threads).result() == threads
    finally:
        torch.set_num_threads(earlier)


def test_the_graph_resizes_by_itself(exported, scenes):
    predictor, image = (
        load_predictor(exported),
        cv2.resize(read_image(scenes / "images/val_0001.jpg"), (700, 560)),
    )
    boxes, scores, *_ = onnxruntime.InferenceSession(exported).run(None, {"image": image})
    assert np.abs(boxes - predictor(image).boxes[0]).max(axis=1).min() < 12 and (np.diff(scores) <= 0).all()


@pytest.mark.parametrize("width", [64, 45])
def test_openvino_gives_the_same_answers(exported, scenes, monkeypatch, width):
    monkeypatch.setitem(sys.modules, "openvino_telemetry", None)  # or importing it would send a report
    openvino = pytest.importorskip("openvino")
    image = read_image(scenes / "images/val_0001.jpg")[:, :width].copy()
    model = openvino.compile_model(exported, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    expected = onnxruntime.InferenceSession(exported).run(None, {"image": image})
    assert len(expected[0]) > 0
    for output, wanted in zip(model(image).to_tuple(), expected, strict=True):
        assert output == pytest.approx(wanted, abs=0.02)


def test_results_use_the_files_own_ids(trained_run, scenes, tmp_path, write, cli):
    listing = {"images": [{"id": "x7", "file_name": "val_0001.jpg"}], "annotations": []}
    listing["categories"] = [
        {"id": f"c-{name}", "name": name} for name in ("star", "clover", "ellipse", "triangle", "rectangle")
    ]
    assert cli("predict", trained_run, write(listing), "--images", scenes, "-o", tmp_path / "out")[0] == 0
    results = json.loads((tmp_path / "out/results.json").read_text())
    assert results and all(
        entry["image_id"] == "x7" and entry["category_id"].startswith("c-") for entry in results
    )


def test_a_folder_with_twins_and_an_unreadable_image(exported, scenes, tmp_path, cli):
    for folder in "ab":
        (tmp_path / "in" / folder).mkdir(parents=True)
        shutil.copy(scenes / "images/val_0001.jpg", tmp_path / "in" / folder / "=x.JPG")
    (tmp_path / "in/a/broken.png").write_bytes(b"no image")
    out = tmp_path / "in/out"
    for _ in range(2):  # the first run's overlays must not become the second's input
        status, _, errors = cli(
            "predict", exported, tmp_path / "in", "-o", out, "--overlays", "--polygons", "--csv"
        )
        assert status == 2 and "broken.png is truncated" in errors
        assert len(list(out.glob("overlays/*.jpg"))) == len(list(out.glob("polygons/*.geojson"))) == 2
    results, images = (json.loads((out / name).read_text()) for name in ("results.json", "images.json"))
    assert {entry["image_id"] for entry in results} == {image["id"] for image in images["images"]} == {1, 3}
    with (out / "objects.csv").open(newline="") as stream:
        rows = list(csv.DictReader(stream))
    best = shapely.from_geojson(min(out.glob("polygons/*")).read_text()).geoms[0]
    objects = load_predictor(exported)(scenes / "images/val_0001.jpg").objects()
    assert len(rows) == 2 * len(objects)
    assert "c4" in rows[0] and best.is_valid
    assert best.area == pytest.approx(shapely.Polygon(objects.polygons[0]).area, rel=0.002)
    assert float(rows[0]["area"]) == mask_api.area(objects.rles()[0])  # a count of pixels
    (drawn,) = mask_api.frPyObjects([np.ravel(best.exterior.coords).tolist()], objects.height, objects.width)
    assert float(rows[0]["area"]) == pytest.approx(mask_api.area(drawn), rel=0.01)
    assert float(rows[0]["perimeter"]) == pytest.approx(objects.measure()["perimeter"][0])


def test_nothing_readable_leaves_earlier_results(exported, scenes, tmp_path, cli):
    assert cli("predict", exported, scenes / "images/val_0001.jpg", "-o", tmp_path)[0] == 0
    earlier = (tmp_path / "results.json").read_text()
    (tmp_path / "a.mp4").write_bytes(b"no video")
    assert cli("predict", exported, tmp_path / "a.mp4", "-o", tmp_path)[0] == 2
    assert (tmp_path / "results.json").read_text() == earlier


def test_video(exported, scenes, tmp_path, cli):
    video = cv2.VideoWriter(str(tmp_path / "a.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 5, (64, 64))
    for number in range(1, 4):
        video.write(cv2.imread(str(scenes / f"images/val_000{number}.jpg")))
    video.release()
    assert cli("predict", exported, tmp_path / "a.avi", "-o", tmp_path / "out")[0] == 0
    assert {entry["image_id"] for entry in json.loads((tmp_path / "out/results.json").read_text())} == {
        1,
        2,
        3,
    }


def test_tiles_find_what_the_whole_image_hides(exported, scenes, tmp_path, cli):
    write_image(tmp_path / "large.png", np.tile(read_image(scenes / "images/val_0001.jpg"), (6, 6, 1)))
    words = ["predict", exported, tmp_path / "large.png", "--min-score", 0.2, "-o"]
    assert cli(*words, tmp_path / "whole", "--whole")[0] == 0
    assert "at the trained magnification" in cli(*words, tmp_path / "tiled")[2]
    whole, tiled = (
        len(json.loads((tmp_path / name / "results.json").read_text())) for name in ("whole", "tiled")
    )
    assert tiled > max(2 * whole, 36)


def test_mistakes(trained_run, exported, scenes, tmp_path, cli):
    (tmp_path / "bad.onnx").write_bytes(exported.read_bytes()[:999])
    image = scenes / "images/val_0001.jpg"
    for words, message in (
        ((tmp_path / "bad.onnx", image, "-o", tmp_path), "damaged"),
        ((tmp_path, image, "-o", tmp_path), "holds no checkpoint"),
        ((trained_run, tmp_path / "missing", "-o", tmp_path), "no such file"),
        ((trained_run, image, "-o", trained_run), "is a run folder"),
        ((exported, image, "-o", tmp_path, "--min-score", 0.01), "lower --min-score"),
    ):
        status, _, errors = cli("predict", *words)
        assert status == 2 and message in errors


def test_a_run_serves_as_a_basis(trained_run, scenes, tmp_path, cli):
    assert cli("encode", scenes / "val.json", "--basis", trained_run, "-o", tmp_path / "codes.npz")[0] == 0
    stored, own = ShapeCode.load(tmp_path / "codes.npz"), load_predictor(trained_run).model.decoder.coder.code
    assert (stored.bases == own.bases).all()
