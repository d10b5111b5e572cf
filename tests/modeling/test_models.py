import copy

import numpy as np
import pytest
import torch
from detectron2 import model_zoo as stock_zoo
from detectron2.data import DatasetCatalog, DatasetMapper, MetadataCatalog
from detectron2.modeling import build_model
from detectron2.utils.events import EventStorage
from references import square

from eigencontour_d2 import ContourMapper, ContourTrainer, InputError, contours, polygons_to_rles
from eigencontour_d2.data.catalog import register_paths
from eigencontour_d2.engine.checkpoints import Checkpoint, ContourCheckpointer
from eigencontour_d2.io.images import write_image
from eigencontour_d2.model_zoo import config_names
from eigencontour_d2.modeling.instances import to_predictions
from eigencontour_d2.shapes.rle import rles_to_bitmaps

SMALL = [
    *(
        "INPUT.MIN_SIZE_TRAIN",
        (64, 64),
        "INPUT.MIN_SIZE_TEST",
        64,
        "INPUT.WINDOW",
        64,
        "DATALOADER.NUM_WORKERS",
        0,
    ),
    *("MODEL.RPN.POST_NMS_TOPK_TRAIN", 8, "MODEL.RPN.POST_NMS_TOPK_TEST", 8, "TEST.DETECTIONS_PER_IMAGE", 5),
    *("MODEL.ROI_HEADS.NUM_CLASSES", 5, "MODEL.RETINANET.NUM_CLASSES", 5, "MODEL.RESNETS.NORM", "BN"),
    *(
        item
        for node in ("YOLO", "ROI_HEADS", "RETINANET")
        for item in (f"MODEL.{node}.SCORE_THRESH_TEST", 0.0)
    ),
]
OUR_HEAD = [
    "MODEL.MASK_ON",
    True,
    "MODEL.ROI_MASK_HEAD.NAME",
    "EigenContourMaskHead",
    "MODEL.ROI_MASK_HEAD.POOLER_TYPE",
    "",
]
RESNET18 = ["MODEL.RESNETS.DEPTH", 18, "MODEL.RESNETS.RES2_OUT_CHANNELS", 64]
TINY_DARKNET = ["MODEL.BACKBONE.BOTTOM_UP", "Darknet", "MODEL.DARKNET.VARIANT", "tiny"]
MASK_RCNN = stock_zoo.get_config_file("COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x.yaml")


def step_and_predict(cfg, mapper_class=ContourMapper):
    """Takes training steps with and without objects, then gives the output for a 128 x 192 image."""
    torch.manual_seed(0)
    register_paths(cfg.DATASETS.TRAIN)
    records = DatasetCatalog.get(cfg.DATASETS.TRAIN[0])[:2]
    model, mapper = build_model(cfg), mapper_class(cfg, True)
    for batch in (records, [{**record, "annotations": []} for record in records]):
        model.zero_grad()
        with EventStorage():
            total = sum(model([mapper(record) for record in batch]).values())
        total.backward()
        assert total.isfinite()
        # Distributed training stops if any parameter goes unused.
        assert [
            name for name, each in model.named_parameters() if each.requires_grad and each.grad is None
        ] == []
    with torch.no_grad():
        (output,) = model.eval()([{"image": mapper(records[0])["image"], "height": 128, "width": 192}])
    found = output["instances"]
    assert found.image_size == (128, 192) and len(found) > 0
    if found.has("pred_maps"):
        masks = rles_to_bitmaps(to_predictions(found).rles(), 128, 192)
        assert np.array_equal(found.pred_masks.cpu().numpy(), masks)
    elif found.has("pred_contours"):
        masks = rles_to_bitmaps(polygons_to_rles(contours(found).cpu().numpy(), 128, 192), 128, 192)
        assert np.array_equal(found.pred_masks.cpu().numpy(), masks) and masks.any()
    return output


@pytest.mark.parametrize("name", [name for name in config_names() if not name.startswith("Grouping")])
def test_every_config_trains_and_predicts(quick_config, name):
    found = step_and_predict(quick_config(name, *SMALL))["instances"]
    assert found.has("pred_contours") == (name != "mask_rcnn") and contours(found).shape == (
        len(found),
        120 if name == "fast" else 360,
        2,
    )


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x.yaml", ["MODEL.CONTOURS.RAY_STEP.ENABLED", False]),
        (
            "COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x.yaml",
            ["INPUT.MASK_FORMAT", "bitmask", "MODEL.CONTOURS.CODE", "paper"],
        ),
        (
            "Misc/cascade_mask_rcnn_R_50_FPN_1x.yaml",
            ["MODEL.CONTOURS.PER_CATEGORY", True, "MODEL.CONTOURS.DIM", 6],
        ),
    ],
)
def test_the_mask_head_in_stock_models_under_the_stock_mapper(quick_config, name, overrides):
    cfg = quick_config(stock_zoo.get_config_file(name), *SMALL, *RESNET18, *OUR_HEAD, *overrides)
    assert step_and_predict(cfg, DatasetMapper)["instances"].has("pred_contours")


@pytest.mark.parametrize("name", ["demo", "quick_schedules/rcnn"])
def test_the_map_step_uses_every_weight_under_the_stock_mapper(quick_config, monkeypatch, name):
    monkeypatch.setattr("eigencontour_d2.modeling.map_step.PRIOR_LOGIT", 2)  # so that it finds something
    cfg = quick_config(name, *SMALL, "MODEL.CONTOURS.MAP_SIDE", 16)
    assert step_and_predict(cfg, DatasetMapper)["instances"].pred_masks.any()


