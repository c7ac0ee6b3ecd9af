# HP with a fourth level, for the rarer half of the tail.
MODEL:
  RELATION:
    CLASSIFIER:
      HP:
        LEVELS: [bp, fip, iip, mgip]
        ALPHAS: [0.2, 0.1, 0.1]
        SGDET_ALPHAS: [0.05, 0.1, 0.1]
