# The paper's detector on a full data set. The paper's text gives no schedule; these are YOLOv3's habits.
_BASE_: paper.yaml
MODEL:
  BACKBONE:
    BOTTOM_UP: TimmBackbone
    FREEZE_AT: 0
  TIMM:
    NAME: darknet53.c2ns_in1k
DATALOADER:
  CACHE_MEGABYTES: 0
SOLVER:
  IMS_PER_BATCH: 32
  BASE_LR: 0.005
  ADAMW:
    PRETRAINED_FACTOR: 0.25
  WARMUP_ITERS: 1000
  CHECKPOINT_PERIOD: 5000
