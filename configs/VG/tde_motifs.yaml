_BASE_: motifs.yaml
MODEL:
  RELATION:
    TDE: true
    FREQUENCY_LOSS: true
    EMBEDDING:
      NAME: causal
    CLASSIFIER:
      NAME: causal
OUTPUT_DIR: output/VG/tde_motifs
