# At test time, score only the pairs that a quick, learned guess keeps.
MODEL:
  RELATION:
    PAIR_FILTER:
      ENABLED: true
