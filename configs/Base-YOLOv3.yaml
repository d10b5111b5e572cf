# The paper's detector: YOLOv3, with a centre and M = 20 coefficients an anchor.
_BASE_: Base-Data.yaml
MODEL:
  META_ARCHITECTURE: EigenContourDetector
  BACKBONE:
    NAME: YoloNeck
  YOLO:
    HEAD: AnchorHead
PROVISIONAL:
  MODEL:
    BACKBONE:
      BOTTOM_UP: Darknet
    YOLO:
      NMS_THRESH_TEST: 0.45
    CONTOURS:
      CODE: paper
      DIM: 20
      RAY_STEP:
        ENABLED: False
    ROI_HEADS:
      NUM_CLASSES: 0  # from the data
