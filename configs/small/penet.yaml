_BASE_: base.yaml
MODEL:
  RELATION:
    FREQUENCY_BIAS: false
    CONTEXT:
      NAME: none
    EMBEDDING:
      NAME: penet
      PENET:
        DROPOUT: 0.05  # at this width, the paper's 0.2 drowns the pair's geometry
    CLASSIFIER:
      NAME: prototypes
      PROTOTYPES:
        DROPOUT: 0.05
OUTPUT_DIR: output/small/penet
