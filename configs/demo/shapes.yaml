# `sgg-d2 demo`: everything is trained from scratch on 128-pixel scenes, so nothing is downloaded.
_BASE_: ../small/base.yaml
MODEL:
  TIMM:
    NAME: resnet10t
    PRETRAINED: false
    OUT_FEATURES: [res2, res3]
  TEXT_ENCODER:
    NAME: ""
  WORD_VECTORS:
    SOURCE: random
    DIM: 32
  RELATION:
    TASK: sgdet
    IN_FEATURES: [res3]
    ADAPTER_DROPOUT: 0.0
    FC_DIM: 128
    PAIRS_PER_IMAGE: 16
    FREQUENCY_BIAS: false  # a shape's class says nothing about its relations
    CONTEXT:
      HIDDEN_DIM: 64
  FPN:
    IN_FEATURES: [res3]
    OUT_CHANNELS: 48
  ANCHOR_GENERATOR:
    SIZES: [[22, 32, 48]]
    ASPECT_RATIOS: [[1.0]]
  RPN:
    IN_FEATURES: [p3]
    BATCH_SIZE_PER_IMAGE: 64
    PRE_NMS_TOPK_TRAIN: 100
    PRE_NMS_TOPK_TEST: 100
    POST_NMS_TOPK_TRAIN: 40
    POST_NMS_TOPK_TEST: 40
  ROI_HEADS:
    IN_FEATURES: [p3]
    BATCH_SIZE_PER_IMAGE: 32
    POSITIVE_FRACTION: 0.5
    SCORE_THRESH_TEST: 0.2
  ROI_BOX_HEAD:
    FC_DIM: 128
INPUT:
  MIN_SIZE_TRAIN: [128]
  MIN_SIZE_TEST: 128
SOLVER:
  BASE_LR: 0.003
  MAX_ITER: 300
  CHECKPOINT_PERIOD: 1000
  DETECTOR:
    ITER_FACTOR: 1.0
    IMS_PER_BATCH: 6
    BASE_LR: 0.003
TEST:
  DETECTIONS_PER_IMAGE: 8
