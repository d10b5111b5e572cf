"""What follows from the data, and that what a user says stands."""

import copy
import pickle

import numpy as np
import pytest
from detectron2.config import CfgNode, get_cfg

from eigencontour_d2 import InputError, add_eigencontour_config, get_config, read_coco
from eigencontour_d2.engine.plan import Statistics, is_sided, plan
from eigencontour_d2.manifest import Manifest, flattened
from eigencontour_d2.model_zoo import config_file


@pytest.fixture
def planned(write, clean):
    """Plans for `clean` as it then is, with images of 600 x 400 unless it is told others."""

    def make(cfg, start=None, width=600, height=400):
        for image in clean["images"]:
            image.update(width=width, height=height)
        return plan(cfg, Statistics.of(read_coco(write(clean))), start)

    return make


def set_outlines(clean, outline_of):
    for entry in clean["annotations"]:
        entry.update(segmentation=outline_of(entry), bbox=None, area=None)


def test_settings_follow_the_data_unless_the_user_sets_them(planned, clean):
    clean["categories"][0]["name"] = "left_hand"
    clean["annotations"] = [{**entry, "id": None} for entry in clean["annotations"] * 100]
    cfg = planned(get_config(), None, 3000, 2000)
    assert (cfg.INPUT.RANDOM_FLIP, cfg.TEST.DETECTIONS_PER_IMAGE) == ("none", 500)
    assert (cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.SCALE) == (0, 1.5)  # objects this small make it a slide
    assert planned(get_config("default", {"INPUT.SCALE": 0.0}), None, 3000, 2000).INPUT.MIN_SIZE_TEST == 2048
    fixed = planned(get_config("default", ["INPUT.MIN_SIZE_TEST", 512, "INPUT.WINDOW", 96]), None, 3000, 2000)
    assert (fixed.INPUT.MIN_SIZE_TEST, fixed.INPUT.WINDOW, fixed.INPUT.MAX_SIZE_TEST) == (512, 96, 768)


@pytest.mark.parametrize("name", ["default", "fast", "eigen_rcnn", "paper_tiny"])
def test_a_typed_key_stands_though_it_has_the_shipped_value(planned, clean, name):
    clean["categories"][0]["name"] = "left_hand"
    shipped, free = flattened(get_config(name)), flattened(planned(get_config(name)))
    derived = [
        key for key in shipped if shipped[key] != free[key] and not key.endswith(("NUM_CLASSES", "FROM_DATA"))
    ]
    assert len(derived) >= 6
    for key in derived:
        assert flattened(planned(get_config(name, {key: shipped[key]})))[key] == shipped[key], key


def test_accurate_enlarges_fine_objects_and_keeps_its_foundation_for_others(planned, clean):
    def choice(cfg):
        return cfg.MODEL.BACKBONE.BOTTOM_UP, cfg.INPUT.MIN_SIZE_TEST

    fine = planned(get_config("accurate"))
    assert choice(planned(get_config())) == ("TimmBackbone", 512) and choice(fine) == ("TimmBackbone", 672)
    assert choice(planned(get_config("accurate"), Manifest.of(flattened(fine), []))) == choice(fine)
    assert choice(planned(get_config("accurate", {"MODEL.CONTOURS.MAP_SIDE": 8})))[1] == 512
    typed = get_config("accurate", {"MODEL.BACKBONE.BOTTOM_UP": "FoundationBackbone"})
    assert choice(planned(typed)) == ("FoundationBackbone", 512)
    set_outlines(clean, lambda _: [[50, 50, 150, 50, 150, 150, 50, 150]])
    assert choice(planned(get_config("accurate"))) == ("FoundationBackbone", 320)


def test_the_enlargement_brings_in_no_more_rays(planned, clean):
    set_outlines(clean, lambda _: [[50, 50, 94, 50, 94, 66, 50, 66]])
    usual, enlarged = planned(get_config()), planned(get_config("accurate"))
    assert enlarged.INPUT.MIN_SIZE_TEST > usual.INPUT.MIN_SIZE_TEST
    assert enlarged.MODEL.CONTOURS.RAY_STEP.RAYS == usual.MODEL.CONTOURS.RAY_STEP.RAYS == 24
    assert planned(get_config("default", {"INPUT.SIZE_FACTOR": 2.0})).MODEL.CONTOURS.RAY_STEP.RAYS == 48


