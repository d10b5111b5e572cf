# `mask_rcnn` with the eigencontour head. These two keys do the same for any FPN model.
_BASE_: mask_rcnn.yaml
MODEL:
  ROI_MASK_HEAD:
    NAME: EigenContourMaskHead
    POOLER_TYPE: ""
