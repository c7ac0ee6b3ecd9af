_BASE_: base.yaml
MODEL:
  TEXT_ENCODER:
    NAME: RN101-quickgelu
  ROI_BOX_HEAD:
    POOLER_TYPE: ROIAlignV2  # HP's release aligns every RoIAlign
  RELATION:
    CLASSIFIER:
      NAME: hp
SOLVER:
  # The paper gives the batch and the length. The rate and steps are those of FGPL, which it cites.
  IMS_PER_BATCH: 16
  BASE_LR: 0.016
  MAX_ITER: 24000
  STEPS: [10000, 16000]
  AMP:
    ENABLED: true
OUTPUT_DIR: output/VG/hp_motifs
