# For a few hundred photos and a laptop: the papers' modules, narrower, on a frozen ImageNet network.
_BASE_: ../base.yaml
MODEL:
  PIXEL_MEAN: [123.675, 116.28, 103.53]
  PIXEL_STD: [58.395, 57.12, 57.375]
  BACKBONE:
    NAME: TimmBackbone
  TIMM:
    NAME: resnet18.a1_in1k
  TEXT_ENCODER:
    NAME: RN50-quickgelu
  WORD_VECTORS:
    SOURCE: clip
  RELATION:
    IN_FEATURES: [res4, res5]
    ADAPTER_DIM: 32
    ADAPTER_DROPOUT: 0.5
    POOLER_RESOLUTION: 4
    FC_DIM: 256
    PAIRS_PER_IMAGE: 96
    SPATIAL:
      FRAME: union  # masks this coarse would lose small objects in the whole image
      BN_MOMENTUM: 0.1  # the papers' momenta need thousands of steps
    CONTEXT:
      HIDDEN_DIM: 128
      BN_MOMENTUM: 0.1
    EMBEDDING:
      PENET:
        DIM: 192

  # The detector, for SGDet.
  NECK_ON: true
  FPN:
    IN_FEATURES: [res3, res4, res5]
    OUT_CHANNELS: 64
  ANCHOR_GENERATOR:
    SIZES: [[20, 32, 48], [72, 104, 144], [200, 280, 380]]
  RPN:
    IN_FEATURES: [p3, p4, p5]
    PRE_NMS_TOPK_TRAIN: 300
    PRE_NMS_TOPK_TEST: 300
    POST_NMS_TOPK_TRAIN: 200
    POST_NMS_TOPK_TEST: 200
  ROI_HEADS:
    IN_FEATURES: [p3, p4, p5]
    BATCH_SIZE_PER_IMAGE: 64
  ROI_BOX_HEAD:
    POOLER_RESOLUTION: 5
    FC_DIM: 512
    CLS_AGNOSTIC_BBOX_REG: true
INPUT:
  FORMAT: RGB
  MIN_SIZE_TRAIN: [384]
  MAX_SIZE_TRAIN: 512
  MIN_SIZE_TEST: 384
  MAX_SIZE_TEST: 512
DATALOADER:
  NUM_WORKERS: 0
  ASPECT_RATIO_GROUPING: false
  CACHE:
    ENABLED: true
SOLVER:
  OPTIMIZER: adamw
  BASE_LR: 0.002
  WEIGHT_DECAY: 0.05
  IMS_PER_BATCH: 16
  MAX_ITER: 300
  WARMUP_ITERS: 30
  LR_SCHEDULER_NAME: WarmupCosineLR
  CHECKPOINT_PERIOD: 100
  AMP:
    ENABLED: true
  DETECTOR:
    ITER_FACTOR: 4.0
    IMS_PER_BATCH: 4
    BASE_LR: 0.001
TEST:
  DETECTIONS_PER_IMAGE: 32