@pytest.fixture
def rich_dataset(tmp_path):
    """Registered as users do it, with keypoints and semantic labels beside the masks."""
    write_image(tmp_path / "a.png", np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8))
    write_image(tmp_path / "labels.png", np.ones((64, 64, 3), np.uint8))
    thing = {"bbox": [9, 9, 50, 50], "bbox_mode": 0, "category_id": 0, "segmentation": [square(9, 9, 41)]}
    record = {
        "file_name": str(tmp_path / "a.png"),
        "sem_seg_file_name": str(tmp_path / "labels.png"),
        "image_id": 1,
    }
    record.update(height=64, width=64, annotations=[{**thing, "keypoints": [20, 20, 2, 40, 40, 2]}])
    DatasetCatalog.register(str(tmp_path), lambda: [copy.deepcopy(record)] * 2)
    MetadataCatalog.get(str(tmp_path)).set(
        thing_classes=["thing"], keypoint_names=["l", "r"], keypoint_flip_map=[("l", "r")]
    )
    return ["DATASETS.TRAIN", (str(tmp_path),), "DATASETS.TEST", (), "MODEL.ROI_HEADS.NUM_CLASSES", 1]


def test_the_mask_head_beside_a_keypoint_head(quick_config, rich_dataset):
    path = stock_zoo.get_config_file("COCO-Keypoints/keypoint_rcnn_R_50_FPN_1x.yaml")
    keypoints = ["MODEL.ROI_KEYPOINT_HEAD.NUM_KEYPOINTS", 2, "MODEL.ROI_KEYPOINT_HEAD.CONV_DIMS", (8,)]
    found = step_and_predict(quick_config(path, *SMALL, *RESNET18, *OUR_HEAD, *rich_dataset, *keypoints))[
        "instances"
    ]
    assert len(found.pred_keypoints) == len(found.pred_contours)


def test_the_mask_head_in_panoptic_fpn(quick_config, rich_dataset):
    path = stock_zoo.get_config_file("COCO-PanopticSegmentation/panoptic_fpn_R_50_1x.yaml")
    keep_all = ["MODEL.PANOPTIC_FPN.COMBINE.INSTANCES_CONFIDENCE_THRESH", 0.0]
    _, segments = step_and_predict(
        quick_config(path, *SMALL, *RESNET18, *OUR_HEAD, *rich_dataset, *keep_all)
    )["panoptic_seg"]
    assert any(segment["isthing"] for segment in segments)


@pytest.mark.parametrize("bottom_up", [TINY_DARKNET, ["MODEL.TIMM.NAME", "resnet10t"]])
@pytest.mark.parametrize(
    ("name", "builder"),
    [("faster_rcnn", "build_any_fpn_backbone"), ("retinanet", "build_any_retinanet_backbone")],
)
def test_our_backbones_in_stock_detectors(quick_config, name, builder, bottom_up):
    path = stock_zoo.get_config_file(f"COCO-Detection/{name}_R_50_FPN_1x.yaml")
    output = step_and_predict(
        quick_config(path, *SMALL, "MODEL.BACKBONE.NAME", builder, *bottom_up), DatasetMapper
    )
    assert output["instances"].pred_boxes.tensor.isfinite().all()


@pytest.mark.parametrize("head", ["AnchorHead", "PointHead"])
def test_our_heads_on_resnet_fpn(quick_config, head):
    cfg = quick_config(
        MASK_RCNN,
        *SMALL,
        *RESNET18,
        "MODEL.META_ARCHITECTURE",
        "EigenContourDetector",
        "MODEL.YOLO.HEAD",
        head,
    )
    assert step_and_predict(cfg, DatasetMapper)["instances"].has("pred_contours")


def test_a_stock_checkpoint_loads_into_all_but_the_head(quick_config):
    stock, cfg = (
        build_model(quick_config(MASK_RCNN, *RESNET18)),
        quick_config(MASK_RCNN, *RESNET18, *OUR_HEAD),
    )
    model, checkpoint = build_model(cfg), Checkpoint("stock.pth", {"model": stock.state_dict()})
    ContourCheckpointer(model, cfg).load_weights(checkpoint, whole=False)
    for name, value in model.state_dict().items():
        assert "mask_head" in name or torch.equal(value, checkpoint.content["model"][name])
    with pytest.raises(InputError, match="no fitting value"):
        ContourCheckpointer(model, cfg).load_weights(checkpoint, whole=True)


def test_the_mask_head_says_which_key_it_needs(quick_config):
    with pytest.raises(InputError, match="POOLER_TYPE"):
        build_model(quick_config(MASK_RCNN, *RESNET18, *OUR_HEAD[:4]))


def test_an_untrained_model_refuses_to_predict(quick_config):
    with pytest.raises(InputError, match=r"MODEL\.WEIGHTS"):
        build_model(quick_config("demo", *SMALL)).eval()([{"image": torch.zeros(3, 64, 64)}])


@pytest.mark.parametrize(("name", "loss"), [("demo", "loss_cls"), ("paper_tiny", "loss_objectness")])
def test_a_crowd_is_not_learned_as_background(quick_config, name, loss):
    trainer = ContourTrainer(quick_config(name, *SMALL))
    batch = [{**inputs, "instances": inputs["instances"][:0]} for inputs in next(trainer.batches)]
    assert trainer.model(batch)[loss] > 0
    assert (
        trainer.model([{**inputs, "ignored_boxes": torch.tensor([[0.0, 0, 64, 64]])} for inputs in batch])[
            loss
        ]
        == 0
    )
