# `default` for photos: a frozen DINOv2 says what things are, and a small trained network where they end.
_BASE_: default.yaml
MODEL:
  BACKBONE:
    BOTTOM_UP: FoundationBackbone
