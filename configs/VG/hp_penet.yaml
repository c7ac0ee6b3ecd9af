_BASE_: penet.yaml
MODEL:
  TEXT_ENCODER:
    NAME: RN101-quickgelu
  ROI_BOX_HEAD:
    POOLER_TYPE: ROIAlignV2  # HP's release aligns every RoIAlign
  RELATION:
    CLASSIFIER:
      NAME: hp
      HP:
        ON_PROTOTYPES: true
SOLVER:
  # HP gives the batch and the length; the rate and steps are our choice.
  IMS_PER_BATCH: 16
  MAX_ITER: 30000
  STEPS: [14000, 24000]
  AMP:
    ENABLED: true
OUTPUT_DIR: output/VG/hp_penet
