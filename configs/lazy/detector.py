"""The one-stage detector, as a LazyConfig."""

from detectron2.config import LazyCall as L
from detectron2.layers import ShapeSpec

from eigencontour_d2.modeling.backbones.necks import YoloNeck
from eigencontour_d2.modeling.decoder import ContourDecoder
from eigencontour_d2.modeling.detector import EigenContourDetector
from eigencontour_d2.modeling.point_head import PointHead
from eigencontour_d2.modeling.ray_step import RayStep

from .common import bottom_up, coder, constants, dataloader, lr_multiplier, optimizer, train  # noqa: F401

model = L(EigenContourDetector)(
    backbone=L(YoloNeck)(
        bottom_up=bottom_up, in_features=["res2", "res3", "res4", "res5"], channels=[32, 64, 64, 64], convs=2
    ),
    head=L(PointHead)(
        input_shapes=[L(ShapeSpec)(channels=64, stride=stride) for stride in (8, 16, 32)],
        num_classes="${constants.num_classes}",
        contour_size=2 + 20,  # the centre, and the coefficients that are regressed
    ),
    decoder=L(ContourDecoder)(coder=coder, ray_step=L(RayStep)(in_channels=32, stride=4, image_channels=3)),
    in_features=["p3", "p4", "p5"],
    ray_feature="p2",
    pixel_mean="${constants.pixel_mean}",
    pixel_std="${constants.pixel_std}",
)
