_BASE_: [base.yaml, ../options/best.yaml]
MODEL:
  PIXEL_MEAN: [122.771, 116.746, 104.094]
  PIXEL_STD: [68.501, 66.632, 70.323]
  TIMM:
    NAME: resnet50_clip.openai
  RELATION:
    IN_FEATURES: [res5]
INPUT:
  MIN_SIZE_TRAIN: [320]
  MAX_SIZE_TRAIN: 448
  MIN_SIZE_TEST: 320
  MAX_SIZE_TEST: 448
  RANDOM_FLIP: horizontal  # it turns itself off where a predicate is of left or right
SOLVER:
  IMS_PER_BATCH: 8
  MAX_ITER: 500
OUTPUT_DIR: output/small/best
