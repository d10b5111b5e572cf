import csv
import json
import shutil
import subprocess
import sys

import pytest
from drawn_classes import CLASSES, write_class_folders

from eigencontour_d2.io.images import read_image

ODD_NAME = r"=$\oops{$ 猫"


@pytest.fixture
def folder(tmp_path):
    return write_class_folders(tmp_path / "classes")


@pytest.fixture
def model(cli, folder, tmp_path):
    (folder / "ring/.DS_Store").write_text("stray")
    assert cli("grouping", "learn", folder, "-o", tmp_path / "model.npz", "--shots", 2)[:2] == (0, "")
    return tmp_path / "model.npz"


def is_drawn(path):
    return read_image(path).std() > 10


def test_classify(cli, model, tmp_path):
    unseen = write_class_folders(tmp_path / "unseen", count=1, first_seed=50)
    status, output, _ = cli("grouping", "classify", model, unseen, "--explain", tmp_path / "why", "--json")
    report = json.loads(output)
    assert status == 0
    for name in CLASSES:
        path = str(unseen / name / "0.png")
        assert report["predictions"][path][0] == report["explanations"][path]["class"] == name
        assert sorted(report["predictions"][path]) == CLASSES
        assert is_drawn(report["explanations"][path]["picture"])
    assert len(list((tmp_path / "why").iterdir())) == 3
    assert cli("grouping", "classify", model, path, "--top", 1)[1].startswith(f"{path}: triangle (0.")


def test_evaluate_writes_its_report_with_names_as_text(cli, folder, tmp_path):
    (folder / "ring").rename(folder / ODD_NAME)
    out = tmp_path / "report"
    status, output, _ = cli("grouping", "evaluate", folder, "--folds", 2, "--ablate", "--json", "-o", out)
    report = json.loads(output)
    assert (status, report["accuracy"], report["mean_rank"]) == (0, 100, 1)
    assert report == json.loads((out / "report.json").read_text())
    with (out / "classes.csv").open(encoding="utf-8-sig") as stream:
        assert next(csv.DictReader(stream))["class"] == f"'{ODD_NAME}"
    assert all(is_drawn(out / f"{name}.png") for name in ("ranks_and_weights", "ablation", "similar_classes"))


def test_evaluate_prints_a_summary(cli, folder):
    assert "accuracy  100.0%" in cli("grouping", "evaluate", folder, "--folds", 1, "--square")[1]


def test_pictures(cli, folder, tmp_path):
    (folder / "ring").rename(folder / ODD_NAME)
    model, image = tmp_path / "paper.npz", folder / ODD_NAME / "0.png"
    cli("grouping", "learn", folder, "-o", model, "--preset", "paper")
    assert cli("grouping", "show", image, "-o", tmp_path / "show.png")[0] == 0
    assert cli("grouping", "pairs", model, "-o", tmp_path / "pairs.png")[0] == 0
    assert cli("grouping", "classify", model, image, "--explain", tmp_path)[0] == 0
    assert all(is_drawn(tmp_path / name) for name in ("show.png", "pairs.png", "0000_0.png"))


def test_mistakes_are_named_and_lose_nothing(cli, folder, model, tmp_path):
    broken, image, before = folder / "ring/broken.png", folder / "ring/0.png", model.read_bytes()
    broken.write_text("no picture")
    shutil.copytree(folder / "square", tmp_path / "lonely/square")
    (tmp_path / "empty").mkdir()
    for words, message in [
        (["learn", folder, "-o", model], str(broken)),
        (["learn", tmp_path / "lonely", "-o", model], "lonely has 1"),
        (["learn", folder, "-o", model, "--seed", -1], "seed 0 or more"),
        (["evaluate", folder], str(broken)),
        (["classify", model, broken, "--json"], str(broken)),
        (["classify", model, tmp_path / "empty"], "no images in"),
        (["classify", image, image], "not a grouping classifier"),
        (["pairs", model, "-o", tmp_path / "a.png", "--classes", "oval"], "'oval' is not one of"),
        (["show", image, "-o", image], "the image itself"),
    ]:
        status, output, errors = cli("grouping", *words)
        assert (status, output) == (2, "")
        assert message in errors
    assert model.read_bytes() == before


def test_it_needs_no_torch(model, folder):
    script = "import sys; sys.modules['torch'] = None; import eigencontour_d2.cli as c; sys.exit(c.main())"
    command = [sys.executable, "-c", script, "grouping", "classify", model, folder / "ring/0.png"]
    assert b"0.png: ring" in subprocess.run(command, capture_output=True, check=True).stdout
