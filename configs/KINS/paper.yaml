_BASE_: ../Base-Paper.yaml
DATASETS:
  TRAIN: ("kins_2019_amodal_train",)
  TEST: ("kins_2019_amodal_test",)
INPUT:
  # KITTI's images are 1242 x 375, so a long side of 416 would leave pedestrians a few pixels wide.
  MAX_SIZE_TRAIN: 1696
  MAX_SIZE_TEST: 1376
SOLVER:
  MAX_ITER: 45000
