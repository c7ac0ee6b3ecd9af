# Motifs on a stock detector from detectron2's model zoo, for data with COCO's 80 classes in order.
_BASE_: ../VG/motifs.yaml
MODEL:
  WEIGHTS: detectron2://COCO-Detection/faster_rcnn_R_50_FPN_3x/137849458/model_final_280758.pkl
  INCLUSIVE_BOXES: false
  PIXEL_MEAN: [103.53, 116.28, 123.675]
  RESNETS:
    DEPTH: 50
    NUM_GROUPS: 1
    WIDTH_PER_GROUP: 64
    STRIDE_IN_1X1: true
  ANCHOR_GENERATOR:
    ASPECT_RATIOS: [[0.5, 1.0, 2.0]]
  RPN:
    PRE_NMS_TOPK_TEST: 1000
  ROI_BOX_HEAD:
    FC_DIM: 1024
    POOLER_TYPE: ROIAlignV2
    POOLER_SAMPLING_RATIO: 0
  RELATION:
    TASK: sgdet
    FC_DIM: 1024
DATASETS:
  TRAIN: []
OUTPUT_DIR: output/zoo/motifs_r50_fpn
