# The paper's detector on the tiny Darknet, at a size chosen from the data.
_BASE_: Base-YOLOv3.yaml
MODEL:
  DARKNET:
    VARIANT: tiny
  YOLO_NECK:
    CHANNELS: [32, 64, 128]
    CONVS: 3
SOLVER:
  BASE_LR: 0.03
