# Our own recipe at Visual Genome's scale. Not yet measured: its settings are a first guess.
_BASE_: [base.yaml, ../options/best.yaml]
MODEL:
  TEXT_ENCODER:
    NAME: RN50-quickgelu
  WORD_VECTORS:
    SOURCE: clip
  RELATION:
    FC_DIM: 512
    BALANCE: 0.6
    LAYOUT:
      JITTER: 0.05
      VISUAL_DIM: 256
      DROPOUT: 0.2
    CONTEXT:
      HIDDEN_DIM: 512
      DROPOUT: 0.2
SOLVER:
  BASE_LR: 0.0005
  IMS_PER_BATCH: 16
  MAX_ITER: 24000
  AVERAGED_SHARE: 0.1
OUTPUT_DIR: output/VG/best
