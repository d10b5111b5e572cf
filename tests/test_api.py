import json
import logging
import random

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

import eigencontour_d2
from eigencontour_d2 import InputError, evaluate, export, load_predictor, read_dataset, read_image, train
from eigencontour_d2.manifest import Manifest

QUICK = "quick_schedules/detector"


@pytest.fixture(scope="module", params=["torch", "onnx"])
def predictor(request, trained_run, tmp_path_factory):
    is_exported = request.param == "onnx"
    return load_predictor(
        export(trained_run, tmp_path_factory.mktemp("api") / "a.onnx") if is_exported else trained_run
    )


def test_scores_have_one_form(trained_run, scenes, cli):
    predictor, files = load_predictor(trained_run), (scenes / "val.json", trained_run / "results.json")
    assert predictor.scores == evaluate(*files) == json.loads(cli("evaluate", *files, "--json")[1])
    for truth in (scenes / "val.json", read_dataset(scenes / "val.json", scenes / "images")):
        scores = evaluate(truth, predictor)
        assert scores.keys() == predictor.scores.keys()
        assert scores["AP"] == pytest.approx(predictor.scores["AP"], abs=0.01)


def test_checkpoints_and_onnx_files_hold_the_same_manifest(predictor, trained_run):
    stored = Manifest.from_json(torch.load(trained_run / "model_final.pth")["manifest"], "")
    assert predictor.manifest == stored and stored.native_size == 64 and len(stored.categories) == 5
    assert str(trained_run.parent.parent) not in stored.to_json()


@pytest.mark.parametrize(
    ("text", "message"), [('{"version": 99}', "upgrade"), ("[", "damaged"), ('{"version": 2}', "damaged")]
)
def test_a_newer_or_damaged_manifest_is_named(text, message):
    with pytest.raises(InputError, match=f"a.onnx.*{message}"):
        Manifest.from_json(text, "a.onnx")


def test_every_form_of_an_image_gives_the_same(predictor, scenes, tmp_path):
    path = scenes / "images/val_0001.jpg"
    rgb = read_image(path)
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(rgb)).save(tmp_path / "turned.png", exif=exif)
    in_colour = [
        path,
        str(path),
        Image.fromarray(rgb),
        Image.open(tmp_path / "turned.png"),
        rgb * np.uint16(257),
    ]
    in_colour += [rgb / 255, np.dstack([rgb, np.full_like(grey, 255)]), rgb[..., ::-1].copy()[..., ::-1]]
    deep = grey * np.uint16(257)
    in_grey = [
        grey,
        grey[..., None],
        deep,
        Image.fromarray(grey),
        Image.fromarray(deep),
        Image.fromarray(grey).convert("P"),
    ]
    for reference, forms in ((rgb, in_colour), (np.dstack([grey] * 3), in_grey)):
        expected = predictor(reference)
        assert len(expected) and all(
            np.array_equal(predictor(form).polygons, expected.polygons) for form in forms
        )


@pytest.mark.parametrize("image", [np.zeros((3, 64, 64)), np.zeros((0, 5)), np.zeros(9), None, [["a"]]])
def test_what_is_no_image_is_refused(predictor, image):
    with pytest.raises(InputError, match="height x width"):
        predictor(image)


def test_a_result_draws_itself_and_does_not_hold_a_large_image(predictor, scenes):
    path = scenes / "images/val_0001.jpg"
    picture = predictor(path).plot()
    assert picture._repr_png_().startswith(b"\x89PNG")  # how a notebook shows it
    assert (np.asarray(picture) != np.asarray(predictor(path)[:0].plot())).any()
    large = cv2.resize(read_image(path), (2000, 2000))
    found = predictor(large)
    assert found.image.nbytes < large.nbytes / 50
    assert (found.plot().size, found.plot(large).size) == ((640, 640), (2000, 2000))
    assert "objects among" in repr(found)


def test_a_call_changes_nothing_in_the_process(scenes, tmp_path):
    def state():
        loggers = map(logging.getLogger, ("", "detectron2", "fvcore", "eigencontour_d2"))
        generators = (random.getstate(), np.random.get_state()[1].tolist())
        threads = (cv2.getNumThreads(), torch.get_num_threads())
        return [(each.level, each.propagate, list(each.handlers)) for each in loggers], generators, threads

    before = state()
    trained = train(scenes / "train.json", scenes / "val.json", output=tmp_path, config=QUICK, seed=1)
    load_predictor(export(tmp_path, tmp_path / "a.onnx"))(scenes / "images/val_0001.jpg")
    assert state() == before and "AP_F" in trained.scores
    assert "Scores on" in (tmp_path / "log.txt").read_text()


def test_typed_data_keys_stand_or_conflict(scenes, tmp_path):
    data, val = str(scenes / "train.json"), str(scenes / "val.json")
    train(data, output=tmp_path / "a", config=QUICK, overrides={"DATASETS.TEST": (val,)})
    assert (tmp_path / "a/scores.json").exists() and not (tmp_path / "a/split").exists()
    assert train(data, output=tmp_path / "b", config=QUICK, val_fraction=0).scores is None
    for options, message in (
        ({"minutes": 1, "overrides": {"SOLVER.MINUTES": 2}}, "SOLVER.MINUTES is given twice"),
        ({"val": val, "val_fraction": 0.2}, "no validation file"),
        ({"config": eigencontour_d2.get_config(QUICK, {"MODEL.DEVICE": "gpu"})}, "no device 'gpu'"),
        ({"minutes": -1}, "must be positive"),
        ({"config": "Grouping/default"}, "classifier"),
        ({"overrides": {"MODEL.META_ARCHITECTURE": "Nobody"}}, "no model is registered as 'Nobody'"),
    ):
        with pytest.raises(InputError, match=message):
            train(data, output=tmp_path / "c", **{"config": QUICK, **options})
    with pytest.raises(InputError, match="no output 'overlay'"):
        eigencontour_d2.predict(tmp_path / "a", val, tmp_path / "found", extras=["overlay"])
    with pytest.raises(InputError, match="no training data"):
        train(output=tmp_path / "d")


def test_version(cli, capsys):
    with pytest.raises(SystemExit):
        cli("--version")
    assert capsys.readouterr().out == f"eigencontour {eigencontour_d2.__version__}\n"
