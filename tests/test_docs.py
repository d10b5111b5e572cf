"""Runs the code in the docs and the docstrings."""

import doctest
import inspect
import json
import re
import shutil

import pytest
from bent_shapes import wells
from doc_programs import D2_TOOLS, ROOT, run_blocks, shortened

import eigencontour_d2


def page(name):
    return (ROOT / name).read_text()


@pytest.fixture
def workspace(scenes, trained_run, tmp_path, monkeypatch):
    """The current folder, with the files that examples name."""
    shutil.copytree(scenes, tmp_path, dirs_exist_ok=True)
    shutil.copy(scenes / "images/val_0001.jpg", tmp_path / "photo.jpg")
    (tmp_path / "run").symlink_to(trained_run)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_recipes(scenes, tmp_path):
    if not (D2_TOOLS / "train_net.py").exists():
        pytest.skip("this build of detectron2 does not install its scripts")
    run_blocks(page("docs/recipes.md"), tmp_path, scenes)
    output = tmp_path / "output"
    assert "Starting training from iteration 6" in (output / "stock/log.txt").read_text()
    runs = ("lazy-detector", "lazy-rcnn", "two", "own")
    assert all((output / run / "model_final.pth").exists() for run in runs)
    assert "AP_F" in json.loads((output / "ours/evaluation/scores.json").read_text())


def test_shapes_page(scenes, tmp_path):
    assert float(run_blocks(page("docs/shapes.md"), tmp_path, scenes, ["python"]).split()[-1]) > 0.9


def test_prediction_page(workspace):
    eigencontour_d2.export("run", "model.onnx")
    printed = run_blocks(page("docs/prediction.md"), workspace, workspace, ["python"])
    assert re.search("ellipse|triangle|rectangle|star|clover", printed)
    assert (workspace / "outlined.jpg").exists()


def test_measuring_and_analysing_in_python(workspace):
    printed = run_blocks(
        page("docs/measurements.md") + page("docs/analysis.md"), workspace, workspace, ["python"]
    )
    assert printed.endswith(", 96, 2)\n")


def test_tutorial(trained_run, tmp_path):
    """On generated wells. To be brief, it fine-tunes a small model, which has never seen a worm."""
    (tmp_path / "worms").mkdir()
    for split, rows in (("train", "AB"), ("val", "C")):
        bends = {f"{row}{column:02}.jpg": 2.2 * (column <= 12) for row in rows for column in range(8, 18)}
        content = wells(bends, len(rows), folder=tmp_path / "worms/images", length=28)
        (tmp_path / f"worms/{split}.json").write_text(json.dumps(content))
    brief = f"--config demo --weights {trained_run} --seed 0 SOLVER.MAX_ITER 120 SOLVER.BASE_LR 0.02"
    run_blocks(page("docs/tutorial.md").replace("--minutes 5", brief), tmp_path, tmp_path, ["bash"])
    assert "Where the AP goes" in (tmp_path / "run/report.html").read_text(encoding="utf-8")
    for folder in ("shapes", "all-shapes"):
        assert "The groups differ" in (tmp_path / folder / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["README.md", "docs/python.md"])
def test_training_from_python(workspace, name):
    (workspace / "run").unlink()
    run_blocks(shortened(page(name)), workspace, workspace, ["python"])
    assert (workspace / "run/scores.json").exists() and (workspace / "outlined.png").exists()


@pytest.mark.parametrize("name", eigencontour_d2.__all__)
def test_every_public_name_documents_its_arguments_and_has_an_example_that_runs(workspace, name):
    public = {each: getattr(eigencontour_d2, each) for each in eigencontour_d2.__all__}
    text = inspect.getdoc(public[name])
    arguments = [] if name == "InputError" else inspect.signature(public[name]).parameters
    assert [each for each in arguments if not re.search(rf"^    (\w+, )*{each}(, \w+)*: ", text, re.M)] == []
    example = doctest.DocTestParser().get_doctest(text, public, name, None, 0)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(example)
    assert attempted and not failed
