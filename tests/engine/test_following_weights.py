"""A shipped config with trained weights gives that run's own results."""

import json

import numpy as np
import onnx
import pytest
import torch
import yaml
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.engine import DefaultPredictor
from detectron2.modeling import build_model

from eigencontour_d2 import (
    ContourTrainer,
    InputError,
    export,
    get_config,
    load_predictor,
    read_image,
    register_coco,
)
from eigencontour_d2.engine import jobs
from eigencontour_d2.engine.checkpoints import read_checkpoint

SHORT = ["SOLVER.MAX_ITER", 3, "DATALOADER.NUM_WORKERS", 0]
AS_IN_0_1 = [
    *["MODEL.YOLO.ONE_TOWER", False, "MODEL.TIMM.MAX_STRIDE", 32, "SOLVER.ADAMW.MUON_FACTOR", 0.0],
    *["MODEL.TIMM.FREEZE_NORMS", False, "MODEL.BACKBONE.FREEZE_AT", 1],
]


def without_later_keys(path):
    content = torch.load(path)
    cfg = yaml.safe_load(content["config"])
    del cfg["MODEL"]["YOLO"]["ONE_TOWER"], cfg["SOLVER"]["ADAMW"]["MUON_FACTOR"], cfg["INPUT"]["SIZE_FACTOR"]
    del cfg["MODEL"]["TIMM"]["MAX_STRIDE"], cfg["MODEL"]["TIMM"]["FREEZE_NORMS"]
    del cfg["INPUT"]["TEST_SIZE_FACTOR"]
    for group in content["trainer"]["optimizer"]["param_groups"]:
        del group["muon"]
    del content["manifest"], content["request"]
    torch.save({**content, "config": yaml.safe_dump(cfg), "format_version": 1}, path)


@pytest.mark.parametrize(("overrides", "strides"), [([], [8, 16]), (AS_IN_0_1, [8, 16, 32])])
def test_the_shipped_config_opens_evaluates_and_resumes(quick_config, tmp_path, overrides, strides):
    jobs.train(quick_config("fast", *SHORT, *overrides))
    final = tmp_path / "run/model_final.pth"
    if overrides:
        without_later_keys(final)
    weights, with_weights = read_checkpoint(final).content["model"], ["MODEL.WEIGHTS", str(final)]
    assert load_predictor(final).model.head.strides == strides
    assert "AP" in jobs.evaluate(quick_config("fast", *SHORT, *with_weights))["segm"]
    # As detectron2's own script and `DefaultPredictor` build it.
    assert build_model(quick_config("fast", *with_weights)).state_dict().keys() == weights.keys()
    by_hand = build_model(quick_config("fast")).eval()
    DetectionCheckpointer(by_hand).load(str(final))
    with pytest.raises(InputError, match=r"config\.yaml"):
        by_hand([{"image": torch.zeros(3, 64, 64)}])
    tuned = ContourTrainer(quick_config("fast", *SHORT, *with_weights, "OUTPUT_DIR", str(tmp_path / "tuned")))
    assert all(torch.equal(value.cpu(), weights[key]) for key, value in tuned.model.state_dict().items())
    resumed = ContourTrainer(quick_config("fast", *SHORT, "SOLVER.MAX_ITER", 5), resume=True)
    assert resumed.start_iter == 3 and "AP" in resumed.train()["segm"]


@pytest.mark.parametrize("name", ["default", "fast", "demo", "paper_tiny", "eigen_rcnn", "mask_rcnn"])
def test_default_predictor_gives_the_runs_own_results(quick_config, scenes, tmp_path, name):
    lowest = [item for node in ("YOLO", "ROI_HEADS") for item in (f"MODEL.{node}.SCORE_THRESH_TEST", 0.0)]
    ContourTrainer(quick_config(name, *SHORT, *lowest, "MODEL.CONTOURS.DIM", 12, "DATASETS.TEST", ())).train()
    weights, image = str(tmp_path / "run/model_final.pth"), read_image(scenes / "images/val_0001.jpg")
    assigned = get_config(name)
    assigned.MODEL.WEIGHTS = weights
    typed = get_config(name, ["MODEL.WEIGHTS", weights])
    own = get_config(tmp_path / "run/config.yaml", ["MODEL.WEIGHTS", weights])
    expected, *others = (DefaultPredictor(cfg)(image)["instances"] for cfg in (own, assigned, typed))
    for found in others:
        assert len(found) and torch.equal(found.scores, expected.scores)
        assert torch.equal(found.pred_masks, expected.pred_masks)


def test_typed_keys_do_not_follow_and_other_weights_leave_no_trace(trained_run):
    cfg = get_config("demo", ["INPUT.MAX_SIZE_TEST", 504])
    before = cfg.dump()
    cfg.MODEL.WEIGHTS = str(trained_run / "model_final.pth")
    assert (cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST) == (128, 504)
    cfg.MODEL.WEIGHTS = ""
    assert cfg.dump() == before


def test_a_stock_trainer_fine_tunes_on_the_datas_own_classes(trained_run, scenes, write):
    content = json.loads((scenes / "val.json").read_text())
    content["categories"].append({"id": 9, "name": "sixth"})
    register_coco(name := str(write(content)), name, scenes)
    cfg = get_config(
        "demo", ["MODEL.WEIGHTS", str(trained_run / "model_final.pth"), "DATASETS.TRAIN", (name,)]
    )
    assert len(build_model(cfg).decoder.coder.classes) == 6


def test_the_respelled_graph_of_fast_gives_torchs_outlines(quick_config, scenes, tmp_path):
    jobs.train(quick_config("fast", *SHORT, "SOLVER.MAX_ITER", 30))
    export(tmp_path / "run", tmp_path / "fast.onnx", min_score=0)
    operators = {node.op_type for node in onnx.load(tmp_path / "fast.onnx").graph.node}
    assert "GlobalAveragePool" in operators and "If" not in operators  # an If hides shapes from the optimizer
    image = read_image(scenes / "images/val_0001.jpg")
    ours, exported = (load_predictor(tmp_path / name, min_score=0)(image) for name in ("run", "fast.onnx"))
    assert exported.scores[:5] == pytest.approx(ours.scores[:5], abs=1e-4)
    assert np.abs(exported.polygons - ours.polygons[0]).max(axis=(1, 2)).min() < 0.05
