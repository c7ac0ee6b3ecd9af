INPUT:
  CROP:
    ENABLED: false
    SIZE:
    - 0.9
    - 0.9
    TYPE: relative_range
  FORMAT: RGB
  MASK_FORMAT: polygon
  MAX_SIZE_TEST: 512
  MAX_SIZE_TRAIN: 512
  MIN_SIZE_TEST: 384
  MIN_SIZE_TRAIN:
  - 384
  MIN_SIZE_TRAIN_SAMPLING: choice
  RANDOM_FLIP: none
MODEL:
  ANCHOR_GENERATOR:
    ANGLES:
    - - -90
      - 0
      - 90
    ASPECT_RATIOS:
    - - 0.5
      - 1.0
      - 2.0
    NAME: DefaultAnchorGenerator
    OFFSET: 0.0
    SIZES:
    - - 20
      - 32
      - 48
    - - 72
      - 104
      - 144
    - - 200
      - 280
      - 380
  BACKBONE:
    FREEZE_AT: 2
    NAME: TimmBackbone
  BERT:
    DIM: 768
    NAME: google-bert/bert-base-uncased
  FPN:
    FUSE_TYPE: sum
    IN_FEATURES:
    - res3
    - res4
    - res5
    NORM: ''
    OUT_CHANNELS: 64
  INCLUSIVE_BOXES: false
  KEYPOINT_ON: false
  LOAD_PROPOSALS: false
  MASK_ON: false
  META_ARCHITECTURE: SceneGraphRCNN
  NECK_ON: true
  PANOPTIC_FPN:
    COMBINE:
      ENABLED: true
      INSTANCES_CONFIDENCE_THRESH: 0.5
      OVERLAP_THRESH: 0.5
      STUFF_AREA_LIMIT: 4096
    INSTANCE_LOSS_WEIGHT: 1.0
  PIXEL_MEAN:
  - 123.675
  - 116.28
  - 103.53
  PIXEL_STD:
  - 58.395
  - 57.12
  - 57.375
  PROPOSAL_GENERATOR:
    MIN_SIZE: 0
    NAME: RPN
  RELATION:
    ADAPTER_DIM: 32
    ADAPTER_DROPOUT: 0.5
    BACKGROUND_KEEP: 1.0
    BALANCE: 0.15
    CLASSIFIER:
      ARGS: {}
      HP:
        ALPHAS:
        - 0.2
        - 0.1
        BP_FORMAT: ctp
        CLASS_SPECIFIC: true
        CONTRAST: samples
        IP_FORMAT: ctp
        LANGUAGE: clip
        LEVELS:
        - bp
        - fip
        - iip
        OMEGA: 0.05
        ON_PROTOTYPES: false
        SGDET_ALPHAS:
        - 0.05
        - 0.1
        TEXT_LOSS: true
      LINEAR:
        PROJECTED: false
      NAME: text
      PROTOTYPES:
        DROPOUT: 0.2
        GAMMA1: 1.0
        GAMMA2: 7.0
        K1: 10
        K2: 1
        LOSSES:
        - e_sim
        - e_euc
        - r_sim
        - r_euc
    CONTEXT:
      ARGS: {}
      BN_MOMENTUM: 0.1
      DROPOUT: 0.2
      HIDDEN_DIM: 256
      NAME: rivals
      TRANSFORMER:
        DROPOUT: 0.1
        EDGE_LAYERS: 2
        HEADS: 8
        OBJECT_LAYERS: 4
    EMBEDDING:
      ARGS: {}
      GATED:
        RELU: false
        SHORTCUT: false
      NAME: residual
      PENET:
        DIM: 192
        DROPOUT: 0.2
        FUSION: hybrid
        INSTANCE_CONTENT: true
    ENCODER:
      NAME: ''
      PRETRAINED: true
    FC_DIM: 256
    FOREGROUND_REPEAT: 1
    FREQUENCY_BIAS: false
    FREQUENCY_LOSS: false
    GCL:
      DISTILLATION: 1.0
      ENABLED: false
      GROUPS:
      - 4
      - 6
      - 9
      - 19
      - 12
    GRADIENT_STATISTICS: false
    HAS_DETECTOR: false
    HEAD_COUNT: 0
    HEAD_FRACTION: 0.2
    IN_FEATURES: []
    LATE_NMS_THRESH: 0.5
    LAYOUT:
      DROPOUT: 0.5
      ENABLED: true
      JITTER: 0.1
      VISUAL_DIM: 32
    LOSS:
      ARGS: {}
      EQL_V1:
        SOFTMAX: false
        THRESHOLD: 0.0
      EQL_V2:
        ALPHA: 4.0
        GAMMA: 12.0
        MU: 0.8
      FOCAL:
        ALPHA: 0.25
        GAMMA: 2.0
      NAME: sigmoid
      REWEIGHTED:
        BETA: 0.99999
      SIGMOID:
        BACKGROUND_WEIGHT: 0.2
    NUM_PREDICATES: 136
    PAIRS_PER_CHUNK: 0
    PAIRS_PER_IMAGE: 512
    PAIR_FILTER:
      ENABLED: false
      KEEP: 400
    POOLER_RESOLUTION: 4
    POSITIVE_FRACTION: 0.25
    PREDICATE_COUNTS:
    - 36844
    - 37356
    - 1728
    - 10954
    - 5826
    - 17304
    - 13536
    - 9446
    - 15048
    - 15022
    - 2088
    - 4896
    - 3006
    - 1740
    - 3738
    - 486
    - 10316
    - 1962
    - 1050
    - 4698
    - 2190
    - 396
    - 396
    - 630
    - 696
    - 180
    - 6398
    - 144
    - 600
    - 486
    - 288
    - 90
    - 144
    - 270
    - 630
    - 108
    - 90
    - 784
    - 198
    - 72
    - 126
    - 816
    - 108
    - 270
    - 144
    - 108
    - 210
    - 426
    - 36
    - 36
    - 72
    - 198
    - 156
    - 36
    - 126
    - 0
    - 402
    - 72
    - 360
    - 36
    - 54
    - 120
    - 480
    - 0
    - 36
    - 414
    - 36
    - 0
    - 96
    - 144
    - 126
    - 228
    - 162
    - 18
    - 198
    - 2196
    - 0
    - 96
    - 36
    - 36
    - 72
    - 18
    - 0
    - 18
    - 36
    - 0
    - 72
    - 54
    - 54
    - 504
    - 0
    - 168
    - 0
    - 144
    - 18
    - 72
    - 342
    - 708
    - 0
    - 54
    - 480
    - 144
    - 1152
    - 240
    - 660
    - 408
    - 1476
    - 168
    - 222
    - 204
    - 504
    - 58
    - 3414
    - 3793
    - 3793
    - 13860
    - 18
    - 222
    - 30
    - 42
    - 6
    - 30
    - 18
    - 120
    - 30
    - 18
    - 18
    - 222
    - 174
    - 162
    - 270
    - 126
    - 180
    - 54
    - 36
    - 42
    PRIOR_BIAS: true
    RELATION_NMS: none
    SOURCE_OFFSETS: []
    SPATIAL:
      BN_MOMENTUM: 0.1
      FRAME: union
      FUSION: before
    TASK: predcls
    TDE: false
  RELATION_ON: true
  RESNETS:
    DEFORM_MODULATED: false
    DEFORM_NUM_GROUPS: 1
    DEFORM_ON_PER_STAGE:
    - false
    - false
    - false
    - false
    DEPTH: 50
    NORM: FrozenBN
    NUM_GROUPS: 1
    OUT_FEATURES:
    - res4
    RES2_OUT_CHANNELS: 256
    RES5_DILATION: 1
    STEM_OUT_CHANNELS: 64
    STRIDE_IN_1X1: true
    WIDTH_PER_GROUP: 64
  RETINANET:
    BBOX_REG_LOSS_TYPE: smooth_l1
    BBOX_REG_WEIGHTS:
    - 1.0
    - 1.0
    - 1.0
    - 1.0
    FOCAL_LOSS_ALPHA: 0.25
    FOCAL_LOSS_GAMMA: 2.0
    IN_FEATURES:
    - p3
    - p4
    - p5
    - p6
    - p7
    IOU_LABELS:
    - 0
    - -1
    - 1
    IOU_THRESHOLDS:
    - 0.4
    - 0.5
    NMS_THRESH_TEST: 0.5
    NORM: ''
    NUM_CLASSES: 80
    NUM_CONVS: 4
    PRIOR_PROB: 0.01
    SCORE_THRESH_TEST: 0.05
    SMOOTH_L1_LOSS_BETA: 0.1
    TOPK_CANDIDATES_TEST: 1000
  ROI_BOX_CASCADE_HEAD:
    BBOX_REG_WEIGHTS:
    - - 10.0
      - 10.0
      - 5.0
      - 5.0
    - - 20.0
      - 20.0
      - 10.0
      - 10.0
    - - 30.0
      - 30.0
      - 15.0
      - 15.0
    IOUS:
    - 0.5
    - 0.6
    - 0.7
  ROI_BOX_HEAD:
    BBOX_REG_LOSS_TYPE: smooth_l1
    BBOX_REG_LOSS_WEIGHT: 1.0
    BBOX_REG_WEIGHTS:
    - 10.0
    - 10.0
    - 5.0
    - 5.0
    CLS_AGNOSTIC_BBOX_REG: true
    CONV_DIM: 256
    FC_DIM: 512
    LONG_TAIL: false
    NAME: FastRCNNConvFCHead
    NORM: ''
    NUM_CONV: 0
    NUM_FC: 2
    POOLER_RESOLUTION: 5
    POOLER_SAMPLING_RATIO: 2
    POOLER_TYPE: ROIAlignV2
    SMOOTH_L1_BETA: 0.0
    TRAIN_ON_PRED_BOXES: false
  ROI_HEADS:
    BATCH_SIZE_PER_IMAGE: 64
    IN_FEATURES:
    - p3
    - p4
    - p5
    IOU_LABELS:
    - 0
    - 1
    IOU_THRESHOLDS:
    - 0.5
    NAME: SceneGraphROIHeads
    NMS_THRESH_TEST: 0.3
    NUM_CLASSES: 246
    POSITIVE_FRACTION: 0.25
    PROPOSAL_APPEND_GT: true
    SCORE_THRESH_TEST: 0.01
  ROI_KEYPOINT_HEAD:
    CONV_DIMS:
    - 512
    - 512
    - 512
    - 512
    - 512
    - 512
    - 512
    - 512
    LOSS_WEIGHT: 1.0
    MIN_KEYPOINTS_PER_IMAGE: 1
    NAME: KRCNNConvDeconvUpsampleHead
    NORMALIZE_LOSS_BY_VISIBLE_KEYPOINTS: true
    NUM_KEYPOINTS: 17
    POOLER_RESOLUTION: 14
    POOLER_SAMPLING_RATIO: 0
    POOLER_TYPE: ROIAlignV2
  ROI_MASK_HEAD:
    CLS_AGNOSTIC_MASK: false
    CONV_DIM: 256
    NAME: MaskRCNNConvUpsampleHead
    NORM: ''
    NUM_CONV: 0
    POOLER_RESOLUTION: 14
    POOLER_SAMPLING_RATIO: 0
    POOLER_TYPE: ROIAlignV2
  RPN:
    BATCH_SIZE_PER_IMAGE: 256
    BBOX_REG_LOSS_TYPE: smooth_l1
    BBOX_REG_LOSS_WEIGHT: 1.0
    BBOX_REG_WEIGHTS:
    - 1.0
    - 1.0
    - 1.0
    - 1.0
    BOUNDARY_THRESH: -1
    CONV_DIMS:
    - -1
    HEAD_NAME: StandardRPNHead
    IN_FEATURES:
    - p3
    - p4
    - p5
    IOU_LABELS:
    - 0
    - -1
    - 1
    IOU_THRESHOLDS:
    - 0.3
    - 0.7
    LOSS_WEIGHT: 1.0
    NMS_THRESH: 0.7
    POSITIVE_FRACTION: 0.5
    POST_NMS_TOPK_TEST: 200
    POST_NMS_TOPK_TRAIN: 200
    PRE_NMS_TOPK_TEST: 300
    PRE_NMS_TOPK_TRAIN: 300
    SMOOTH_L1_BETA: 0.0
  SEM_SEG_HEAD:
    COMMON_STRIDE: 4
    CONVS_DIM: 128
    IGNORE_VALUE: 255
    IN_FEATURES:
    - p2
    - p3
    - p4
    - p5
    LOSS_WEIGHT: 1.0
    NAME: SemSegFPNHead
    NORM: GN
    NUM_CLASSES: 54
  TEXT_ENCODER:
    DIM: 1024
    NAME: RN50-quickgelu
    WIDTH: 512
  TIMM:
    NAME: resnet18.a1_in1k
    OUT_FEATURES:
    - res3
    - res4
    - res5
    PRETRAINED: true
  WORD_VECTORS:
    CENTRE: true
    DIM: 1024
    SOURCE: clip
TEST:
  AUG:
    ENABLED: false
    FLIP: true
    MAX_SIZE: 4000
    MIN_SIZES:
    - 400
    - 500
    - 600
    - 700
    - 800
    - 900
    - 1000
    - 1100
    - 1200
  BEST_METRIC: MR@100
  DETECTIONS_PER_IMAGE: 32
  EVALUATORS: []
  EVAL_PERIOD: 0
  EXPECTED_RESULTS: []
  IMS_PER_BATCH: 0
  KEYPOINT_OKS_SIGMAS: []
  PRECISE_BN:
    ENABLED: false
    NUM_ITER: 200
  PROTOCOL: vg
