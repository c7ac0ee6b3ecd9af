# Our own recipe: layout, names and a little appearance. docs/recipe.md says what each part gains.
MODEL:
  RELATION:
    FC_DIM: 256
    PAIRS_PER_IMAGE: 512  # nearly all, since each pair looks at its rivals
    FREQUENCY_BIAS: false
    PRIOR_BIAS: true
    BALANCE: 0.8
    LAYOUT:
      ENABLED: true
      JITTER: 0.1
      CONTACT: true
    CONTEXT:
      NAME: rivals
      HIDDEN_DIM: 256
      DROPOUT: 0.4
    EMBEDDING:
      NAME: residual
    CLASSIFIER:
      NAME: linear
    LOSS:
      NAME: sigmoid
SOLVER:
  OPTIMIZER: adamw
  BASE_LR: 0.003
  RATE_PER_IMAGE: false
  WEIGHT_DECAY: 0.05
  LR_SCHEDULER_NAME: WarmupMultiStepLR
  STEPS: []  # the average takes the place of a falling rate
  AVERAGED_SHARE: 0.4
