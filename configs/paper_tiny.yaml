# The paper's detector on the tiny Darknet, at a size chosen from the data.
_BASE_: paper.yaml
MODEL:
  DARKNET:
    VARIANT: tiny
  YOLO_NECK:
    CHANNELS: [32, 64, 128]
    CONVS: 3
INPUT:
  # As in Base-Data.yaml, which leaves them to the data.
  MIN_SIZE_TRAIN: (232, 392)
  MAX_SIZE_TRAIN: 648
  MIN_SIZE_TEST: 304
  MAX_SIZE_TEST: 504
  WINDOW: 272
SOLVER:
  BASE_LR: 0.03
