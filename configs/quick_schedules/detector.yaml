# A few steps with no download: it shows that a set-up runs, and learns next to nothing.
_BASE_: ../demo.yaml
DATALOADER:
  NUM_WORKERS: 0
SOLVER:
  MAX_ITER: 6
  WARMUP_ITERS: 2
  CHECKPOINT_PERIOD: 3
