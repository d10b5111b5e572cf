"""detectron2's own LazyConfig Mask R-CNN, with the eigencontour head and a timm backbone."""

from detectron2 import model_zoo
from detectron2.config import LazyCall as L
from detectron2.layers import ShapeSpec

from eigencontour_d2.modeling.decoder import ContourDecoder
from eigencontour_d2.modeling.mask_head import EigenContourMaskHead
from eigencontour_d2.modeling.ray_step import RayStep

from .common import bottom_up, coder, constants, dataloader, lr_multiplier, optimizer, train  # noqa: F401

model = model_zoo.get_config("common/models/mask_rcnn_fpn.py").model
model.backbone.bottom_up = bottom_up
model.backbone.in_features = ["res2", "res3", "res4", "res5"]
model.pixel_mean, model.pixel_std = "${constants.pixel_mean}", "${constants.pixel_std}"
model.input_format = "RGB"
model.roi_heads.num_classes = "${constants.num_classes}"
model.roi_heads.mask_pooler = None
model.roi_heads.mask_head = L(EigenContourMaskHead)(
    input_shape={f"p{level}": L(ShapeSpec)(channels=256, stride=2**level) for level in range(2, 6)},
    decoder=L(ContourDecoder)(coder=coder, ray_step=L(RayStep)(in_channels=256, stride=4)),
)
