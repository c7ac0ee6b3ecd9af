# Plain prompts, without the informative levels.
MODEL:
  RELATION:
    CLASSIFIER:
      HP:
        LEVELS: [bp]
