# `default` on a small network with no pretrained weights, so that nothing is downloaded.
_BASE_: default.yaml
MODEL:
  BACKBONE:
    BOTTOM_UP: Darknet
  DARKNET:
    VARIANT: tiny
SOLVER:
  BASE_LR: 0.03
