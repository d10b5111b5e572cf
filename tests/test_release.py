"""What users stored with the release, and the programs that they took from its docs, go on working."""

import io
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile

import cv2
import numpy as np
import pytest
import torch
from doc_programs import D2_TOOLS, ROOT, run_blocks, shortened
from drawn_classes import write_class_folders

from eigencontour_d2.engine.checkpoints import read_checkpoint

RELEASE = "493d6d6"


def released_files(folder, code, *words):
    program = [sys.executable, ROOT / "tests/released_files.py", *words]
    done = subprocess.run(
        program, cwd=folder, env=os.environ | {"PYTHONPATH": str(code)}, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()[-3000:]


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """The release's source."""
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this copy has no git history back to {RELEASE}")
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module")
def stored(release, scenes, tmp_path_factory):
    """A folder of the files that the release's code has made, and of its own results from them."""
    folder = shutil.copytree(scenes, tmp_path_factory.mktemp("stored") / "files")
    write_class_folders(folder / "photos")
    released_files(folder, release, "make", "then.npz")
    assert torch.load(folder / "demo/model_final.pth")["format_version"] == 1
    return folder


def test_stored_files_give_the_same_results(stored):
    released_files(stored, ROOT, "use", "now.npz")
    then, now = (np.load(stored / name) for name in ("then.npz", "now.npz"))
    assert sorted(then) == sorted(now)
    for name, expected in then.items():
        assert expected.size, name
        if expected.dtype.kind == "U":
            assert now[name].tolist() == expected.tolist(), name
        else:
            np.testing.assert_allclose(now[name], expected, atol=1e-3, err_msg=name)


@pytest.mark.parametrize(
    ("run", "words"),
    [
        ("unfinished-split", []),
        ("unfinished-split", ["train.json", "--val-fraction", 0.3, "--config", "fast"]),
        ("unfinished", ["train.json"]),
    ],
)
def test_unfinished_runs_resume(stored, tmp_path, monkeypatch, cli, run, words):
    monkeypatch.chdir(stored)
    copy = shutil.copytree(run, tmp_path / "run")
    before = read_checkpoint(copy)
    assert cli("train", "val.json", "-o", copy, "--resume")[0] == 2
    assert cli("train", "-o", copy, "--resume", "--config", "default")[0] == 2
    assert cli("train", *words, "-o", copy, "--resume")[0] == 0
    after = read_checkpoint(copy)
    assert (before.content["iteration"], after.content["iteration"]) == (2, 11)
    then, now = (json.loads(json.dumps(each.manifest().settings)) for each in (before, after))
    assert now.items() >= then.items()
    assert after.manifest().native_size == 64
    steps = {int(state["step"]) for state in after.content["trainer"]["optimizer"]["state"].values()}
    assert max(steps) == 12  # the optimizer went on too
    scored = {entry["image_id"] for entry in json.loads((copy / "results.json").read_text())}
    assert len(scored) <= (18 if "split" in run else 6) and (copy / "scores.json").exists()


def runnable(text):
    """With the placeholders of the synopses filled in, and without the commands that build the project."""
    text = re.sub(r"```bash\nmake demo.*?```", "", shortened(text), flags=re.DOTALL)
    text = re.sub(r"\s+\[-[^\]\n]*\]", "", text)
    fillings = {
        "ANN.json": "train.json",
        "TRAIN.json": "train.json",
        "VAL.json": "val.json",
        "-o DIR": "-o study",
    }
    fillings |= {"caltech101 --preset PRESET --shots N": "photos", "results.json": "demo/results.json"}
    fillings |= {"OUTPUT_DIR run": "OUTPUT_DIR second-run"}
    for placeholder, filling in fillings.items():
        text = text.replace(placeholder, filling)
    detections = """
import torch
from detectron2.structures import Boxes, Instances
from eigencontour_d2 import read_image
rgb_image = read_image("photo.jpg")
instances = Instances((64, 64), pred_boxes=Boxes(torch.tensor([[0, 0, 50, 50]])))
"""
    return text.replace("\ninstances = relabel_instances", f"{detections}instances = relabel_instances")


@pytest.mark.parametrize(
    "name",
    [
        "README",
        "check",
        "descriptor-study",
        "grouping",
        "metrics",
        "prediction",
        "recipes",
        "shapes",
        "training",
    ],
)
def test_the_programs_of_its_docs_run(release, stored, scenes, tmp_path, name):
    if name == "recipes" and not (D2_TOOLS / "train_net.py").exists():
        pytest.skip("this build of detectron2 does not install its scripts")
    folder = shutil.copytree(scenes, tmp_path / "work")
    photo = cv2.imread(str(scenes / "images/val_0001.jpg"))
    for each in ("photos", "crops", "new"):
        write_class_folders(folder / each)
    for each in ("photo.jpg", "slide.tif", "new/1.jpg"):
        cv2.imwrite(str(folder / each), photo)
    video = cv2.VideoWriter(str(folder / "clip.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), 5, (64, 64))
    video.write(photo)
    video.release()
    (folder / "demo").symlink_to(stored / "demo")
    if name == "prediction":
        (folder / "run").symlink_to(stored / "demo")
        shutil.copy(scenes / "val.json", folder / "test.json")
        shutil.copytree(scenes / "images", folder / "photos", dirs_exist_ok=True)
    text = (release / ("README.md" if name == "README" else f"docs/{name}.md")).read_text()
    assert "```bash" in runnable(text)
    run_blocks(runnable(text), folder, scenes)