def test_every_way_of_setting_a_key_counts(planned, tmp_path):
    (tmp_path / "mine.yaml").write_text(f"_BASE_: {config_file('default')}\nINPUT:\n  WINDOW: 272\n")
    assigned, listed, stock = get_config(), get_config(), get_cfg()
    assigned.INPUT.WINDOW = 272
    listed.merge_from_list(["INPUT.WINDOW", "272"])
    add_eigencontour_config(stock)
    stock.merge_from_file(str(tmp_path / "mine.yaml"))
    for cfg in (assigned, listed, stock, get_config(tmp_path / "mine.yaml")):
        for twin in (cfg, cfg.clone(), pickle.loads(pickle.dumps(cfg))):
            final = planned(twin)
            assert (final.INPUT.WINDOW, final.INPUT.MIN_SIZE_TEST) == (272, 512)
    assert planned(get_config()).INPUT.WINDOW == 128


def test_small_objects_get_more_and_smaller_windows(planned, clean):
    def windows(*config):
        cfg = planned(get_config(*config))
        return cfg.SOLVER.IMS_PER_BATCH, cfg.INPUT.WINDOW

    assert windows("default") == windows("fast") == (8, 128)
    assert windows("default", {"SOLVER.IMS_PER_BATCH": 4}) == (4, 192)
    assert windows("mask_rcnn") == windows("paper_tiny") == (4, 192)
    set_outlines(clean, lambda _: [[9, 9, 139, 9, 139, 139, 9, 139]])
    assert windows("default") == (4, 192)


def test_a_plan_leaves_its_config_alone_and_is_final(planned, clean):
    cfg = get_config()
    before, final = cfg.dump(), planned(cfg)
    assert cfg.dump() == before and planned(final, None, 3000, 2000).dump() == final.dump()
    twin = copy.deepcopy(cfg)
    twin.INPUT.WINDOW = 64
    assert cfg.is_open("INPUT.WINDOW") and not twin.is_open("INPUT.WINDOW")


def test_a_typed_class_count_must_be_right_and_a_files_gives_way(planned, tmp_path):
    with pytest.raises(InputError, match="set to 7, but the training data has 2"):
        planned(get_config("eigen_rcnn", ["MODEL.ROI_HEADS.NUM_CLASSES", 7]))
    (tmp_path / "config.yaml").write_text(get_config("eigen_rcnn", ["MODEL.ROI_HEADS.NUM_CLASSES", 7]).dump())
    assert planned(get_config(tmp_path / "config.yaml")).MODEL.ROI_HEADS.NUM_CLASSES == 2


@pytest.mark.parametrize(
    ("scale", "overrides", "levels", "rays"),
    [
        (1, [], 2, 24),
        (10, [], 3, 48),
        (10, ["MODEL.TIMM.MAX_STRIDE", 16], 2, 48),
        (1, ["MODEL.TIMM.MAX_STRIDE", 32, "MODEL.CONTOURS.RAY_STEP.RAYS", 64], 3, 64),
        (1, ["MODEL.YOLO_NECK.CHANNELS", [16, 32, 32, 32]], 3, 24),
        (1, ["MODEL.BACKBONE.BOTTOM_UP", "Darknet"], 3, 24),
    ],
)
def test_levels_and_ray_grid_follow_the_objects_size(planned, clean, scale, overrides, levels, rays):
    set_outlines(clean, lambda entry: np.multiply(entry["segmentation"], scale).tolist())
    cfg = planned(get_config("default", overrides))
    assert (len(cfg.MODEL.YOLO.IN_FEATURES), cfg.MODEL.CONTOURS.RAY_STEP.RAYS) == (levels, rays)


