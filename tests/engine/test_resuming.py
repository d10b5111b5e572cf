"""A resumed run keeps its own data, split, config and minutes, and refuses what conflicts."""

import json
import shutil
import subprocess
import sys

import pytest
from doc_programs import ROOT

from eigencontour_d2 import ContourTrainer, InputError, get_config, train
from eigencontour_d2.engine.checkpoints import read_checkpoint

STARTED_WITH = {"SOLVER.MAX_ITER": 7, "INPUT.WINDOW": 64, "SOLVER.IMS_PER_BATCH": 2}


@pytest.fixture(scope="module")
def unfinished(scenes, tmp_path_factory):
    run_step, folder = ContourTrainer.run_step, tmp_path_factory.mktemp("unfinished") / "run"

    def stop_at_4(trainer):
        if trainer.iter == 4:
            raise KeyboardInterrupt
        run_step(trainer)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ContourTrainer, "run_step", stop_at_4)
        options = {"config": "quick_schedules/detector", "minutes": 0.02, "overrides": STARTED_WITH}
        train(scenes / "train.json", output=folder, val_fraction=0.3, **options)
    return folder


@pytest.fixture
def run(unfinished, scenes, tmp_path, monkeypatch):
    """A copy of that run in another place, from the data's folder."""
    monkeypatch.chdir(scenes)
    return shutil.copytree(unfinished, tmp_path / "run")


@pytest.mark.parametrize(
    "words",
    [
        [],
        ["train.json"],
        ["train.json", "--val-fraction", 0.3, "--config", "quick_schedules/detector", "--minutes", 0.02],
        ["INPUT.WINDOW", 64],
    ],
)
def test_it_keeps_its_own_settings(run, cli, words):
    before, split = read_checkpoint(run).settings, (run / "split/val.json").read_text()
    assert cli("train", "-o", run, "--resume", *words)[0] == 0
    after = read_checkpoint(run).settings
    assert {key for key in before if before[key] != after[key]} == {
        "OUTPUT_DIR",
        "DATASETS.TRAIN",
        "DATASETS.TEST",
    }
    assert (run / "split/val.json").read_text() == split and after["SOLVER.MINUTES"] == 0.02
    scored = {entry["image_id"] for entry in json.loads((run / "results.json").read_text())}
    assert scored <= {image["id"] for image in json.loads(split)["images"]}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["train.json", "--config", "fast"], "the run has"),
        (["--config", "default"], "the run has"),
        (["train.json", "INPUT.WINDOW", 96], "INPUT.WINDOW 64"),
        (["train.json", "--weights", "other.pth"], "MODEL.WEIGHTS"),
        (["train.json", "--val-fraction", 0.1], "not the data and the split"),
        (["train.json", "--val-fraction", 0], "not the data and the split"),
        (["train.json", "--val", "val.json"], "not the data and the split"),
        (["val.json"], "not the data and the split"),
    ],
)
def test_conflicts_are_refused_and_change_nothing(run, cli, words, cause):
    def files():
        return {path: path.read_bytes() for path in run.rglob("*.*") if path.name != "log.txt"}

    before = files()
    status, _, errors = cli("train", "-o", run, "--resume", *words)
    assert status == 2 and cause in errors and files() == before


def test_other_data_is_refused_under_any_name(run, scenes):
    data = {"DATASETS.TRAIN": (str(scenes / "train.json"),), "OUTPUT_DIR": str(run)}
    with pytest.raises(InputError, match="not the data that the run was started on"):
        ContourTrainer(get_config(None, data), resume=True)


def test_the_schedule_and_the_rate_may_change(run, tmp_path):
    shipped = ROOT / "configs/quick_schedules/detector.yaml"
    (tmp_path / "edited.yaml").write_text(f"_BASE_: {shipped}\nSOLVER:\n  BASE_LR: 0.001\n")
    cfg = ContourTrainer(
        get_config(tmp_path / "edited.yaml", {"OUTPUT_DIR": run, "SOLVER.MINUTES": 3}), True
    ).cfg
    assert (cfg.SOLVER.BASE_LR, cfg.SOLVER.MINUTES, cfg.SOLVER.MAX_ITER) == (0.001, 3, 7)


def test_train_net_needs_only_the_folder(run):
    subprocess.run([sys.executable, ROOT / "tools/train_net.py", "--resume", "OUTPUT_DIR", run], check=True)
    assert read_checkpoint(run).settings["INPUT.WINDOW"] == 64 and (run / "scores.json").exists()


def test_there_must_be_a_checkpoint(scenes, tmp_path, cli):
    status, _, errors = cli("train", scenes / "train.json", "-o", tmp_path / "new", "--resume")
    assert status == 2 and "no checkpoint to resume" in errors and not (tmp_path / "new").exists()
