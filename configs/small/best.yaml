_BASE_: [base.yaml, ../options/best.yaml]
MODEL:
  TIMM:
    NAME: vit_small_patch14_dinov2.lvd142m
    SQUARE: 336
  RELATION:
    IN_FEATURES: [res4]
INPUT:
  MIN_SIZE_TRAIN: [320]
  MAX_SIZE_TRAIN: 448
  MIN_SIZE_TEST: 320
  MAX_SIZE_TEST: 448
  RANDOM_FLIP: horizontal  # it turns itself off where a predicate is of left or right
SOLVER:
  IMS_PER_BATCH: 8
  MAX_ITER: 0  # as many as SOLVER.EPOCHS takes
OUTPUT_DIR: output/small/best