def test_fine_tuning_keeps_the_layers_and_suits_the_rest_to_the_new_data(planned, clean):
    start = Manifest.of(flattened(planned(get_config("default", {"MODEL.TIMM.NAME": "resnet18"}))), [], 400)
    set_outlines(clean, lambda entry: np.multiply(entry["segmentation"], 10).tolist())
    cfg = planned(get_config(), start)
    assert (cfg.MODEL.TIMM.NAME, len(cfg.MODEL.YOLO.IN_FEATURES)) == ("resnet18", 2)
    assert (cfg.MODEL.CONTOURS.RAY_STEP.RAYS, cfg.INPUT.MIN_SIZE_TEST) == (48, 320)


def test_small_frilled_objects_keep_the_fine_ray_grid(planned, clean):
    angles = np.linspace(0, 2 * np.pi, 200, endpoint=False)
    burr = 20 + (8 + 4 * np.cos(17 * angles))[:, None] * np.c_[np.cos(angles), np.sin(angles)]
    set_outlines(clean, lambda _: [burr.ravel().tolist()])
    assert planned(get_config("default", {"MODEL.CONTOURS.MAP_SIDE": 0})).MODEL.CONTOURS.RAY_STEP.RAYS == 48


@pytest.mark.parametrize(
    ("name", "side"), [("default", 56), ("fast", 48), ("eigen_rcnn", 56), ("paper_tiny", 0)]
)
def test_thin_objects_get_maps_and_a_larger_input(planned, clean, name, side):
    assert planned(get_config(name)).MODEL.CONTOURS.MAP_SIDE == 0
    set_outlines(clean, lambda _: [[0, 0, 100, 0, 100, 5, 0, 5]])
    cfg, stars = planned(get_config(name)), planned(get_config(name, {"MODEL.CONTOURS.MAP_SIDE": 0}))
    assert (side, 0) == (cfg.MODEL.CONTOURS.MAP_SIDE, stars.MODEL.CONTOURS.MAP_SIDE)
    assert (cfg.INPUT.MIN_SIZE_TEST > stars.INPUT.MIN_SIZE_TEST) == bool(side)


@pytest.mark.parametrize(
    ("overrides", "test_size", "training_sizes"),
    [
        ([], 256, (222, 374)),
        (["INPUT.MIN_SIZE_TEST", 520], 520, (400, 676)),
        (["INPUT.MIN_SIZE_TEST", 256], 256, (197, 333)),
    ],
)
def test_fast_predicts_below_its_middle_training_size(planned, clean, overrides, test_size, training_sizes):
    set_outlines(clean, lambda _: [[9, 9, 99, 9, 99, 99, 9, 99]])
    cfg = planned(get_config("fast", overrides))
    assert (cfg.INPUT.MIN_SIZE_TEST, tuple(cfg.INPUT.MIN_SIZE_TRAIN)) == (test_size, training_sizes)


def test_which_names_are_sided():
    assert all(map(is_sided, ["left", "Right lung", "arm_left", "LeftEye", "turnRight", "KIDNEY-LEFT"]))
    assert not any(map(is_sided, ["bright spot", "cleft", "upright", "leftover", "BRIGHT"]))


def test_other_projects_can_add_and_merge_their_keys(tmp_path):
    cfg = get_config()
    theirs = cfg.MODEL.THEIRS = CfgNode()
    theirs.DEPTH = 1
    cfg.MODEL.FREE = CfgNode(new_allowed=True)
    (tmp_path / "a.yaml").write_text("MODEL:\n  THEIRS:\n    DEPTH: 2\n  FREE:\n    ANYTHING: 3\n")
    cfg.merge_from_file(str(tmp_path / "a.yaml"))
    assert (cfg.MODEL.THEIRS.DEPTH, cfg.MODEL.FREE.ANYTHING) == (2, 3)
    other = get_config("fast")
    other.merge_from_other_cfg(get_config("demo"))
    assert other.MODEL.BACKBONE.BOTTOM_UP == "Darknet" and "PROVISIONAL" not in other.dump()
