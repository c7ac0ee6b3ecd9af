# The base prompt is the predicate's bare name.
MODEL:
  RELATION:
    CLASSIFIER:
      HP:
        BP_FORMAT: rp
