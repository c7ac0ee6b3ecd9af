_BASE_: base.yaml
DATASETS:
  LONG_TAIL:
    NAME: cifar100
SOLVER:
  # 200 epochs of 10,847 images, with steps at 160 and 180.
  MAX_ITER: 16950
  STEPS: [13550, 15250]
