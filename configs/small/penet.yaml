_BASE_: base.yaml
MODEL:
  RELATION:
    FREQUENCY_BIAS: false
    CONTEXT:
      NAME: none
    EMBEDDING:
      NAME: penet
    CLASSIFIER:
      NAME: prototypes
OUTPUT_DIR: output/small/penet
