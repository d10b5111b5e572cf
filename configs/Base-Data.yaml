# Input and schedule for a few minutes of CPU time on one's own data.
VERSION: 2
# These values hold until the data or trained weights give others. Set a key anywhere else, and it stands.
PROVISIONAL:
  MODEL:
    PIXEL_MEAN: [123.675, 116.28, 103.53]
    PIXEL_STD: [58.395, 57.12, 57.375]
    BACKBONE:
      BOTTOM_UP: TimmBackbone
    TIMM:
      NAME: convnext_atto.d2_in1k
    CONTOURS:
      COVER_PENALTY: 0.5
  INPUT:
    FORMAT: RGB
    MIN_SIZE_TRAIN: (232, 392)
    MAX_SIZE_TRAIN: 648
    MIN_SIZE_TEST: 304
    MAX_SIZE_TEST: 504
    WINDOW: 272
  SOLVER:
    IMS_PER_BATCH: 4
    WARMUP_ITERS: 150
MODEL:
  MASK_ON: True
  BACKBONE:
    FREEZE_AT: 2
  TIMM:
    FREEZE_DEPTHWISE: True
INPUT:
  FROM_DATA: True
  MIN_SIZE_TRAIN_SAMPLING: range
  COLOUR_JITTER: 0.25
DATALOADER:
  FILTER_EMPTY_ANNOTATIONS: False  # an image with no objects is a negative example
  ASPECT_RATIO_GROUPING: False
  CACHE_MEGABYTES: 1000
SOLVER:
  BASE_LR: 0.02
  BFLOAT16: True
  ADAMW:
    ENABLED: True
    PRETRAINED_FACTOR: 0.08
  CLIP_GRADIENTS:  # for detectron2's SGD
    ENABLED: True
    CLIP_TYPE: norm
    CLIP_VALUE: 1.0
  LR_SCHEDULER_NAME: WarmupCosineLR
  MAX_ITER: 5000
  WARMUP_FACTOR: 0.05
  CHECKPOINT_PERIOD: 500
  CHECKPOINTS_KEPT: 1
