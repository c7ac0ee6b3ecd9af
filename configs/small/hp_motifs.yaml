_BASE_: base.yaml
MODEL:
  RELATION:
    CLASSIFIER:
      NAME: hp
OUTPUT_DIR: output/small/hp_motifs
