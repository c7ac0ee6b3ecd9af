# Visual Genome (VG150) on a frozen X-101-32x8d FPN detector, as both papers use it.
_BASE_: ../base.yaml
MODEL:
  WEIGHTS: models/vg150_detector  # from `sgg-d2 convert`
  INCLUSIVE_BOXES: true
  PIXEL_MEAN: [102.9801, 115.9465, 122.7717]
  BACKBONE:
    NAME: build_resnet_fpn_backbone
  RESNETS:
    DEPTH: 101
    NUM_GROUPS: 32
    WIDTH_PER_GROUP: 8
    STRIDE_IN_1X1: false
    OUT_FEATURES: [res2, res3, res4, res5]
  FPN:
    IN_FEATURES: [res2, res3, res4, res5]
  ANCHOR_GENERATOR:
    SIZES: [[32], [64], [128], [256], [512]]
    ASPECT_RATIOS: [[0.23232838, 0.63365731, 1.28478321, 3.15089189]]
  RPN:
    IN_FEATURES: [p2, p3, p4, p5, p6]
    PRE_NMS_TOPK_TRAIN: 6000
    PRE_NMS_TOPK_TEST: 6000
    POST_NMS_TOPK_TRAIN: 1000
    POST_NMS_TOPK_TEST: 1000
  ROI_HEADS:
    IN_FEATURES: [p2, p3, p4, p5]
    NUM_CLASSES: 150
  ROI_BOX_HEAD:
    FC_DIM: 4096
    POOLER_TYPE: ROIAlign
DATASETS:
  TRAIN: [vg150_train]
  VAL: [vg150_val]
  TEST: [vg150_test]
INPUT:
  MIN_SIZE_TRAIN: [600]
  MAX_SIZE_TRAIN: 1000
  MIN_SIZE_TEST: 600
  MAX_SIZE_TEST: 1000
  RANDOM_FLIP: horizontal  # VG150 has no left or right
SOLVER:
  BASE_LR: 0.001
  RATE_PER_IMAGE: true
  DETECTOR:
    BASE_LR: 0.001
  WEIGHT_DECAY_NORM: 0.0001  # the releases decay norm weights like any other
  WARMUP_ITERS: 500
  CHECKPOINT_PERIOD: 2000
TEST:
  EVAL_PERIOD: 2000
