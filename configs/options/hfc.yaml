# HP's hierarchy with linear layers in the place of prompts.
MODEL:
  RELATION:
    CLASSIFIER:
      NAME: hfc
