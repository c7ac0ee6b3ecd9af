# Long-tailed classification with ResNet-32, for `sgg-d2 classify`. Add +hp, +eql_v1 and so on.
VERSION: 2
SEED: 0
MODEL:
  PIXEL_MEAN: [125.3, 123.0, 113.9]
  PIXEL_STD: [63.0, 62.1, 66.7]
  RESNETS:
    DEPTH: 32
  TEXT_ENCODER:
    NAME: RN101-quickgelu
  RELATION:
    CLASSIFIER:
      HP:
        LEVELS: [bp, iip]  # without a background, FIP's samples would be BP's
    LOSS:
      FOCAL:
        ALPHA: 1.0
      EQL_V1:
        SOFTMAX: true
SOLVER:
  IMS_PER_BATCH: 128
  BASE_LR: 0.1
  NESTEROV: true
  WEIGHT_DECAY: 0.0002
  WEIGHT_DECAY_NORM: 0.0002
  WARMUP_ITERS: 0
