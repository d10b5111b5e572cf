# `default` for deployment: a backbone that ONNX Runtime runs quickly, and a lighter ray step.
_BASE_: default.yaml
MODEL:
  BACKBONE:
    FREEZE_AT: 1
  TIMM:
    NAME: mobilenetv3_large_100.ra_in1k
  YOLO_NECK:
    CHANNELS: [32, 48, 48, 48]
  YOLO:
    CANDIDATE_THRESH: 0.15
  CONTOURS:
    RAYS: 120
    RAY_STEP:
      RAYS: 36
      SAMPLES: 12
SOLVER:
  ADAMW:
    PRETRAINED_FACTOR: 0.25
