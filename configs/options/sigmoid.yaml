# A yes or no for each predicate, in which unlabelled pairs count for less.
MODEL:
  RELATION:
    LOSS:
      NAME: sigmoid
