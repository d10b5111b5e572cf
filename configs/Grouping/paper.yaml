_BASE_: default.yaml
MODEL:
  GROUPING:
    PRESET: paper
OUTPUT_DIR: output/grouping_paper
