# One pair of learned tokens for all of a level's predicates.
MODEL:
  RELATION:
    CLASSIFIER:
      HP:
        CLASS_SPECIFIC: false
