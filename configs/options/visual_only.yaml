# The informative losses without their triplet texts.
MODEL:
  RELATION:
    CLASSIFIER:
      HP:
        TEXT_LOSS: false
