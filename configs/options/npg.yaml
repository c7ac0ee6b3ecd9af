# What a model for novel predicates needs, besides DATASETS.NOVEL.
MODEL:
  RELATION:
    FREQUENCY_BIAS: false
    CLASSIFIER:
      HP:
        BP_FORMAT: rp
        ALPHAS: [0.0, 0.0, 0.0]
        SGDET_ALPHAS: [0.0, 0.0, 0.0]
