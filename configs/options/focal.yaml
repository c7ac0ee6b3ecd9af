# The focal loss.
MODEL:
  RELATION:
    LOSS:
      NAME: focal
