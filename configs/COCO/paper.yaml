_BASE_: ../Base-Paper.yaml
DATASETS:
  TRAIN: ("coco_2017_train",)
  TEST: ("coco_2017_val",)
SOLVER:
  MAX_ITER: 270000
