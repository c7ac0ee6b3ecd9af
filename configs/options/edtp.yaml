# DTP, with every triplet encoded beforehand.
MODEL:
  RELATION:
    CLASSIFIER:
      HP:
        BP_FORMAT: edtp
