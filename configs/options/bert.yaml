# BERT encodes the prompts.
MODEL:
  RELATION:
    CLASSIFIER:
      HP:
        LANGUAGE: bert
