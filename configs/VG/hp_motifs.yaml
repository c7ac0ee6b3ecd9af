_BASE_: motifs.yaml
MODEL:
  TEXT_ENCODER:
    NAME: RN101-quickgelu
  ROI_BOX_HEAD:
    POOLER_TYPE: ROIAlignV2  # HP's release aligns every RoIAlign
  RELATION:
    CLASSIFIER:
      NAME: hp
OUTPUT_DIR: output/VG/hp_motifs
