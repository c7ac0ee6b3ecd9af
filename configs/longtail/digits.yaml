# The same code on the 8x8 digits that scikit-learn ships, small enough for a CPU.
_BASE_: base.yaml
MODEL:
  TEXT_ENCODER:
    NAME: RN50-quickgelu
DATASETS:
  LONG_TAIL:
    NAME: digits
    IMBALANCE: 20
INPUT:
  RANDOM_FLIP: none
SOLVER:
  IMS_PER_BATCH: 64
  MAX_ITER: 400
  STEPS: [320, 360]
  WARMUP_ITERS: 50
