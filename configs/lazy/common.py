"""Data, backbone and schedule for the LazyConfig examples, which detectron2's `lazyconfig_train_net.py` runs.

The data sets are `train.json` and `val.json` below DETECTRON2_DATASETS.
"""

import torch
from detectron2.config import LazyCall as L
from detectron2.data import (
    build_detection_test_loader,
    build_detection_train_loader,
    get_detection_dataset_dicts,
)
from detectron2.data import transforms as T
from detectron2.solver import get_default_optimizer_params
from fvcore.common.param_scheduler import CosineParamScheduler
from omegaconf import OmegaConf

from eigencontour_d2 import ContourEvaluator, ContourMapper
from eigencontour_d2.data.augmentations import RandomWindow
from eigencontour_d2.data.builtin import register_builtin_datasets
from eigencontour_d2.data.training_shapes import TrainingShapes
from eigencontour_d2.modeling.backbones.timm_backbone import TimmBackbone
from eigencontour_d2.modeling.coder import ContourCoder

register_builtin_datasets()

dataloader = OmegaConf.create()
dataloader.train = L(build_detection_train_loader)(
    dataset=L(get_detection_dataset_dicts)(names=["train.json"], filter_empty=False),
    mapper=L(ContourMapper)(
        augmentations=[L(RandomWindow)(short_sides=(200, 330), max_size=560, side=256), L(T.RandomFlip)()]
    ),
    total_batch_size=4,
    num_workers=0,
)
dataloader.test = L(build_detection_test_loader)(
    dataset=L(get_detection_dataset_dicts)(names="val.json", filter_empty=False),
    mapper=L(ContourMapper)(is_train=False, sizes=(256, 432)),
)
dataloader.evaluator = L(ContourEvaluator)(dataset_name="${..test.dataset.names}")

constants = OmegaConf.create(
    {"num_classes": 1, "pixel_mean": [123.675, 116.28, 103.53], "pixel_std": [58.395, 57.12, 57.375]}
)
bottom_up = L(TimmBackbone)(
    name="resnet18.a1_in1k", pixel_mean="${constants.pixel_mean}", pixel_std="${constants.pixel_std}"
)
coder = L(ContourCoder)(
    num_classes="${constants.num_classes}",
    shapes=L(TrainingShapes)(datasets="${dataloader.train.dataset.names}"),
    dim=32,
)

optimizer = L(torch.optim.AdamW)(params=L(get_default_optimizer_params)(), lr=1e-3, weight_decay=0.05)
lr_multiplier = L(CosineParamScheduler)(start_value=1.0, end_value=0.0)
train = {
    "output_dir": "./output",
    "init_checkpoint": "",
    "max_iter": 5000,
    "amp": {"enabled": False},
    "ddp": {"broadcast_buffers": False},
    "checkpointer": {"period": 1000, "max_to_keep": 2},
    "eval_period": 0,
    "log_period": 20,
    "device": "cuda" if torch.cuda.is_available() else "cpu",
}
