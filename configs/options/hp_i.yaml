# HP without IIP.
MODEL:
  RELATION:
    CLASSIFIER:
      HP:
        LEVELS: [bp, fip]
        ALPHAS: [0.1]
        SGDET_ALPHAS: [0.0]
