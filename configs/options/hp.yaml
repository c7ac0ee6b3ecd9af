# Hierarchical prompts. The config must name a MODEL.TEXT_ENCODER.
MODEL:
  RELATION:
    CLASSIFIER:
      NAME: hp
