# The ready model's design: it reads boxes and names, and no pixels.
_BASE_: base.yaml
MODEL:
  RELATION:
    IN_FEATURES: []
    FC_DIM: 256
    PAIRS_PER_IMAGE: 300  # nearly all, since each pair looks at its rivals
    FREQUENCY_BIAS: false
    CONTEXT:
      NAME: rivals
      HIDDEN_DIM: 256
    EMBEDDING:
      NAME: residual
    CLASSIFIER:
      NAME: text
SOLVER:
  BASE_LR: 0.0015
OUTPUT_DIR: output/small/layout
