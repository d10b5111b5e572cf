# `default` for deployment: a backbone that ONNX Runtime runs quickly, a smaller input and a lighter ray step.
_BASE_: default.yaml
MODEL:
  TIMM:
    NAME: mobilenetv3_large_100.ra_in1k
    FREEZE_NORMS: True
INPUT:
  SIZE_FACTOR: 0.9
  TEST_SIZE_FACTOR: 0.9  # still well inside the range of training sizes
PROVISIONAL:
  MODEL:
    YOLO_NECK:
      CHANNELS: [32, 48, 48, 48]
    YOLO:
      CANDIDATE_THRESH: 0.2
    CONTOURS:
      RAYS: 120
      RAY_STEP:
        RAYS: 36
        SAMPLES: 12
        CHANNELS: 16
