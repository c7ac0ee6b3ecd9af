_BASE_: base.yaml
SOLVER:
  # HP gives the batch and the length. The rate and steps are those of FGPL, which it cites.
  IMS_PER_BATCH: 16
  MAX_ITER: 24000
  STEPS: [10000, 16000]
  AMP:
    ENABLED: true
OUTPUT_DIR: output/VG/motifs
