# The ready model. tools/train_ready.py registers its four training sets, and runs this.
_BASE_: ../small/layout.yaml
MODEL:
  RELATION:
    BALANCE: 0.15
    SOURCE_OFFSETS: [false, false, true, true]  # it words things as GQA and V-COCO do
SOLVER:
  IMS_PER_BATCH: 40
  MAX_ITER: 850
  WARMUP_ITERS: 40
  CHECKPOINT_PERIOD: 1000
OUTPUT_DIR: output/ready
