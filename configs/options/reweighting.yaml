# The class-balanced loss. With it, HP does not use its ensemble.
MODEL:
  RELATION:
    LOSS:
      NAME: reweighted
    CLASSIFIER:
      HP:
        ALPHAS: [0.0, 0.0, 0.0]
        SGDET_ALPHAS: [0.0, 0.0, 0.0]
