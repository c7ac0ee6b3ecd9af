# The schedule of `sgg-d2 train --from`. The model's settings come from the bundle.
_BASE_: base.yaml
SOLVER:
  BASE_LR: 0.0005
  IMS_PER_BATCH: 8
  DETECTOR:
    BASE_LR: 0.0005
