# Slower to predict than `default`. A frozen DINOv2 says what things are, and a small trained network where they end.
_BASE_: default.yaml
PROVISIONAL:
  MODEL:
    BACKBONE:
      BOTTOM_UP: FoundationBackbone  # left out for objects that are finer than its patches
