# The one-stage detector for CPUs: anchor-free, with the ray step and M chosen from the data.
_BASE_: Base-Data.yaml
MODEL:
  META_ARCHITECTURE: EigenContourDetector
  BACKBONE:
    NAME: YoloNeck
  YOLO:
    HEAD: PointHead
DATALOADER:
  CROWD_POWER: 1.0
SOLVER:
  DECAY_SHARE: 0.7
  ADAMW:
    MUON_FACTOR: 0.3
PROVISIONAL:
  MODEL:
    YOLO_NECK:
      IN_FEATURES: [res2, res3, res4, res5]
      CHANNELS: [32, 64, 64, 64]
      CONVS: 2
    YOLO:
      ONE_TOWER: True
      CANDIDATE_THRESH: 0.1
    ROI_HEADS:
      NUM_CLASSES: 0  # from the data
