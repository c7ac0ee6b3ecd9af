_BASE_: base.yaml
DATASETS:
  LONG_TAIL:
    NAME: cifar10
SOLVER:
  # 200 epochs of 12,406 images, with steps at 160 and 180.
  MAX_ITER: 19400
  STEPS: [15500, 17400]
