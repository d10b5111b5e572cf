"""Runs that need processes of their own."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from argparse import Namespace
from pathlib import Path

import pytest
import torch
from rank_probe import train_and_report

from eigencontour_d2.engine.checkpoints import read_checkpoint
from eigencontour_d2.engine.processes import launch_processes

TRAIN_NET = Path(__file__).parents[2] / "tools/train_net.py"


@pytest.fixture
def loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"tcp://127.0.0.1:{probe.getsockname()[1]}"


def test_two_ranks_share_one_basis_and_survive_empty_images(quick_config, scenes, write, loopback, tmp_path):
    content = json.loads((scenes / "val.json").read_text())
    content["annotations"] = [entry for entry in content["annotations"] if entry["image_id"] <= 2]
    data = ["DATASETS.TRAIN", (str(write(content)),), "DATASETS.TEST", (), "DATASETS.IMAGE_ROOT", str(scenes)]
    variants = [
        ("detector", "SOLVER.AMP.ENABLED", True),
        ("detector", "MODEL.CONTOURS.RAY_STEP.ENABLED", False),
        ("detector", "MODEL.CONTOURS.MAP_SIDE", 16),
        ("rcnn",),
    ]
    configs = [
        quick_config(f"quick_schedules/{name}", *data, *keys, "OUTPUT_DIR", str(tmp_path / str(index)))
        for index, (name, *keys) in enumerate(variants)
    ]
    launch_processes(
        train_and_report,
        Namespace(num_gpus=2, num_machines=1, machine_rank=0, dist_url=loopback, configs=configs),
        "cpu",
    )
    for cfg in configs:
        first, second = (torch.load(Path(cfg.OUTPUT_DIR) / f"rank{rank}.pt") for rank in (0, 1))
        assert (first.pop("fits"), second.pop("fits")) == (1, 0)
        assert first["bases"].any() and all(torch.equal(first[name], second[name]) for name in first)


def test_two_machines_evaluate_as_one_process_does(trained_run, loopback, tmp_path):
    flags = [
        "--eval-only",
        "--config-file",
        trained_run / "config.yaml",
        "--num-machines",
        "2",
        "--dist-url",
        loopback,
    ]
    settings = ["MODEL.WEIGHTS", trained_run, "OUTPUT_DIR", tmp_path]
    machines = [
        subprocess.Popen([sys.executable, TRAIN_NET, *flags, "--machine-rank", rank, *settings])
        for rank in "01"
    ]
    assert [machine.wait(300) for machine in machines] == [0, 0]
    merged, single = (
        json.loads((folder / "scores.json").read_text()) for folder in (tmp_path / "evaluation", trained_run)
    )
    for name in ("AP", "AP_F", "AP_boundary", "AP_box"):
        assert merged[name] == pytest.approx(single[name], abs=0.01)


def test_a_run_killed_while_saving_resumes(scenes, tmp_path, cli):
    run = tmp_path / "run"
    words = ["train", scenes / "train.json", "-o", run, "--config", "quick_schedules/detector"]
    endless = ["SOLVER.MAX_ITER", "100000", "SOLVER.CHECKPOINT_PERIOD", "1"]
    process = subprocess.Popen([sys.executable, "-m", "eigencontour_d2", *words, *endless])
    while not ((run / "last_checkpoint").exists() and any(run.glob(".partial-*.pth"))):
        assert process.poll() is None
        time.sleep(0.002)
    os.kill(process.pid, signal.SIGKILL)
    process.wait()
    step = read_checkpoint(run).content["iteration"]
    assert cli(*words)[0] == 2
    assert cli(*words, "--resume", "SOLVER.MAX_ITER", step + 3)[0] == 0
    assert read_checkpoint(run).content["iteration"] == step + 2 and (run / "scores.json").exists()
    assert not any(run.glob(".partial-*"))
