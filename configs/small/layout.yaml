# The ready model's design: our recipe without pixels, and with predicates known by their names.
_BASE_: [base.yaml, ../options/best.yaml]
MODEL:
  RELATION:
    IN_FEATURES: []
    BALANCE: 0.0
    CONTEXT:
      DROPOUT: 0.2
    CLASSIFIER:
      NAME: text
SOLVER:
  BASE_LR: 0.002
OUTPUT_DIR: output/small/layout
