"""Validation along the way, and the state that becomes the model."""

import json
from pathlib import Path

import pytest
import torch
from detectron2.engine import hooks

from eigencontour_d2 import ContourTrainer, InputError, evaluate, get_config, load_predictor
from eigencontour_d2.engine import validation


@pytest.fixture
def fine_tuning(scenes, trained_run, tmp_path, monkeypatch):
    monkeypatch.setattr(validation, "MIN_SECONDS", 0)
    monkeypatch.setattr(validation, "SHARE", 1e6)
    data = {"DATASETS.TRAIN": (str(scenes / "train.json"),), "DATASETS.TEST": (str(scenes / "val.json"),)}
    solver = {"SOLVER.MAX_ITER": 10, "SOLVER.BASE_LR": 1e-6, "SOLVER.CHECKPOINT_PERIOD": 0, "SEED": 0}
    return get_config(
        "demo", data | solver | {"MODEL.WEIGHTS": str(trained_run), "OUTPUT_DIR": str(tmp_path)}
    )


def at_step(number, action):
    return hooks.CallbackHook(after_step=lambda trainer: trainer.iter + 1 == number and action(trainer))


def spoil(trainer):
    with torch.no_grad():
        for weights in trainer.model.head.parameters():
            weights.mul_(0.1)


def interrupt(_):
    raise KeyboardInterrupt


def test_a_clearly_better_state_becomes_the_model_also_across_resuming(fine_tuning, scenes, tmp_path):
    trainer = ContourTrainer(fine_tuning)
    trainer.register_hooks([at_step(5, spoil), at_step(7, interrupt)])
    with pytest.raises(KeyboardInterrupt):
        trainer.train()
    trainer = ContourTrainer(fine_tuning, resume=True)
    ap = trainer.train()["segm"]["AP"]
    assert [probe.step for probe in trainer.validation.probes] == [2, 4, 6, 8]
    assert ap == pytest.approx(max(probe.ap for probe in trainer.validation.probes)) and ap > 25
    assert evaluate(scenes / "val.json", load_predictor(tmp_path))["AP"] == pytest.approx(ap, abs=0.5)
    assert json.loads((tmp_path / "scores.json").read_text())["AP"] == ap
    assert "was clearly better" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_report_of_the_users_own_is_not_replaced(fine_tuning, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(InputError, match=r"report\.html is not from"):
        ContourTrainer(fine_tuning)


def test_otherwise_the_last_state_stays(fine_tuning):
    trainer, last = ContourTrainer(fine_tuning), []
    trainer.register_hooks([at_step(10, lambda own: last.append(validation.copied_weights(own.model)))])
    trainer.train()
    stored = torch.load(Path(fine_tuning.OUTPUT_DIR, "model_final.pth"), weights_only=True)
    assert all(torch.equal(value.cpu(), last[0][name]) for name, value in stored["model"].items())
    assert stored["trainer"]["hooks"]["Validation"]["best"] is None
