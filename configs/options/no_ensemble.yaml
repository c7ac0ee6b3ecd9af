# Train every level, but test with the first alone.
MODEL:
  RELATION:
    CLASSIFIER:
      HP:
        ALPHAS: [0.0, 0.0, 0.0]
        SGDET_ALPHAS: [0.0, 0.0, 0.0]
