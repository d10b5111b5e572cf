# The paper's detector: YOLOv3 on Darknet-53 at 416 px, with a centre and M = 20 coefficients an anchor.
_BASE_: Base-Data.yaml
MODEL:
  META_ARCHITECTURE: EigenContourDetector
  BACKBONE:
    NAME: YoloNeck
    BOTTOM_UP: Darknet
  YOLO:
    HEAD: AnchorHead
    NMS_THRESH_TEST: 0.45
  CONTOURS:
    CODE: paper
    DIM: 20
    RAY_STEP:
      ENABLED: False
  ROI_HEADS:
    NUM_CLASSES: 0  # from the data
INPUT:
  # The long side becomes 416.
  MIN_SIZE_TRAIN: (320, 512)
  MAX_SIZE_TRAIN: 512
  MIN_SIZE_TEST: 416
  MAX_SIZE_TEST: 416
  WINDOW: 416
