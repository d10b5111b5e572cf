# The paper's detector on Darknet-53, at 416 px.
_BASE_: Base-YOLOv3.yaml
MODEL:
  DARKNET:
    VARIANT: darknet53
INPUT:
  # The long side becomes 416.
  MIN_SIZE_TRAIN: (320, 512)
  MAX_SIZE_TRAIN: 512
  MIN_SIZE_TEST: 416
  MAX_SIZE_TEST: 416
  WINDOW: 416
