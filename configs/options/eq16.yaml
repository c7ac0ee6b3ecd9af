# The informative losses over classes (HP, Eq. 16), not over the batch's samples.
MODEL:
  RELATION:
    CLASSIFIER:
      HP:
        CONTRAST: classes
