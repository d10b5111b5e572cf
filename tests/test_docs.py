"""Runs the code in the docs and the docstrings."""

import doctest
import importlib
import json
import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def run_blocks(page, folder, datasets, languages=("bash", "python")):
    """Each shell block runs by itself; the Python blocks run together, after them."""
    for name in ("configs", "tools"):
        (folder / name).symlink_to(ROOT / name)
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "DETECTRON2_DATASETS": str(datasets),
        "D2_TOOLS": f"{sysconfig.get_path('purelib')}/tools",
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    }
    blocks = {
        kind: re.findall(rf"```{kind}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL) for kind in languages
    }
    commands = [["bash", "-ec", block] for block in blocks.get("bash", [])]
    for command in [*commands, [sys.executable, "-c", "\n".join(blocks["python"])]]:
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, f"{command[-1]}\n{done.stdout[-2000:]}\n{done.stderr[-3000:]}"
    return done.stdout


def test_recipes(scenes, tmp_path):
    if not Path(sysconfig.get_path("purelib"), "tools/train_net.py").exists():
        pytest.skip("this build of detectron2 does not install its scripts")
    run_blocks("docs/recipes.md", tmp_path, scenes)
    output = tmp_path / "output"
    assert "Starting training from iteration 6" in (output / "stock/log.txt").read_text()
    assert all((output / run / "model_final.pth").exists() for run in ("lazy-detector", "lazy-rcnn", "two"))
    assert "AP_F" in json.loads((output / "ours/evaluation/scores.json").read_text())


def test_shapes_page(scenes, tmp_path):
    assert float(run_blocks("docs/shapes.md", tmp_path, scenes, ["python"]).split()[-1]) > 0.9


def test_prediction_page(scenes, trained_run, tmp_path, cli):
    (tmp_path / "run").symlink_to(trained_run)
    (tmp_path / "photo.jpg").symlink_to(scenes / "images/val_0001.jpg")
    assert cli("export", trained_run, "-o", tmp_path / "model.onnx")[0] == 0
    assert re.search(
        "ellipse|triangle|rectangle|star|clover",
        run_blocks("docs/prediction.md", tmp_path, scenes, ["python"]),
    )
    assert (tmp_path / "outlined.jpg").exists()


@pytest.mark.parametrize("module", ["shapes.outlines", "shapes.code", "metrics.boundary"])
def test_docstrings(module):
    failed, attempted = doctest.testmod(importlib.import_module(f"eigencontour_d2.{module}"))
    assert attempted and not failed
