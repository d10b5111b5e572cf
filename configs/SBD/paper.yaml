_BASE_: ../Base-Paper.yaml
DATASETS:
  TRAIN: ("sbd_train",)
  TEST: ("sbd_val",)
SOLVER:
  MAX_ITER: 35000
