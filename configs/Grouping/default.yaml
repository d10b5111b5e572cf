# The contour-grouping classifier. A data set is the path of a folder with one subfolder a class,
# below DETECTRON2_DATASETS or not. Images that were learned from are left out of the scores.
VERSION: 2
MODEL:
  META_ARCHITECTURE: ContourGroupingClassifier
  DEVICE: cpu
  GROUPING:
    PRESET: default
    SHOTS: 2  # 0 learns from every image
INPUT:
  FORMAT: RGB
  MIN_SIZE_TEST: 0  # the classifier scales images itself
DATASETS:
  TRAIN: ("caltech101",)
  TEST: ("caltech101",)
SEED: 0
OUTPUT_DIR: output/grouping
