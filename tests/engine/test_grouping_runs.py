import json
import runpy
import shutil
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest
import torch
from detectron2.engine import DefaultPredictor
from detectron2.structures import Boxes, Instances
from drawn_classes import CLASSES, drawing, examples, write_class_folders

from eigencontour_d2.data.class_folders import register_class_folders
from eigencontour_d2.engine.grouping import run_grouping
from eigencontour_d2.errors import InputError
from eigencontour_d2.evaluation.classification import ClassificationEvaluator
from eigencontour_d2.grouping import GroupingClassifier
from eigencontour_d2.model_zoo import get_config
from eigencontour_d2.modeling.grouping import relabel_instances


@pytest.fixture
def options(tmp_path):
    names = (str(write_class_folders(tmp_path / "classes")),)
    return ["DATASETS.TRAIN", names, "DATASETS.TEST", names, "OUTPUT_DIR", str(tmp_path / "run")]


def run(options, eval_only=False, resume=False):
    return run_grouping(get_config("Grouping/default", options), eval_only=eval_only, resume=resume)


@pytest.mark.parametrize("config", ["Grouping/default", "Grouping/paper"])
def test_train_net_learns_and_then_scores_only_unseen_images(options, tmp_path, config):
    main = runpy.run_path(str(Path(__file__).parents[2] / "tools/train_net.py"))["main"]
    main(Namespace(config_file=config, opts=options, eval_only=False, resume=False))
    (learned,) = json.loads((tmp_path / "run/scores.json").read_text()).values()
    assert learned["classification"]["images"] == 6
    assert learned["classification"]["accuracy"] > 80
    for weights in ("run", "run/model_final.pth", "run/classifier.npz"):
        overrides = [*options, "MODEL.WEIGHTS", str(tmp_path / weights), "SEED", 7]
        main(Namespace(config_file=config, opts=overrides, eval_only=True, resume=False))
        assert list(json.loads((tmp_path / "run/evaluation/scores.json").read_text()).values()) == [learned]


def test_a_finished_run_is_kept(options, tmp_path):
    results = run(options)
    written = (tmp_path / "run/model_final.pth").stat().st_mtime_ns
    with pytest.raises(InputError, match="holds a finished run"):
        run(options)
    assert run(options, resume=True) == run(options, eval_only=True, resume=True) == results
    assert (tmp_path / "run/model_final.pth").stat().st_mtime_ns == written


def test_mistakes(options, tmp_path):
    torch.save({"model": {"weight": torch.zeros(1)}}, tmp_path / "detector.pth")
    shutil.copytree(tmp_path / "classes/ring", tmp_path / "other/oval")
    for overrides, eval_only, message in [
        ([], True, "set MODEL.WEIGHTS"),
        (["MODEL.WEIGHTS", str(tmp_path / "detector.pth")], True, "holds no contour-grouping classifier"),
        (["DATASETS.TRAIN", ("nowhere",)], False, "neither a registered data set nor a folder"),
        (["DATASETS.TEST", (str(tmp_path / "other"),)], False, "has not learned: oval"),
        (["MODEL.GROUPING.PRESET", "best"], False, "not a preset"),
        (["MODEL.GROUPING.SHOTS", 0], False, "none is left to test"),
    ]:
        with pytest.raises(InputError, match=message):
            run([*options, *overrides], eval_only)
        assert not (tmp_path / "run").exists()


def test_detectron2s_own_predictor_loads_a_run(options, tmp_path):
    with pytest.raises(InputError, match="learned nothing yet"):
        DefaultPredictor(get_config("Grouping/default"))(drawing("ring"))
    run(options)
    cfg = get_config("Grouping/default", ["MODEL.WEIGHTS", str(tmp_path / "run/model_final.pth")])
    image = drawing("square", 40)
    output = DefaultPredictor(cfg)(image[..., ::-1])
    assert output["pred_class_name"] == "square"
    assert output["scores"].numpy() == pytest.approx(
        GroupingClassifier.load(tmp_path / "run/classifier.npz").scores(image)
    )


def test_the_evaluator_matches_classes_by_name_and_averages_over_them(tmp_path):
    register_class_folders(str(tmp_path), write_class_folders(tmp_path, count=1))
    evaluator = ClassificationEvaluator(str(tmp_path), ["triangle", "oval", "square", "ring"])
    output = {"scores": torch.tensor([0.0, 2, 1, 3])}
    evaluator.process([{"category_id": label} for label in (0, 0, 0, 1)], [output] * 4)
    expected = {"accuracy": 50, "mean_rank": 2, "images": 4, "accuracy-ring": 100, "accuracy-square": 0}
    assert evaluator.evaluate() == {"classification": expected}


def test_relabelling_instances():
    classifier = GroupingClassifier.learn(*examples(2))
    image = np.hstack([drawing(name, 60) for name in CLASSES[::-1]])
    boxes = torch.tensor([[0.0, 0, 75, 60], [75, -9, 150, 99], [150, 0, 225, 60], [500, 5, 500, 5]])
    instances = Instances(
        (60, 225), pred_boxes=Boxes(boxes), scores=torch.ones(4), pred_classes=torch.zeros(4)
    )
    relabelled = relabel_instances(classifier, image, instances)
    assert relabelled.pred_classes[:3].tolist() == [2, 1, 0]
    assert relabelled.scores is instances.scores
    assert not instances.pred_classes.any()
    assert relabel_instances(classifier, image, instances[:0]).class_scores.shape == (0, 3)
