_BASE_: base.yaml
MODEL:
  WORD_VECTORS:
    DIM: 300
  RELATION:
    PAIRS_PER_IMAGE: 512
    RELATION_NMS: released  # as in its published PredCls and SGCls numbers
    FREQUENCY_BIAS: false
    CONTEXT:
      NAME: none
    EMBEDDING:
      NAME: penet
    CLASSIFIER:
      NAME: prototypes
SOLVER:
  IMS_PER_BATCH: 8
  MAX_ITER: 60000
  STEPS: [28000, 48000]
OUTPUT_DIR: output/VG/penet
